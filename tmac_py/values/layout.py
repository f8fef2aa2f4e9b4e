"""How one INT_N tensor is tiled in a file."""

import math
from dataclasses import dataclass
from typing import Self

from tmac_py.base.errors import InputError
from tmac_py.values.specs import WeightSpec

# The tiles that T-MAC can generate kernels for come first.
PREFERRED_BM = (128, 256, 320, 512, 640, 1024, 192, 384, 576, 768)


def smallest_bm(bits: int) -> int:
    return math.lcm(32, 8 * bits)


@dataclass(frozen=True, slots=True, order=True)
class Layout:
    spec: WeightSpec
    bm: int
    """Plane rows, which are rows times bits, in a tile."""
    kfactor: int
    """Quads in an inner block."""
    inputs: int = 0
    """If not 0, the width of x, and the floats are followed by the input that each column reads."""

    def __post_init__(self) -> None:
        spec, step = self.spec, smallest_bm(self.spec.bits)
        if self.bm <= 0 or self.bm % step or spec.rows * spec.bits % self.bm:
            raise InputError(
                f"bm = {self.bm} does not tile {spec.rows} rows at {spec.bits} bits",
                f"Use a multiple of {step} that divides {spec.rows * spec.bits}",
            )
        if self.kfactor <= 0 or spec.group_cols % (4 * self.kfactor):
            raise InputError(
                f"kfactor = {self.kfactor} does not tile groups of {spec.group_cols} columns",
                "Use 8 or 16, such that 4 * kfactor divides the group size",
            )
        if not 0 <= self.inputs <= spec.cols:
            raise InputError(f"{spec.cols} columns cannot read {self.inputs} inputs", "Pack the model again")

    @classmethod
    def default(cls, spec: WeightSpec) -> Self:
        step, plane_rows = smallest_bm(spec.bits), spec.rows * spec.bits
        if plane_rows % step:
            raise InputError(
                f"INT_N cannot hold {spec.rows} rows at {spec.bits} bits",
                f"Use a model whose layers have a multiple of {step // spec.bits} rows",
            )
        bm = next(bm for bm in (*PREFERRED_BM, step) if bm % step == 0 and plane_rows % bm == 0)
        return cls(spec, bm, 8 if spec.group_cols % 64 else 16)

    @property
    def fields(self) -> tuple[int, ...]:
        """In the order of C's `tmac_tensor`, and of a torch layer's state."""
        spec = self.spec
        return spec.rows, spec.cols, spec.bits, spec.group_size, int(spec.zeros), self.bm, self.kfactor, self.inputs

    @property
    def width(self) -> int:
        return self.inputs or self.spec.cols

    @property
    def float_bytes(self) -> int:
        """With levels, all are float16 but for one float32 tensor scale."""
        spec = self.spec
        return 2 * (spec.float_count + spec.level_count) + 4 if spec.levels else 4 * spec.float_count

    @property
    def nbytes(self) -> int:
        return self.spec.code_bytes + self.float_bytes + 4 * self.spec.cols * bool(self.inputs)


@dataclass(frozen=True, slots=True)
class LayerShape:
    """A layer's spec, and its width in the model. The spec has more columns for 8 bits or for act-order groups."""

    spec: WeightSpec
    width: int

    @property
    def bits(self) -> int:
        return 8 if self.spec.bits == 4 and self.spec.cols >= 2 * self.width else self.spec.bits
