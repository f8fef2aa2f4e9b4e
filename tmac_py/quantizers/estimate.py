"""How long a run will take on this machine, and whether it fits there."""

import math
import time
from dataclasses import dataclass, replace

import torch

from tmac_py.base.errors import InputError
from tmac_py.base.progress import note
from tmac_py.base.system import physical_memory
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.convert.matrices import stack_of
from tmac_py.nn.blas import matmul
from tmac_py.quantizers import type_costs
from tmac_py.quantizers.calibration import own_windows
from tmac_py.quantizers.recipe import Recipe, Training, usual_settings
from tmac_py.quantizers.widths import ModelLayers

LONGEST_BY_DEFAULT = 12 * 3600
# The work, in multiply-adds at the rate of a large product. Fitted to the runs in docs/quality.md.
_FORWARD = 1.5  # for each weight and token
_PASSES = {"rtn": 0.0, "gptq": 1.8, "efficientqat": 2.0, "distill": 7.5}  # in forward passes, for each window
_MEASURING, _TRAINING, _SAMPLING = 5.0, 4.5, 2.0
_ROUNDING = {"rtn": 500.0, "gptq": 6000.0, "efficientqat": 3000.0, "distill": 17000.0}  # for each weight
_HIDDEN_COPIES = 16


@dataclass(frozen=True, slots=True)
class Workload:
    checkpoint: Checkpoint
    layers: ModelLayers
    given_windows: int
    is_for_gguf: bool
    device: torch.device
    processes: int


def _products_a_second(device: torch.device) -> float:
    matrix, best = torch.ones((768, 768) if device.type == "cpu" else (2048, 2048), device=device), math.inf
    for _ in range(3):
        started = time.perf_counter()
        matmul(matrix, matrix)[0, 0].item()
        best = min(best, time.perf_counter() - started)
    return float(len(matrix) ** 3 / best)


def _multiplications(load: Workload, recipe: Recipe) -> float:
    config, sizes = load.checkpoint.config, {name: math.prod(shape) for name, shape in load.layers.shapes.items()}
    experts = [name for name in sizes if stack_of(name)]
    used = len(set(map(stack_of, experts))) * (config.get("num_experts_per_tok") or config.get("top_k_experts") or 1)
    in_blocks = sum(size * (used / len(experts) if stack_of(name) else 1) for name, size in sizes.items())
    head = sum(map(math.prod, load.layers.head.values()))
    method, is_own = (
        recipe.method if isinstance(recipe.method, str) else "gptq",
        own_windows(load.given_windows, recipe),
    )
    windows, training = min(recipe.windows, len(is_own)), recipe.training
    passes = windows * (_PASSES[method] + 3 * training.block_epochs * (method == "efficientqat"))
    whole_passes = _TRAINING * recipe.end_to_end_steps * recipe.batch
    alone = _SAMPLING * int(is_own.sum()) + _MEASURING * min(type_costs.WINDOWS, windows) * load.is_for_gguf
    shared = (passes * in_blocks + whole_passes * (in_blocks + head)) / load.processes
    rounded = sum(sizes.values()) + head * load.is_for_gguf
    return float(_FORWARD * recipe.context * (shared + alone * (in_blocks + head)) + _ROUNDING[method] * rounded)


def _distills_memory(load: Workload, recipe: Recipe) -> int:
    ((vocabulary, width),) = load.layers.head.values()
    hidden = 4 * _HIDDEN_COPIES * recipe.windows * recipe.context * width // load.processes
    trains = recipe.end_to_end_steps > 0
    return 8 * vocabulary * width + max(hidden, 2 * sum(map(math.prod, load.layers.shapes.values())) * trains)


def _in_words(seconds: float) -> str:
    if seconds < 90:
        return "a minute"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.0f} hours"


def check_workload(load: Workload, recipe: Recipe, is_by_default: bool) -> None:
    """Prints the expected time. Refuses `distill` if it does not fit in memory, or is very slow and only a default."""
    rate = _products_a_second(load.device)
    seconds = _multiplications(load, recipe) / rate
    if recipe.method == "distill":
        quicker = replace(recipe, training=Training(), batch=1, **usual_settings("gptq"))
        fix = f"Give --method gptq, which takes about {_in_words(_multiplications(load, quicker) / rate)}"
        if load.device.type == "cpu" and (needed := _distills_memory(load, recipe)) > physical_memory():
            raise InputError(f"distill needs about {needed / 2**30:.0f} GiB for this model, which do not fit", fix)
        if is_by_default and seconds > LONGEST_BY_DEFAULT:
            same = "--method distill" + " --grid whole" * (not load.is_for_gguf)
            raise InputError(f"distill would take about {_in_words(seconds)} here", f"{fix}; or {same} to wait")
    if recipe.method != "rtn" and not callable(recipe.method):
        note(
            f"{recipe.name} will take about {_in_words(seconds)} here. After an interruption, the same command resumes."
        )
