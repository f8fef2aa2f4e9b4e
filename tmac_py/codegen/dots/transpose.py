"""From bit planes to a byte for each code."""

from tmac_py.codegen import ir
from tmac_py.codegen.ir import Expr

_LOW_FIELDS = {1: 0b01010101, 2: 0b00110011}


def _shifted(value: Expr, left: int, mask: int) -> Expr:
    """In each byte, (value << left) & mask, where a negative `left` shifts right."""
    size = ir.lanes_of(value)
    # x86 shifts no bytes. The mask removes whatever a wider shift carries over.
    dtype = "uint8x16" if size == 16 else f"uint16x{size // 2}"
    value, by = ir.view(value, dtype), ir.constant(abs(left), dtype)
    return ir.view(value << by if left > 0 else value >> by, f"uint8x{size}") & ir.constant(mask, f"uint8x{size}")


def _merged(low: list[Expr], high: list[Expr] | None, width: int) -> list[Expr]:
    """Joins two sets of `width` planes into one of twice as many. Without `high`, the upper planes are 0.

    In a set, vector j % width holds column j's bits in its field j // width. So the even fields of each vector make the
    first half of the result, and the odd fields the second.
    """
    mask = _LOW_FIELDS[width]
    merged = [_shifted(value, -shift, mask) for shift in (0, width) for value in low]
    for index, value in enumerate(high * 2 if high else ()):
        merged[index] |= _shifted(value, width if index < width else 0, mask << width)
    return list(map(ir.let, merged))


def codes_of_planes(planes: list[Expr]) -> list[Expr]:
    """Eight vectors of codes. In each byte:

    for col in range(8):
        codes[col] = sum((planes[plane] >> col & 1) << plane for plane in range(len(planes)))

    That takes three operations for each bit. Merging the planes in pairs, and then the pairs, moves several at once.
    """
    width, sets = 1, [[plane] for plane in planes]
    while len(sets) > 1:
        sets = [_merged(sets[i], sets[i + 1] if i + 1 < len(sets) else None, width) for i in range(0, len(sets), 2)]
        width *= 2
    return [_shifted(sets[0][col % width], -(col // width * width), (1 << width) - 1) for col in range(8)]
