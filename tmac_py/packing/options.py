"""What the user may choose when packing. The defaults are all that suits a file that is already packed."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class PackOptions:
    bits: int | None = None
    group_size: int | None = None
    rounding: str | None = None
    output_type: str | None = None
    embedding_type: str | None = None
    no_check: bool = False
    """Neither holds the result against the checkpoint, nor stores a witness in it."""
