"""Which layer gets how many bits: a default, then a plan, then the user's overrides."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TypeAlias

from tmac_py.base.errors import InputError
from tmac_py.base.number_checks import check_count
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.convert.architectures import OUTPUT
from tmac_py.convert.layers import is_worth_quantizing
from tmac_py.convert.matrices import NARROWEST
from tmac_py.convert.nearest import fitting_group_size
from tmac_py.formats.block_weight import BlockType
from tmac_py.nn.meta_model import MetaModel, linear_shape
from tmac_py.values.specs import check_group_size

Shapes = Mapping[str, tuple[int, int]]


@dataclass(frozen=True, slots=True)
class Width:
    bits: int
    group_size: int
    grid: str = "whole"
    """One of `GRIDS`."""

    def __post_init__(self) -> None:
        if self.bits != 8:
            check_count("bits", self.bits, 1, 4)
        check_group_size(self.group_size)

    @property
    def zero_point(self) -> float | None:
        """None unless the grid fixes it. At 1 bit a whole zero point would make one of the two levels 0."""
        if self.grid == "fractional" or (self.grid == "whole" and self.bits > 1):
            return None
        return 0.5 if self.bits == 1 else float(1 << (self.bits - 1))

    @property
    def lowest_code(self) -> int:
        return int(self.grid == "ternary")

    def stored_bytes(self, shape: tuple[int, int]) -> int:
        """In a GPTQ checkpoint: the codes, float16 scales, zero points and g_idx."""
        rows, cols = shape
        return (rows * cols * self.bits + rows * cols // self.group_size * (16 + self.bits)) // 8 + 4 * cols

    def check_fits(self, name: str, shape: tuple[int, int]) -> None:
        if shape[1] % self.group_size:
            raise InputError(
                f"The {shape[1]} columns of {name} do not split into groups of {self.group_size}",
                "Use a smaller group size",
            )
        if shape[0] * self.bits % 32:
            raise InputError(
                f"GPTQ's words cannot hold the {shape[0]} rows of {name} at {self.bits} bits", "Use another width"
            )


Target: TypeAlias = Width | BlockType
"""What a layer is rounded to."""


@dataclass(frozen=True, slots=True)
class ModelLayers:
    """The linear layers of a float model, by their names in the checkpoint."""

    shapes: dict[str, tuple[int, int]]
    """Of the layers in its blocks."""
    head: dict[str, tuple[int, int]]
    stored_names: dict[str, str]
    """From the names in transformers' model to those in the checkpoint."""
    matrices: dict[str, list[str]]
    """The keys of the stored matrices in each layer, and in the embedding. Only an expert's layer has several."""


def model_layers(checkpoint: Checkpoint, with_experts: bool = False) -> ModelLayers:
    if (meta_model := MetaModel(checkpoint)).stacks and not with_experts:
        raise InputError("This takes a model without experts", "For experts, use `tmac quantize -o OUT.gguf --size`")
    linears = {name: shape for name, x in meta_model.model.named_modules() if (shape := linear_shape(x))}
    stored = {name: meta_model.stored_module(name) for name in linears}
    shapes = {
        stored[name]: shape
        for name, shape in linears.items()
        if name.startswith(f"{meta_model.blocks_name}.") and min(shape) >= NARROWEST
        if is_worth_quantizing(name, shape[1])
    }
    head = {stored[meta_model.head_name]: linears[meta_model.head_name]}
    matrices = {name: [name] for name in (*shapes, *head, meta_model.stored_module(meta_model.embedding_name))}
    for stack in meta_model.stacks:
        own = ((stored[f"{stack}.{number}"], keys) for number, keys in enumerate(meta_model.stored_matrices(stack)))
        matrices |= {name: keys for name, keys in own if name in shapes}
    return ModelLayers(shapes, head, stored, matrices)


def group_size_for(shapes: Shapes, wanted: int | None) -> int:
    return fitting_group_size(cols for _, cols in shapes.values()) if wanted is None else wanted


def _overridden(value: int | str, group_size: int) -> Width | None:
    if (text := str(value).strip().lower()) == "float":
        return None
    if not (match := re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", text, re.ASCII)):
        raise InputError(f"{value!r} is not a width", "Give BITS, BITS:GROUP_SIZE or float")
    if int(match[1]) not in (1, 2, 3, 4, 8):
        raise InputError(f"An override asks for {match[1]} bits", "Give from 1 to 4, or 8")
    return Width(int(match[1]), int(match[2] or group_size))


def matches(pattern: str, name: str) -> bool:
    """A pattern matches whole dot-separated parts of a name, so `layers.1` does not match `layers.12`."""
    return fnmatchcase(f".{name}.", f"*.{pattern.strip()}.*")


def _matching(pattern: str, shapes: Shapes, head: Shapes) -> list[str]:
    """The output layer is matched only by its name."""
    if head and pattern.strip() in (OUTPUT, *head):
        return list(head)
    names = [name for name in shapes if matches(pattern, name)]
    if not names:
        raise InputError(
            f"The override {pattern!r} matches no layer",
            f"Give parts of a name such as {next(reversed(list(shapes)))}, with * for anything",
        )
    return names


def layer_widths(
    shapes: Shapes,
    bits: int | Mapping[str, int],
    group_size: int,
    overrides: Mapping[str, int | str],
    head: Shapes | None = None,
) -> dict[str, Width]:
    """Layers that stay float are left out. The last override that matches a layer wins."""
    by_layer = bits if isinstance(bits, Mapping) else dict.fromkeys(shapes, bits)
    if unknown := sorted(by_layer.keys() ^ shapes.keys()):
        whose = "model" if unknown[0] in shapes else "plan"
        raise InputError(f"Only the {whose} has the layer {unknown[0]!r}", "Use a plan made for this model")
    chosen: dict[str, Width | None] = {name: Width(by_layer[name], group_size) for name in shapes}
    for pattern, value in overrides.items():
        chosen |= dict.fromkeys(_matching(pattern, shapes, head or {}), _overridden(value, group_size))
    if not (widths := {name: width for name, width in chosen.items() if width}):
        raise InputError("The overrides leave every layer float", "Narrow them")
    for name, width in widths.items():
        width.check_fits(name, {**shapes, **(head or {})}[name])
    return widths


def on_grid(widths: Mapping[str, Width], grid: str) -> dict[str, Width]:
    """Beside ternary layers, those of other widths are symmetric."""
    if grid == "ternary" and all(width.bits != 2 for width in widths.values()):
        raise InputError("A ternary grid is stored in 2 bits, and no layer has 2", "Give --bits 2")
    return {
        name: replace(width, grid="symmetric" if grid == "ternary" and width.bits != 2 else grid)
        for name, width in widths.items()
    }
