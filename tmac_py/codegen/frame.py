"""What all products share: the arguments, and the walk over tiles and groups of weights."""

from abc import ABC, abstractmethod
from itertools import product

from tmac_py.codegen import ir
from tmac_py.codegen.ir import Expr, Memory
from tmac_py.codegen.planes import HALVES, PlaneLayout
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel
from tmac_py.values.specs import SUPER_BLOCK_COLS

CACHE_LINE = 64

RowVectors = dict[tuple[int, int], Expr]
"""A number for each row, by tile in flight and half."""


class Frame(ABC):
    """A `tmac_product_fn`. In each pass it walks the groups of all its tiles in flight, and then writes their rows."""

    def __init__(self, isa: Isa, kernel: Kernel) -> None:
        pointers = [Memory.argument(name) for name in ("weights", "inputs", "y")]
        self.passes, self.groups, self._group_cols, self.token_count = (
            ir.int_argument(name) for name in ("passes", "groups", "group_cols", "tokens")
        )
        self._tile_bytes, self.token_stride, self.y_stride, self._prefetch_bytes = (
            ir.int_argument(name) for name in ("tile_bytes", "token_stride", "y_stride", "prefetch_bytes")
        )
        self.weights, self.inputs, self.y = map(Memory.at, pointers)
        self.isa, self.format, self.schedule = isa, kernel.format, kernel.schedule
        self.tiles, self.planes = range(self.schedule.rows // isa.tile_rows), PlaneLayout(isa, self.format)
        # Each tile in flight walks its own part of the rows, so that memory sees a few long streams.
        self.tile_stride = ir.let(self.passes * self._tile_bytes)
        self.row_stride = ir.let(self.passes * isa.tile_rows)

    def emit(self) -> None:
        with ir.repeat(self.passes) as row_pass:
            start = ir.let(row_pass * self._tile_bytes)
            self.begin_pass()
            if self.format.factors.has_super_blocks:
                self._add_super_blocks(start)
            else:
                with ir.repeat(self.groups) as group:
                    self.add_group(ir.let(start + group * self.planes.group_bytes), group)
            tail = ir.let(start + self.groups * self.planes.mean_group_bytes)
            self.end_pass(tail, ir.let(row_pass * self.isa.tile_rows))

    def _add_super_blocks(self, start: Expr) -> None:
        planes = self.planes
        with ir.repeat(self.groups // planes.super_groups) as super_block:
            first_group = ir.let(super_block * planes.super_groups)
            header = ir.let(start + first_group * planes.mean_group_bytes)
            self.prefetch(header, planes.header_bytes)
            self._super_factors = [self.row_factors(header, i, "float16") for i in range(self.format.factors.count)]
            with ir.repeat(SUPER_BLOCK_COLS // self._group_cols) as within:
                group_start = ir.let(header + planes.header_bytes + within * planes.group_bytes)
                self.add_group(group_start, ir.let(first_group + within))

    @abstractmethod
    def begin_pass(self) -> None: ...

    @abstractmethod
    def add_group(self, start: Expr, group: Expr) -> None: ...

    @abstractmethod
    def end_pass(self, tail: Expr, first_row: Expr) -> None: ...

    def rolled(self, count: int) -> ir.Index:
        """LLVM would unroll a constant trip count by itself, so a rolled loop takes its count from an argument."""
        return 1 if count == 1 else self._group_cols // (self.format.group_cols // count)

    def _row_values(self, start: Expr, index: int, element: str) -> RowVectors:
        """The `index`th array of one number a row."""
        lanes, size = self.isa.lanes, ir.parts(element)[1] * self.isa.lanes
        return {
            (tile, half): self.weights.load(
                start + tile * self.tile_stride + (2 * index + half) * size, f"{element}x{lanes}"
            )
            for tile, half in product(self.tiles, HALVES)
        }

    def _as_floats(self, values: RowVectors) -> RowVectors:
        return {place: ir.let(ir.cast(value, f"float32x{self.isa.lanes}")) for place, value in values.items()}

    def row_factors(self, start: Expr, index: int, element: str) -> RowVectors:
        return self._as_floats(self._row_values(start, index, element))

    def _multipliers(self, start: Expr) -> list[RowVectors]:
        ints, is_shared = f"int32x{self.isa.lanes}", self.planes.multipliers_share_a_byte

        def widened(index: int, element: str) -> RowVectors:
            return {place: ir.let(ir.cast(x, ints)) for place, x in self._row_values(start, index, element).items()}

        if not is_shared:
            return [self._as_floats(widened(index, "int8")) for index in range(self.format.factors.count)]
        both = widened(0, "uint8")
        lows = {place: x & ir.constant(15, ints) for place, x in both.items()}
        return [self._as_floats(lows), self._as_floats({place: x >> ir.constant(4, ints) for place, x in both.items()})]

    def group_factors(self, group_start: Expr) -> list[RowVectors]:
        """The scales, and the offsets if they are stored. With super-blocks:

        scale = d * multipliers[0]
        offset = midpoint * scale - m * multipliers[1]
        """
        start, factors = group_start + self.planes.code_bytes, self.format.factors
        if not factors.has_super_blocks:
            return [self.row_factors(start, index, "float16") for index in range(factors.count)]
        scales, *mins = (
            {place: ir.let(wholes[place] * units[place]) for place in units}
            for wholes, units in zip(self._multipliers(start), self._super_factors, strict=True)
        )
        midpoint = ir.constant((2**self.format.bits - 1) / 2, f"float32x{self.isa.lanes}")
        offsets = [{place: ir.let(ir.fma(scales[place], midpoint, -x[place])) for place in x} for x in mins]
        return [scales, *offsets]

    def prefetch(self, start: Expr, size: int, part: int = 0, parts: int = 1) -> None:
        """One part of the cache lines of `size` bytes in each tile. A burst would wait for miss buffers."""
        lines = list(product(range(0, size, CACHE_LINE), self.tiles))
        for line, tile in lines[len(lines) * part // parts : len(lines) * (part + 1) // parts]:
            self.weights.prefetch(start + self._prefetch_bytes + tile * self.tile_stride + line)
