"""A GEMV of F16 rows as they lie in the file, with float32 activations.

The rows come from distant places and are prefetched, which ggml's loop over a single row cannot do.
"""

from tmac_py.codegen import ir
from tmac_py.codegen.ir import Memory, Register
from tmac_py.codegen.reductions import lane_sums
from tmac_py.values.in_place import BLOCK_COLS, InPlaceKernel
from tmac_py.values.isa import Isa


def emit_in_place(isa: Isa, kernel: InPlaceKernel) -> None:
    """y[i] = rows[i] @ x"""
    pointers = [Memory.argument(name) for name in ("rows", "x", "y")]
    row_stride, blocks = ir.int_argument("row_stride"), ir.int_argument("blocks")
    (rows, x, y), lanes = map(Memory.at, pointers), isa.vector_bytes // 4
    totals = [Register(ir.constant(0, f"float32x{lanes}")) for _ in range(kernel.rows)]
    with ir.repeat(blocks) as block:
        inputs = x.load(block * 4 * BLOCK_COLS, f"float32x{BLOCK_COLS}")
        for row, total in enumerate(totals):
            start = ir.let(row * row_stride + block * 2 * BLOCK_COLS)
            rows.prefetch(start + kernel.prefetch)
            weights = ir.let(ir.cast(rows.load(start, f"float16x{BLOCK_COLS}"), f"float32x{BLOCK_COLS}"))
            # The block is summed by itself, so that the chain from one iteration to the next is a single addition.
            dots = ir.constant(-0.0, f"float32x{lanes}")
            for first in range(0, BLOCK_COLS, lanes):
                own = range(first, first + lanes)
                dots = ir.fma(ir.shuffle([weights], own), ir.shuffle([inputs], own), dots)
            total.set(total.get() + dots)
    y.store(0, ir.shuffle(lane_sums([ir.let(total.get()) for total in totals]), range(kernel.rows)))
