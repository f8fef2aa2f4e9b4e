"""What the kernels that read the KV cache share: their arguments, and loading a row's columns as vectors."""

from collections.abc import Iterator
from contextlib import contextmanager

from tmac_py.codegen import ir
from tmac_py.codegen.attention.softmax import SCORE_BYTES, STATE_BYTES
from tmac_py.codegen.ir import Expr, Memory
from tmac_py.codegen.loop_nest import CACHE_LINE
from tmac_py.values.attention import AttentionKernel, CacheType
from tmac_py.values.isa import Isa

STRIP_COLS = 16
Q8_0_CODES = 2  # where they begin in a block, after its float16 scale


def multiplies_float16(isa: Isa, cache: CacheType | None) -> bool:
    """Whether the kernel uses `fmlal`, whose operands are float16 and whose sums are float32."""
    return cache is CacheType.F16 and "fp16fml" in isa.extensions


class CacheRows:
    """The arguments of a `tmac_rows_fn`. A *strip* is 16 columns, and a *part* is one vector of their sums."""

    def __init__(self, isa: Isa, kernel: AttentionKernel) -> None:
        pointers = [
            Memory.argument(name) for name in ("rows", "offsets", "ahead", "scores", "vectors", "states", "band")
        ]
        *self._of_first_head, band = map(Memory.at, pointers)
        numbers = (band.load(8 * field, "int64") for field in range(7))  # C's `tmac_band`
        self.count, self.head_size, self.stride, self._heads, self._head_stride, self._head_queries, self.fades = (
            numbers
        )
        self.cache_bytes, self._offsets, self._ahead, self.scores, self.vectors, self.states = self._of_first_head
        assert kernel.cache
        self.cache, self.queries = kernel.cache, range(kernel.queries)
        self.lanes, self.in_float16 = isa.vector_bytes // 4, multiplies_float16(isa, self.cache)
        self.floats, self.parts = f"float32x{self.lanes}", range(STRIP_COLS // self.lanes)
        self.blocks, self.strips = ir.let(self.head_size // self.cache.block_cols), self.cache.block_cols // STRIP_COLS

    @contextmanager
    def each_head(self) -> Iterator[None]:
        """Loops over the KV heads. Within the loop, the arguments point at that head's data."""
        rows, _, ahead, scores, vectors, states = self._of_first_head
        with ir.repeat(self._heads) as head:
            start, query = ir.let(head * self._head_stride), ir.let(head * self._head_queries)
            self.cache_bytes, self._ahead = rows.after(start), ahead.after(start * self.count)
            self.scores, self.states = scores.after(query * SCORE_BYTES), states.after(query * STATE_BYTES)
            self.vectors = vectors.after(query * self.stride)
            yield

    def offset(self, position: ir.Index) -> Expr:
        return self._offsets.load(8 * position, "int64")

    def in_parts(self, strip: Expr) -> list[Expr]:
        """Splits a strip into vectors. A vector of eight float16 serves two parts."""
        if ir.dtype_of(strip).startswith("float16"):
            return [ir.let(ir.shuffle([strip], range(part // 2 * 8, part // 2 * 8 + 8))) for part in self.parts]
        return [ir.let(ir.shuffle([strip], range(part * self.lanes, (part + 1) * self.lanes))) for part in self.parts]

    def strip(self, start: Expr, index: int, as_floats: bool = False) -> list[Expr]:
        """Loads strip `index`, counted from the block at `start`. Q8_0's codes come without their scale."""
        block, within = divmod(index, self.strips)
        start += block * self.cache.block_bytes
        if self.cache is CacheType.F16:
            values = self.cache_bytes.load(start, f"float16x{STRIP_COLS}")
        else:
            values = self.cache_bytes.load(start + Q8_0_CODES + within * STRIP_COLS, f"int8x{STRIP_COLS}")
        stays_float16 = self.in_float16 and not as_floats
        return self.in_parts(values if stays_float16 else ir.let(ir.cast(values, f"float32x{STRIP_COLS}")))

    def scales(self, starts: list[Expr]) -> Expr:
        """The scales of the Q8_0 blocks at `starts`, as one vector."""
        halves = ir.shuffle([self.cache_bytes.load(start, "uint16") for start in starts], range(len(starts)))
        return ir.let(ir.cast(ir.view(halves, f"float16x{len(starts)}"), f"float32x{len(starts)}"))

    def add_product(self, sums: Expr, values: Expr, multipliers: Expr, part: int) -> Expr:
        if not self.in_float16:
            return ir.fma(values, multipliers, sums)
        return ir.intrinsic(self.floats, f"aarch64.neon.fmlal{'2' * (part % 2)}", sums, values, multipliers)

    def prefetch(self, first: Expr, size: int) -> None:
        """A head's rows lie far apart, so each iteration prefetches as many bytes of the next band as it reads."""
        for line in range(0, size, CACHE_LINE):
            self._ahead.prefetch(first + line)


def emit_widen(isa: Isa, kernel: AttentionKernel) -> None:
    """vectors[position] = rows[position]"""
    rows = CacheRows(isa, kernel)
    with ir.repeat(rows.count) as position:
        offset = rows.offset(position)
        with ir.repeat(rows.blocks) as block:
            start = ir.let(offset + block * rows.cache.block_bytes)
            values = [part for strip in range(rows.strips) for part in rows.strip(start, strip, as_floats=True)]
            if rows.cache is CacheType.Q8_0:
                scale = ir.let(ir.cast(ir.splat(rows.cache_bytes.load(start, "float16"), rows.lanes), rows.floats))
                values = [part * scale for part in values]
            for index, part in enumerate(values):
                col = block * rows.cache.block_cols + index * rows.lanes
                rows.vectors.store(position * rows.stride + 4 * col, part)
