"""The memory layout of a panel, and of the rounded activations that it is multiplied by.

A *k-block* is the columns of one integer sum. Each row and each token has one step for it. A *k-slice* is the columns
that one instruction multiplies. A *record* is for the tokens that share a vector.

panel  = for each k-block: a float32 step for each row; for each k-slice: each row's bytes
record = for each k-block: initial sums; float32 steps; perhaps each token's peak; for each k-slice: each token's bytes
peak   = a k-slice's bytes, all 0 but for the high bits of the largest activation; that k-slice's offset in the k-block
"""

from dataclasses import dataclass

from tmac_py.values.instructions import Instruction
from tmac_py.values.panels import PANEL_COLS, PANEL_ROWS, KBlocking

STEPS_BYTES = 4 * PANEL_ROWS
MINIMUM_COLS = 32
"""Two for each group of Q2_K: its minimum's multiplier, times 16 and times 1, meets the two halves of a sum of q."""
UNROLLED_COLS = 16
"""Every k-block and every group is a multiple of this."""
PEAK_SHIFT = 7


def minimum_cols(k_blocking: KBlocking) -> int:
    return MINIMUM_COLS if k_blocking is KBlocking.WITH_MINIMUMS else 0


@dataclass(frozen=True, slots=True)
class Record:
    instruction: Instruction
    k_blocking: KBlocking

    @property
    def tokens(self) -> int:
        return {Instruction.SMMLA: 2, Instruction.SMOPA: 64}.get(self.instruction, 1)

    @property
    def number_lanes(self) -> int:
        """The lanes of a step or an initial sum; tokens alternate in them. NEON's broadcast takes a vector pipe."""
        return 1 if self.instruction in (Instruction.VPMADDUBSW, Instruction.VPDPBUSD) else max(4, self.tokens)

    @property
    def steps(self) -> int:
        return 4 * self.number_lanes

    @property
    def peak_slice_bytes(self) -> int:
        """`smmla` takes both tokens' bytes."""
        return 16 if self.instruction is Instruction.SMMLA else 4

    @property
    def peak_bytes(self) -> int:
        return self.peak_slice_bytes + 4 if self.k_blocking is KBlocking.HALVES else 0

    @property
    def peaks(self) -> int:
        return 2 * self.steps

    @property
    def header_bytes(self) -> int:
        """Rounded up, so that NEON's vectors stay aligned."""
        return self.peaks + -(-self.tokens * self.peak_bytes // self.steps) * self.steps

    @property
    def bytes(self) -> int:
        """A record's size, for all the columns of a panel."""
        headers = 1 if self.k_blocking is KBlocking.WHOLE else 2
        return headers * self.header_bytes + (PANEL_COLS + minimum_cols(self.k_blocking)) * self.tokens
