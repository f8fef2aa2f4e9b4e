"""What the user chooses when quantizing."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tmac_py.base.errors import InputError
from tmac_py.base.number_checks import check_count

METHODS = ("rtn", "gptq", "efficientqat", "distill")
GRIDS = ("whole", "fractional", "symmetric", "ternary")
FILE_TYPES = ("Q1_0", "Q2_0", "Q2_K", "Q3_K", "IQ4_XS", "IQ4_NL", "Q4_0", "Q4_K", "Q5_0", "Q5_K", "Q6_K", "Q8_0")
MAX_BATCH = 4096
MAX_CONTEXT = 1 << 15
MAX_WINDOWS = 1 << 16


@dataclass(frozen=True, slots=True, kw_only=True)
class Training:
    """The rates are Adam's at their peak, in steps of the grid. Distillation has only the two `end_to_end` settings."""

    block_epochs: int = 2
    """Passes over the calibration windows for each block."""
    end_to_end_steps: int | None = None
    """The default is 32 for distill, and 64 for efficientqat."""
    weight_rate: float = 0.02
    scale_rate: float = 0.05
    """How far the whole span of a group's levels moves."""
    zero_point_rate: float = 0.01
    end_to_end_rate: float = 0.02
    """As `scale_rate`."""

    def __post_init__(self) -> None:
        check_count("block_epochs", self.block_epochs, 0, 1000)
        if self.end_to_end_steps is not None:
            check_count("end_to_end_steps", self.end_to_end_steps, 0, 1_000_000)
        for name in ("weight_rate", "scale_rate", "zero_point_rate", "end_to_end_rate"):
            rate = getattr(self, name)
            if not isinstance(rate, int | float) or not math.isfinite(rate) or rate < 0:
                raise InputError(f"{name} is {rate!r}", "Give a number of 0 or more")


@dataclass(frozen=True, slots=True, kw_only=True)
class Recipe:
    method: str | Callable[[Any], Any]
    windows: int
    context: int
    seed: int
    training: Training
    grid: str = "whole"
    batch: int = 1
    """Windows in a step of training, over all processes."""
    own_text: float = 0
    """The share of the windows that the model writes itself, beside a calibration text."""

    def __post_init__(self) -> None:
        if self.method not in METHODS and not callable(self.method):
            raise InputError(f"There is no method {self.method!r}", f"Use one of {', '.join(METHODS)}")
        if self.grid not in GRIDS:
            raise InputError(f"There is no grid {self.grid!r}", f"Use one of {', '.join(GRIDS)}")
        if self.grid != "whole" and self.method not in ("rtn", "gptq", "distill"):
            raise InputError(f"{self.name} has a grid of its own", "Leave out --grid, or use distill")
        check_count("windows", self.windows, 1, MAX_WINDOWS)
        check_count("context", self.context, 2, MAX_CONTEXT)
        check_count("seed", self.seed, 0, 2**32 - 1)
        check_count("batch", self.batch, 1, MAX_BATCH)
        if not isinstance(self.own_text, int | float) or not 0 <= self.own_text <= 1:
            raise InputError(f"The share of the model's own text is {self.own_text!r}", "Give a number from 0 to 1")
        if not self.trains and (self.training != Training() or self.batch > 1):
            raise InputError(f"{self.name} does not train", "Leave out the training settings, or use distill")
        last_phase = {name: getattr(self.training, name) for name in ("end_to_end_steps", "end_to_end_rate")}
        if self.method == "distill" and self.training != Training(**last_phase):
            raise InputError("distill does not train single blocks", "Give only the end-to-end settings")

    @property
    def name(self) -> str:
        return self.method if isinstance(self.method, str) else getattr(self.method, "__name__", "a function")

    @property
    def trains(self) -> bool:
        return self.method in ("efficientqat", "distill")

    @property
    def end_to_end_steps(self) -> int:
        stated = self.training.end_to_end_steps
        return {"distill": 32, "efficientqat": 64}.get(self.name, 0) * self.trains if stated is None else stated


def usual_settings(method: object) -> dict[str, Any]:
    """Whole zero points are the default, since other programs read them. A method fits its text so well that, on one
    kind of text alone, a chat model forgets how to answer."""
    return {
        "method": "distill" if method is None else method,
        "grid": "fractional" if method == "distill" else "whole",
        "windows": 128 if method == "efficientqat" else 32,
        "own_text": 0.25,
    }
