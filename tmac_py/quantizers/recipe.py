"""What the user chooses when quantizing."""

import math
from dataclasses import dataclass

from tmac_py.base.checks import check_count
from tmac_py.base.errors import InputError

METHODS = ("rtn", "gptq", "efficientqat")
MAX_CONTEXT = 1 << 15
MAX_WINDOWS = 1 << 16


@dataclass(frozen=True, slots=True, kw_only=True)
class Training:
    """EfficientQAT's settings. The rates are Adam's at their peak, in steps of the grid."""

    block_epochs: int = 2
    """Passes over the calibration windows for each block, one window a step."""
    end_to_end_steps: int = 64
    weight_rate: float = 0.02
    scale_rate: float = 0.05
    """How far the whole span of a group's levels moves."""
    zero_point_rate: float = 0.01
    end_to_end_rate: float = 0.02
    """As `scale_rate`."""

    def __post_init__(self) -> None:
        check_count("block_epochs", self.block_epochs, 0, 1000)
        check_count("end_to_end_steps", self.end_to_end_steps, 0, 1_000_000)
        for name in ("weight_rate", "scale_rate", "zero_point_rate", "end_to_end_rate"):
            rate = getattr(self, name)
            if not isinstance(rate, int | float) or not math.isfinite(rate) or rate < 0:
                raise InputError(f"{name} is {rate!r}", "Give a number of 0 or more")


@dataclass(frozen=True, slots=True, kw_only=True)
class Recipe:
    method: str
    windows: int
    context: int
    seed: int
    training: Training

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"There is no method {self.method!r}", f"Use one of {', '.join(METHODS)}")
        check_count("windows", self.windows, 1, MAX_WINDOWS)
        check_count("context", self.context, 2, MAX_CONTEXT)
        check_count("seed", self.seed, 0, 2**32 - 1)
        if self.method != "efficientqat" and self.training != Training():
            raise InputError(f"{self.method} does not train", "Leave out the training settings, or use efficientqat")
