"""Reads 16 columns of a tile in any layout, as code vectors: a lane for each row of a part, a byte for each column."""

from collections.abc import Callable
from functools import cache, reduce

from tmac_py.codegen import ir
from tmac_py.codegen.byte_dots.layout import Pack
from tmac_py.codegen.byte_dots.primitives import BytePrimitives
from tmac_py.codegen.family import WeightFormat
from tmac_py.codegen.ir import Expr
from tmac_py.values.variants import CodeLayout

Load = Callable[[int, str], Expr]
"""Loads a dtype at an offset from the first byte of the 16 columns' codes."""
Codes = Callable[[int, int], Expr]
"""Gives the code vector of a quad and a part."""


def _from_bytes(load: Load, ops: BytePrimitives, stored: WeightFormat, bits: int) -> Codes:
    pack, flip = Pack(bits), ir.constant(-stored.code_flip, ops.bytes)

    def codes(quad: int, part: int) -> Expr:
        vector, lane = divmod(quad * stored.tile_rows + part * ops.lanes, stored.lanes)
        packs_before, code = divmod(vector, pack.codes)
        fields = pack.fields_of(code)
        offsets = (4 * ((packs_before * pack.vectors + x.vector) * stored.lanes + lane) for x in fields)
        return ops.code(fields, [load(offset, ops.bytes) ^ flip for offset in offsets])

    return codes


def _from_planes(load: Load, ops: BytePrimitives, stored: WeightFormat, bits: int) -> Codes:
    """Each byte of a lane gets a copy of the stored byte, and tests its own column's bit."""
    quads, rows, lanes = stored.lookup_quads, stored.tile_rows, ops.lanes

    def is_set(quad: int, part: int, plane: int) -> Expr:
        (chunk, within), is_paired = divmod(quad, 2 * quads), plane < stored.paired_planes
        side, first_row = (plane % 2, part * lanes) if is_paired else divmod(part * lanes, rows // 2)
        offset = ((chunk * bits + plane - side * is_paired) * rows + 2 * first_row) * quads
        own = [(2 * row + side) * quads + within % quads for row in range(lanes) for _ in range(4)]
        copies = ir.shuffle([load(offset, f"int8x{2 * quads * lanes}")], own)
        columns = ir.pattern((16, 32, 64, -128) if within // quads else (1, 2, 4, 8), ops.bytes)
        return copies & columns != ir.constant(0, ops.bytes)

    def codes(quad: int, part: int) -> Expr:
        def with_plane(low: Expr, plane: int) -> Expr:
            return ir.let(ir.select(is_set(quad, part, plane), low | ir.constant(1 << plane, ops.bytes), low))

        return reduce(with_plane, range(bits), ir.constant(0, ops.bytes))

    return codes


def _from_stacks(load: Load, ops: BytePrimitives, stored: WeightFormat, bits: int) -> Codes:
    def number(value: int) -> Expr:
        return ir.constant(value, "uint8x16")

    def stack(quad: int) -> Expr:
        if quad < bits:
            return load(16 * quad, "uint8x16") ^ number(128 * (bits == 4))
        tops = (load(16 * i, "uint8x16") >> number(6) << number(2 * i) for i in range(bits))
        return reduce(lambda a, b: a | b, tops)

    return lambda quad, part: ir.view(stack(quad) >> number(part * bits) & number(2**bits - 1), ops.bytes)


def code_reader(layout: CodeLayout, load: Load, ops: BytePrimitives, stored: WeightFormat, bits: int) -> Codes:
    readers = {CodeLayout.BYTES: _from_bytes, CodeLayout.PLANES: _from_planes, CodeLayout.STACKED: _from_stacks}
    return readers[layout](cache(load), ops, stored, bits)
