"""From a float model to a quantized checkpoint."""

import time
from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tmac_py import __version__
from tmac_py.base.checks import check_count
from tmac_py.base.digests import digest
from tmac_py.base.errors import InputError
from tmac_py.base.tabular import Record, Tabular
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.writer import write_checkpoint
from tmac_py.nn.blocks import Blocks
from tmac_py.nn.source import float_checkpoint, recorded_name
from tmac_py.quantizers.calibration import given_windows, with_own_text
from tmac_py.quantizers.methods import Job
from tmac_py.quantizers.own_method import OwnMethod
from tmac_py.quantizers.plan import Plan
from tmac_py.quantizers.processes import ALONE, Processes, joined, own_gpu
from tmac_py.quantizers.recipe import Recipe, Training, usual_settings
from tmac_py.quantizers.rotating import chosen_rotation
from tmac_py.quantizers.scale_training import train_scales
from tmac_py.quantizers.walk import quantize_blocks
from tmac_py.quantizers.widths import ModelLayers, Width, group_size_for, layer_widths, model_layers, on_grid
from tmac_py.quantizers.workspace import Factors, Workspace, check_output
from tmac_py.values.rotation import Rotation


@dataclass(frozen=True, repr=False, kw_only=True)
class Quantization(Tabular):
    folder: Path
    method: str
    layers: dict[tuple[int, int], int]
    """How many have each pair of bits and group size."""
    average_bits: float
    """Of the quantized layers' codes."""
    bytes: int
    """Of all the weights, on disk."""
    seconds: float

    def records(self) -> list[Record]:
        return [{"bits": bits, "group_size": size, "layers": n} for (bits, size), n in sorted(self.layers.items())]

    def _title(self) -> str:
        contents = f"{self.bytes / 2**20:.1f} MiB, {self.average_bits:.2f} bits on average"
        return f"Wrote {self.folder} ({contents}) by {self.method} in {self.seconds:.0f} s"


def _device(name: str | None, is_shared: bool) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        device = own_gpu() if is_shared and device == torch.device("cuda") else device
        torch.zeros(1, device=device).item()
    except Exception as error:  # each backend has an error of its own
        reason = str(error).partition("\n")[0][:120]
        raise InputError(f"torch cannot use the device {name!r} ({reason})", "Give cpu, cuda or cuda:N") from None
    return device


def _chosen_widths(
    layers: ModelLayers, bits: int | None, group_size: int | None, plan: Plan | None, overrides: Mapping[str, int | str]
) -> dict[str, Width]:
    if plan is not None and bits is None and group_size in (None, plan.group_size):
        return layer_widths(layers.shapes, plan.bits, plan.group_size, overrides, layers.head)
    if plan is not None:
        raise InputError("The plan has bits and a group size of its own", "Leave out --bits and --group-size")
    if bits is None:
        raise InputError("No width is given", "Give --bits or --plan")
    check_count("bits", bits, 1, 4)
    return layer_widths(layers.shapes, bits, group_size_for(layers.shapes, group_size), overrides, layers.head)


def _fitted_windows(text: Tensor, recipe: Recipe, processes: Processes) -> Tensor:
    """Every process needs some, and training a block takes whole batches."""
    count, multiple = min(len(text), recipe.windows), recipe.batch if recipe.method == "efficientqat" else 1
    if recipe.method != "rtn" and count < (least := max(multiple, processes.count)):
        raise InputError(f"A batch, or the processes, need {least} windows, and there are {count}", "Give more windows")
    return text[: count - count % multiple]


def _run_settings(recipe: Recipe, rotate: bool) -> dict[str, Any]:
    """A setting at its default is None, as it reads from the unfinished run of a release that did not have it."""
    return {
        "method": recipe.method if isinstance(recipe.method, str) else "function",
        **{"windows": recipe.windows, "context": recipe.context, "seed": recipe.seed},
        "training": asdict(recipe.training),
        "grid": None if recipe.grid == "whole" else recipe.grid,
        "batch": None if recipe.batch == 1 else recipe.batch,
        "share of own text": recipe.own_text or None,
        "rotation": rotate or None,
    }


def _carry_out(
    blocks: Blocks, text: Tensor, widths: dict[str, Width], rotation: Rotation | None, recipe: Recipe, work: Workspace
) -> dict[str, Factors]:
    """Leaves the layers in `work`, and returns what training has made of their factors."""
    if recipe.method != "rtn":
        text = with_own_text(text, blocks.checkpoint, recipe, work, blocks.device)
    quantize_blocks(job := Job(blocks, _fitted_windows(text, recipe, work.processes), widths, recipe, work), rotation)
    if not (recipe.trains and recipe.training.end_to_end_steps):
        return {}
    return train_scales(job, text.roll(-len(job.windows), 0), rotation)  # first the windows that are still unseen


def _result(folder: Path, recipe: Recipe, seconds: float) -> Quantization:
    infos = list(map((written := Checkpoint(folder)).info, written))
    return Quantization(
        folder=folder,
        method=recipe.name,
        layers=dict(Counter((info.bits, info.group_size) for info in infos)),
        average_bits=sum(x.bits * x.rows * x.cols for x in infos) / sum(x.rows * x.cols for x in infos),
        bytes=sum(path.stat().st_size for path in written.weight_files),
        seconds=seconds,
    )


def quantize(
    model: str | Path,
    output: str | Path,
    *,
    method: str | OwnMethod = "gptq",
    bits: int | None = None,
    group_size: int | None = None,
    plan: Plan | str | Path | None = None,
    overrides: Mapping[str, int | str] | None = None,
    grid: str | None = None,
    rotate: bool = False,
    calibration: str | Path | None = None,
    own_text: float | None = None,
    windows: int = 128,
    context: int = 512,
    seed: int = 0,
    training: Training | None = None,
    batch: int | None = None,
    torch_device: str | None = None,
    data_parallel: bool = False,
) -> Quantization:
    """Writes the folder `output`, which must not exist yet. After an interruption the same call resumes.

    `method` is "rtn", "gptq", "efficientqat", "distill", or a function from a `Layer` to a `QuantizedWeight`. Give
    `bits` or a `plan`; `overrides` maps patterns such as "layers.*.down_proj" to 4, "4:32" or "float". Without a
    `calibration` text, the model samples its own. With `data_parallel`, every process of torchrun makes this call.
    docs/quantizing.md has the rest.
    """
    started, folder = time.monotonic(), Path(output).expanduser().resolve()
    device = _device(torch_device, data_parallel)
    with joined(device) if data_parallel else nullcontext(ALONE) as processes:
        stated: dict[str, Any] = {"grid": grid, "own_text": own_text, "batch": batch}
        settings = usual_settings(method) | {name: value for name, value in stated.items() if value is not None}
        recipe = Recipe(
            method=method, windows=windows, context=context, seed=seed, training=training or Training(), **settings
        )
        if recipe.trains and (recipe := replace(recipe, batch=batch or processes.count)).batch % processes.count:
            raise InputError(f"{processes.count} processes cannot share a batch of {batch}", "Give a multiple")
        processes.from_first(lambda: check_output(folder))
        layers = model_layers(checkpoint := float_checkpoint(model))
        plan = Plan.load(plan) if isinstance(plan, str | Path) else plan
        widths = on_grid(_chosen_widths(layers, bits, group_size, plan, overrides or {}), recipe.grid)
        rotation = chosen_rotation(checkpoint, layers.shapes | layers.head, widths, seed) if rotate else None
        text, floats = given_windows(checkpoint, calibration, recipe), [x for x in layers.shapes if x not in widths]
        pairs = dict.fromkeys(floats) | {name: (width.bits, width.group_size) for name, width in widths.items()}
        run = {"tmac": __version__, "model": checkpoint.fingerprint(), **_run_settings(recipe, rotate), "width": pairs}
        run["calibration text"] = digest(text.numpy().tobytes())
        # Nothing tells whether a function still does what it did.
        with (work := Workspace(folder, processes)).held(run, resumes=not callable(method)):
            factors = _carry_out(Blocks(checkpoint, context, device), text, widths, rotation, recipe, work)
            alone, meta = Workspace(folder), {"base_model": recorded_name(model), "method": recipe.name, "seed": seed}

            def write(result: Path) -> None:
                write_checkpoint(
                    result, checkpoint, widths, lambda x: alone.weight(x, factors.get(x)), floats, meta, rotation
                )

            processes.from_first(lambda: alone.finish(write))
        return processes.from_first(lambda: _result(folder, recipe, time.monotonic() - started))
