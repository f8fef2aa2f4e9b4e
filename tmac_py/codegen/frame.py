"""What the products on bit planes share: the arguments, and the walk over tiles and groups of weights."""

from abc import ABC, abstractmethod
from itertools import product

from tmac_py.codegen import ir
from tmac_py.codegen.ir import Expr, Memory
from tmac_py.codegen.planes import HALVES, PlaneLayout
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel

_CACHE_LINE = 64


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
            with ir.repeat(self.groups) as group:
                self.add_group(ir.let(start + group * self.planes.group_bytes), group)
            self.end_pass(ir.let(start + self.groups * self.planes.group_bytes), ir.let(row_pass * self.isa.tile_rows))

    @abstractmethod
    def begin_pass(self) -> None: ...

    @abstractmethod
    def add_group(self, start: Expr, group: Expr) -> None: ...

    @abstractmethod
    def end_pass(self, tail: Expr, first_row: Expr) -> None: ...

    def rolled(self, count: int) -> ir.Index:
        """LLVM would unroll a constant trip count by itself, so a rolled loop takes its count from an argument."""
        return 1 if count == 1 else self._group_cols // (self.format.group_cols // count)

    def row_factors(self, start: Expr, index: int, element: str) -> dict[tuple[int, int], Expr]:
        """The `index`th array of one float a row, as float32, for each half of each tile in flight."""
        lanes, size = self.isa.lanes, ir.parts(element)[1] * self.isa.lanes
        loaded = {
            (tile, half): self.weights.load(
                start + tile * self.tile_stride + (2 * index + half) * size, f"{element}x{lanes}"
            )
            for tile, half in product(self.tiles, HALVES)
        }
        return {place: ir.let(ir.cast(value, f"float32x{lanes}")) for place, value in loaded.items()}

    def prefetch(self, start: Expr, size: int, part: int = 0, parts: int = 1) -> None:
        """One part of the cache lines of `size` bytes in each tile. A burst would wait for miss buffers."""
        lines = list(product(range(0, size, _CACHE_LINE), self.tiles))
        for line, tile in lines[len(lines) * part // parts : len(lines) * (part + 1) // parts]:
            self.weights.prefetch(start + self._prefetch_bytes + tile * self.tile_stride + line)
