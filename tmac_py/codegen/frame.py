"""What the two methods of the product share: the arguments, and the walk over tiles and groups of weights."""

from abc import ABC, abstractmethod
from itertools import product

from tmac_py.codegen import ir
from tmac_py.codegen.ir import Expr, Memory
from tmac_py.codegen.isa import Isa
from tmac_py.codegen.schedule import Kernel

HALVES = (0, 1)  # a tile is two vectors of rows
_CACHE_LINE = 64

Shares = dict[int, tuple[int, int]]
"""What the two bit planes in a vector of codes are worth to each half of its tile."""


def code_vectors(bits: int) -> list[Shares]:
    """The vectors of one chunk of a tile, in memory order: planes in pairs, and then the odd one out."""
    vectors = [{half: (1 << plane, 2 << plane)} for plane in range(0, bits - 1, 2) for half in HALVES]
    top = 1 << (bits - 1)
    return [*vectors, {0: (top, 0), 1: (0, top)}] if bits % 2 else vectors


class Frame(ABC):
    """A `tmac_product_fn`. docs/kernels.md gives the layout of the weights."""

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
        self.tiles, self.vectors = range(self.schedule.rows // isa.tile_rows), code_vectors(self.format.bits)
        # Each tile in flight walks its own share of the rows, so that memory sees a few long streams.
        self.tile_stride = ir.let(self.passes * self._tile_bytes)
        self.row_stride = ir.let(self.passes * isa.tile_rows)
        self.chunk_bytes = len(self.vectors) * isa.vector_bytes
        self.code_bytes = self.format.group_cols // isa.chunk_cols * self.chunk_bytes
        self.group_bytes = self.code_bytes + 2 * isa.tile_rows * self.format.float_count

    def emit(self) -> None:
        with ir.repeat(self.passes) as row_pass:
            start = ir.let(row_pass * self._tile_bytes)
            self.begin_pass()
            with ir.repeat(self.groups) as group:
                self.add_group(ir.let(start + group * self.group_bytes), group)
            self.end_pass(ir.let(start + self.groups * self.group_bytes), ir.let(row_pass * self.isa.tile_rows))

    @abstractmethod
    def begin_pass(self) -> None: ...

    @abstractmethod
    def add_group(self, start: Expr, group: Expr) -> None: ...

    @abstractmethod
    def end_pass(self, tail: Expr, first_row: Expr) -> None: ...

    def rolled(self, count: int) -> ir.Index:
        """LLVM would unroll a constant trip count by itself, so a rolled loop takes its count from an argument."""
        return 1 if count == 1 else self._group_cols // (self.format.group_cols // count)

    def row_floats(self, start: Expr, index: int, element: str) -> dict[tuple[int, int], Expr]:
        """The `index`th array of one float a row, as float32, for each half of each tile in flight."""
        lanes, size = self.isa.lanes, ir.parts(element)[1] * self.isa.lanes
        loaded = {
            (tile, half): self.weights.load(
                start + tile * self.tile_stride + (2 * index + half) * size, f"{element}x{lanes}"
            )
            for tile, half in product(self.tiles, HALVES)
        }
        return {slot: ir.let(ir.cast(value, f"float32x{lanes}")) for slot, value in loaded.items()}

    def prefetch(self, start: Expr, size: int, part: int = 0, parts: int = 1) -> None:
        """One part of the cache lines of `size` bytes in each tile. A burst would wait for miss buffers."""
        lines = list(product(range(0, size, _CACHE_LINE), self.tiles))
        for line, tile in lines[len(lines) * part // parts : len(lines) * (part + 1) // parts]:
            self.weights.prefetch(start + self._prefetch_bytes + tile * self.tile_stride + line)
