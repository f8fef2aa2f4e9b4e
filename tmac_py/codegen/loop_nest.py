"""What all products share: the arguments, and the walk over tiles and groups of weights."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import product

from tmac_py.codegen import ir
from tmac_py.codegen.ir import Expr, Memory, StackArray
from tmac_py.codegen.tile import Tile
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel
from tmac_py.values.scale_format import SUPER_BLOCK_COLS, Offsets, Scales

CACHE_LINE = 64

RowVectors = dict[tuple[int, int], Expr]
"""A number for each row, by tile in flight and part."""


def widened_scales(kind: Scales, stored: Expr) -> Expr:
    """From bytes of E8M0 or E4M3 to float32."""
    rows, (width, shift) = ir.lanes_of(stored), (32, 23) if kind is Scales.E8M0 else (16, 7)
    placed = ir.cast(stored, f"uint{width}x{rows}") << ir.constant(shift, f"uint{width}x{rows}")
    return ir.cast(ir.view(placed, f"float{width}x{rows}"), f"float32x{rows}")


class LoopNest(ABC):
    """A `tmac_product_fn`. In each pass it walks the groups of all its tiles in flight, and then writes their rows."""

    def __init__(self, isa: Isa, kernel: Kernel, tile: Tile, groups_at_once: int = 1) -> None:
        pointers = [Memory.argument(name) for name in ("weights", "inputs", "y")]
        self.passes, self.groups, self._group_cols, self.token_count = (
            ir.int_argument(name) for name in ("passes", "groups", "group_cols", "tokens")
        )
        self._tile_bytes, self.token_stride, self.y_stride, self._prefetch_bytes = (
            ir.int_argument(name) for name in ("tile_bytes", "token_stride", "y_stride", "prefetch_bytes")
        )
        self.weights, self.inputs, self.y = map(Memory.at, pointers)
        self.isa, self.format, self.schedule = isa, kernel.format, kernel.schedule
        self.tile, self.tiles, self._groups_at_once = tile, range(self.schedule.rows // tile.rows), groups_at_once
        # Each tile in flight walks its own part of the rows, so that memory sees a few long streams.
        self.tile_stride = ir.let(self.passes * self._tile_bytes)
        self.row_stride = ir.let(self.passes * tile.rows)

    def emit(self) -> None:
        with ir.repeat(self.passes) as row_pass:
            start = ir.let(row_pass * self._tile_bytes)
            self.begin_pass()
            if self.format.scale_format.has_super_blocks:
                self._add_super_blocks(start)
            else:
                with ir.repeat(self.groups // self._groups_at_once) as turn:
                    self.add_group(ir.let(start + turn * (self._groups_at_once * self.tile.group_bytes)), turn)
            tail = ir.let(start + self.groups * self.tile.mean_group_bytes)
            self.end_pass(tail, ir.let(row_pass * self.tile.rows))

    def _add_super_blocks(self, start: Expr) -> None:
        tile, at_once = self.tile, self._groups_at_once
        with ir.repeat(self.groups // tile.super_groups) as super_block:
            first_turn = ir.let(super_block * (tile.super_groups // at_once))
            header = ir.let(start + first_turn * (at_once * tile.mean_group_bytes))
            self.prefetch(header, tile.header_bytes)
            self._super_qparams = [
                self.row_qparams(header, i, "float16") for i in range(self.format.scale_format.per_group)
            ]
            if self.isa.simd == "neon":
                self._keep_rounder_terms()
            with ir.repeat(SUPER_BLOCK_COLS // at_once // self._group_cols) as within:
                group_start = ir.let(header + tile.header_bytes + within * (at_once * tile.group_bytes))
                self.add_group(group_start, ir.let(first_turn + within))

    def _keep_rounder_terms(self) -> None:
        """NEON gets a multiple as rounder * d - (rounder - multiplier) * d, which is quicker than converting it.

        Its `fmls` overwrites the first term, and a copy would take a vector pipe. So that is loaded anew each time, and
        d is too where registers are short.
        """
        units = [unit for by_place in self._super_qparams for unit in by_place.values()]
        self._kept = StackArray(2 * len(units), floats := f"float32x{self.tile.lanes}")
        for index, unit in enumerate(units):
            self._kept[2 * index], self._kept[2 * index + 1] = unit, unit * ir.constant(ir.ROUNDER, floats)

    @abstractmethod
    def begin_pass(self) -> None: ...

    @abstractmethod
    def add_group(self, start: Expr, group: Expr) -> None:
        """Or several at once, and then `group` counts those."""

    @abstractmethod
    def end_pass(self, tail: Expr, first_row: Expr) -> None: ...

    def rolled(self, count: int) -> ir.Index:
        """LLVM would unroll a constant trip count by itself, so a rolled loop takes its count from an argument."""
        return 1 if count == 1 else self._group_cols // (self.format.group_cols // count)

    def _row_values(self, start: Expr, index: int, element: str) -> list[Expr]:
        """Of each tile in flight, the `index`th array of one number a row."""
        size, dtype = ir.parts(element)[1] * self.tile.rows, f"{element}x{self.tile.rows}"
        return [self.weights.load(start + tile * self.tile_stride + index * size, dtype) for tile in self.tiles]

    def _in_parts(self, by_tile: Iterable[Expr]) -> RowVectors:
        lanes = self.tile.lanes
        return {
            (tile, part): ir.let(ir.pick([floats], range(part * lanes, (part + 1) * lanes)))
            for tile, floats in enumerate(map(ir.let, by_tile))
            for part in range(self.tile.parts)
        }

    def row_qparams(self, start: Expr, index: int, element: str) -> RowVectors:
        return self._in_parts(ir.cast(x, f"float32x{self.tile.rows}") for x in self._row_values(start, index, element))

    def _multiples(self, small: list[Expr], index: int, start: Expr) -> RowVectors:
        """Bytes, for each tile, times the `index`th float16 of their super-block. The products are exact."""
        floats, ints, units = f"float32x{self.tile.rows}", f"int32x{self.tile.rows}", self._super_qparams[index]
        if self.isa.simd != "neon":
            wholes = self._in_parts(ir.cast(ir.cast(x, ints), floats) for x in small)
            return {place: ir.let(wholes[place] * units[place]) for place in units}
        rounder = ir.view(ir.constant(ir.ROUNDER, floats), ints)
        lowered = self._in_parts(ir.view(rounder - ir.cast(x, ints), floats) for x in small)
        found, first = {}, ir.let((start >> 62) + 2 * index * len(units))  # LLVM cannot tell that the first term is 0
        for i, place in enumerate(units):
            unit = self._kept[first + 2 * i] if self.tile.parts > 2 else units[place]
            found[place] = ir.let(ir.fma(-lowered[place], unit, self._kept[first + 2 * i + 1]))
        return found

    def _stored_qparams(self, start: Expr) -> list[RowVectors]:
        scale_format, rows = self.format.scale_format, self.tile.rows
        if scale_format.scales in (Scales.ROW, Scales.FLOAT16):
            return [self.row_qparams(start, index, "float16") for index in range(scale_format.per_group)]
        if scale_format.scales is Scales.BYTE_MULTIPLE:
            return [
                self._multiples(self._row_values(start, i, "int8"), i, start) for i in range(scale_format.per_group)
            ]
        by_tile = self._row_values(start, 0, "uint8")
        if scale_format.scales is Scales.NIBBLE_MULTIPLE:
            lows = [x & ir.constant(15, f"uint8x{rows}") for x in by_tile]
            highs = [x >> ir.constant(4, f"uint8x{rows}") for x in by_tile]
            return [self._multiples(lows, 0, start), self._multiples(highs, 1, start)]
        return [self._in_parts(widened_scales(scale_format.scales, x) for x in by_tile)]

    def _plus_steps(self, values: RowVectors, steps: float, scales: RowVectors) -> RowVectors:
        count = ir.constant(steps, f"float32x{self.tile.lanes}")
        return {place: ir.let(ir.fma(scales[place], count, values[place])) for place in values} if steps else values

    def group_qparams(self, group_start: Expr, code: int | None = None) -> list[RowVectors]:
        """The scales, and the offsets if they are stored: the weights at the midpoint, or those of `code`."""
        found, midpoint = self._stored_qparams(group_start + self.tile.code_bytes), (2**self.format.bits - 1) / 2
        if not self.format.scale_format.has_offsets:
            return found
        (scales, offsets), wanted = found, midpoint if code is None else code
        if self.format.scale_format.offsets is Offsets.MINIMUM:
            return [scales, self._plus_steps({place: -x for place, x in offsets.items()}, wanted, scales)]
        return [scales, self._plus_steps(offsets, wanted - midpoint, scales)]

    def units_and_centres(self, tail: Expr) -> list[RowVectors]:
        """A row has a centre of its own only where its groups have no scale_format."""
        units = self.row_qparams(tail, 0, "float32")
        if self.format.scale_format.per_group:
            return [units]
        return [units, self._plus_steps(self.row_qparams(tail, 1, "float32"), 0.5, units)]

    def prefetch(self, start: Expr, size: int, part: int = 0, parts: int = 1) -> None:
        """One part of the cache lines of `size` bytes in each tile. A burst would wait for miss buffers."""
        lines = list(product(range(0, size, CACHE_LINE), self.tiles))
        for line, tile in lines[len(lines) * part // parts : len(lines) * (part + 1) // parts]:
            self.weights.prefetch(start + self._prefetch_bytes + tile * self.tile_stride + line)
