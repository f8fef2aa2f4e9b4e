"""What the user may choose when packing. None is the default, and is all that suits a file that is already packed."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class PackOptions:
    bits: int | None = None
    group_size: int | None = None
    rounding: str | None = None
    output_type: str | None = None
    embedding_type: str | None = None
