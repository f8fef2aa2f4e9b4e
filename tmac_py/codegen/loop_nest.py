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
"""A number for each row, by the tile in flight and the part of that tile."""


def widened_scales(kind: Scales, stored: Expr) -> Expr:
    """From bytes of E8M0 or E4M3 to float32."""
    rows, (width, shift) = ir.lanes_of(stored), (32, 23) if kind is Scales.E8M0 else (16, 7)
    placed = ir.cast(stored, f"uint{width}x{rows}") << ir.constant(shift, f"uint{width}x{rows}")
    return ir.cast(ir.view(placed, f"float{width}x{rows}"), f"float32x{rows}")


class LoopNest(ABC):
    """A `tmac_product_fn`. A *pass* walks along all the groups of the tiles in flight, and then writes their rows."""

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
                with ir.repeat(self.groups // self._groups_at_once) as iteration:
                    self.add_group(
                        ir.let(start + iteration * (self._groups_at_once * self.tile.group_bytes)), iteration
                    )
            tail = ir.let(start + self.groups * self.tile.mean_group_bytes)
            self.end_pass(tail, ir.let(row_pass * self.tile.rows))

    def _add_super_blocks(self, start: Expr) -> None:
        tile, at_once = self.tile, self._groups_at_once
        with ir.repeat(self.groups // tile.super_groups) as super_block:
            first_iteration = ir.let(super_block * (tile.super_groups // at_once))
            header = ir.let(start + first_iteration * (at_once * tile.mean_group_bytes))
            self.prefetch(header, tile.header_bytes)
            self._super_qparams = [
                self.row_qparams(header, i, "float16") for i in range(self.format.scale_format.per_group)
            ]
            if self.isa.simd == "neon":
                self._store_rounder_terms()
            with ir.repeat(SUPER_BLOCK_COLS // at_once // self._group_cols) as within:
                group_start = ir.let(header + tile.header_bytes + within * (at_once * tile.group_bytes))
                self.add_group(group_start, ir.let(first_iteration + within))

    def _store_rounder_terms(self) -> None:
        """NEON computes multiplier * d as ROUNDER * d - (ROUNDER - multiplier) * d, which saves a conversion.

        `fmls` overwrites the first term, and a copy would take a vector pipe. So that term is loaded from the stack
        each time, and so is d where registers are short.
        """
        super_scales = [d for by_place in self._super_qparams for d in by_place.values()]
        self._rounder_terms = StackArray(2 * len(super_scales), floats := f"float32x{self.tile.lanes}")
        for index, d in enumerate(super_scales):
            self._rounder_terms[2 * index], self._rounder_terms[2 * index + 1] = d, d * ir.constant(ir.ROUNDER, floats)

    @abstractmethod
    def begin_pass(self) -> None: ...

    @abstractmethod
    def add_group(self, start: Expr, group: Expr) -> None:
        """Adds a group to the totals. If it takes several groups at once, `group` counts those sets."""

    @abstractmethod
    def end_pass(self, tail: Expr, first_row: Expr) -> None: ...

    def rolled(self, count: int) -> ir.Index:
        """LLVM would unroll a constant trip count by itself, so a rolled loop takes its count from an argument."""
        return 1 if count == 1 else self._group_cols // (self.format.group_cols // count)

    def token_float(self, token: int, offset: ir.Index) -> Expr:
        """A float of a token's prepared activations, repeated for each row of a part."""
        return ir.splat(self.inputs.load(token * self.token_stride + offset, "float32"), self.tile.lanes)

    def _row_values(self, start: Expr, index: int, element: str) -> list[Expr]:
        """Loads the `index`th array of one number a row, for each tile in flight."""
        size, dtype = ir.parse_dtype(element)[1] * self.tile.rows, f"{element}x{self.tile.rows}"
        return [self.weights.load(start + tile * self.tile_stride + index * size, dtype) for tile in self.tiles]

    def _in_parts(self, by_tile: Iterable[Expr]) -> RowVectors:
        lanes = self.tile.lanes
        return {
            (tile, part): ir.let(ir.shuffle([floats], range(part * lanes, (part + 1) * lanes)))
            for tile, floats in enumerate(map(ir.let, by_tile))
            for part in range(self.tile.parts)
        }

    def row_qparams(self, start: Expr, index: int, element: str) -> RowVectors:
        return self._in_parts(ir.cast(x, f"float32x{self.tile.rows}") for x in self._row_values(start, index, element))

    def _multiples(self, small: list[Expr], index: int, start: Expr) -> RowVectors:
        """Multiplies each tile's bytes by the `index`th float16 of their super-block. The products are exact."""
        floats, ints, super_scales = f"float32x{self.tile.rows}", f"int32x{self.tile.rows}", self._super_qparams[index]
        if self.isa.simd != "neon":
            wholes = self._in_parts(ir.cast(ir.cast(x, ints), floats) for x in small)
            return {place: ir.let(wholes[place] * super_scales[place]) for place in super_scales}
        rounder = ir.view(ir.constant(ir.ROUNDER, floats), ints)
        lowered = self._in_parts(ir.view(rounder - ir.cast(x, ints), floats) for x in small)
        found, first = (
            {},
            ir.let((start >> 62) + 2 * index * len(super_scales)),
        )  # LLVM cannot tell that the first term is 0
        for i, place in enumerate(super_scales):
            d = self._rounder_terms[first + 2 * i] if self.tile.parts > 2 else super_scales[place]
            found[place] = ir.let(ir.fma(-lowered[place], d, self._rounder_terms[first + 2 * i + 1]))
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

    def _plus_scales(self, values: RowVectors, multiple: float, scales: RowVectors) -> RowVectors:
        count = ir.constant(multiple, f"float32x{self.tile.lanes}")
        return {place: ir.let(ir.fma(scales[place], count, values[place])) for place in values} if multiple else values

    def group_qparams(self, group_start: Expr, code: int | None = None) -> list[RowVectors]:
        """The scales, and the offsets if any are stored. An offset is the weight of `code`, or else of the midpoint."""
        found, midpoint = self._stored_qparams(group_start + self.tile.code_bytes), (2**self.format.bits - 1) / 2
        if not self.format.scale_format.has_offsets:
            return found
        (scales, offsets), wanted = found, midpoint if code is None else code
        if self.format.scale_format.offsets is Offsets.MINIMUM:
            return [scales, self._plus_scales({place: -x for place, x in offsets.items()}, wanted, scales)]
        return [scales, self._plus_scales(offsets, wanted - midpoint, scales)]

    def row_scales_and_centres(self, tail: Expr) -> list[RowVectors]:
        """Only a row whose groups store no scales has a centre of its own."""
        scales = self.row_qparams(tail, 0, "float32")
        if self.format.scale_format.per_group:
            return [scales]
        return [scales, self._plus_scales(self.row_qparams(tail, 1, "float32"), 0.5, scales)]

    def prefetch(self, start: Expr, size: int, part: int = 0, parts: int = 1) -> None:
        """Prefetches one of `parts` shares of `size` bytes in each tile. All at once would wait for miss buffers."""
        lines = list(product(range(0, size, CACHE_LINE), self.tiles))
        for line, tile in lines[len(lines) * part // parts : len(lines) * (part + 1) // parts]:
            self.weights.prefetch(start + self._prefetch_bytes + tile * self.tile_stride + line)
