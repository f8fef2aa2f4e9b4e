"""Where a panel's weights and the rounded activations lie.

Each row has one step for a run, and so has each token. A *record* is for the tokens that share a vector.

panel  = for each run: a float32 step for each row; for each turn: each row's bytes
record = for each run: the first sums; the float32 steps; perhaps each token's peak; for each turn: each token's bytes
peak   = a turn's bytes, all 0 but for the high bits of the largest activation; where that turn is in the panel's run
"""

from dataclasses import dataclass

from tmac_py.values.instructions import Instruction
from tmac_py.values.panels import PANEL_COLS, PANEL_ROWS, Runs

STEPS_BYTES = 4 * PANEL_ROWS
MINIMUM_COLS = 32
"""Two for each group of Q2_K: its minimum's multiplier, times 16 and times 1, meets the two halves of a sum of q."""
UNROLLED_COLS = 16
"""Every run and every group is a multiple."""
PEAK_SHIFT = 7


def minimum_cols(runs: Runs) -> int:
    return MINIMUM_COLS if runs is Runs.WITH_MINIMUMS else 0


@dataclass(frozen=True, slots=True)
class Record:
    instruction: Instruction
    runs: Runs

    @property
    def tokens(self) -> int:
        return {Instruction.SMMLA: 2, Instruction.SMOPA: 64}.get(self.instruction, 1)

    @property
    def number_lanes(self) -> int:
        """The tokens take turns in these. On NEON, repeating a lane would take a vector pipe."""
        return 1 if self.instruction in (Instruction.VPMADDUBSW, Instruction.VPDPBUSD) else max(4, self.tokens)

    @property
    def steps(self) -> int:
        return 4 * self.number_lanes

    @property
    def peak_turn_bytes(self) -> int:
        """`smmla` takes both tokens' bytes."""
        return 16 if self.instruction is Instruction.SMMLA else 4

    @property
    def peak_bytes(self) -> int:
        return self.peak_turn_bytes + 4 if self.runs is Runs.HALVES else 0

    @property
    def peaks(self) -> int:
        return 2 * self.steps

    @property
    def header_bytes(self) -> int:
        """It keeps NEON's vectors aligned."""
        return self.peaks + -(-self.tokens * self.peak_bytes // self.steps) * self.steps

    @property
    def bytes(self) -> int:
        """Of a whole panel's columns."""
        headers = 1 if self.runs is Runs.WHOLE else 2
        return headers * self.header_bytes + (PANEL_COLS + minimum_cols(self.runs)) * self.tokens
