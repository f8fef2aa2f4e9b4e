"""Python's values as C initializers."""

from collections.abc import Iterable

from tmac_py.values.kernel import KernelFormat


def struct(**fields: object) -> str:
    return "{" + ", ".join(f".{name} = {value}" for name, value in fields.items()) + "}"


def braces(values: Iterable[object]) -> str:
    return "{" + (", ".join(map(str, values)) or "0") + "}"


def format_struct(format: KernelFormat) -> str:
    """A `tmac_format`."""
    return struct(
        bits=format.bits,
        group_cols=format.group_cols,
        scales=f"TMAC_SCALES_{format.scale_format.scales.name}",
        offsets=f"TMAC_OFFSETS_{format.scale_format.offsets.name}",
        has_levels=int(bool(format.levels)),
        own_levels=int(format.own_levels),
        levels=braces(format.levels),
    )
