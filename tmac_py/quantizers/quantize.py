"""From a float model to a quantized checkpoint, or to a GGUF of stock types."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tmac_py import __version__
from tmac_py.base.digests import digest
from tmac_py.base.errors import InputError
from tmac_py.model.argument import CheckpointFiles, identify
from tmac_py.nn.blocks import Blocks
from tmac_py.nn.open_checkpoint import float_checkpoint, float_model, recorded_name
from tmac_py.quantizers.blockwise import quantize_blocks
from tmac_py.quantizers.calibration import given_text, with_own_text
from tmac_py.quantizers.custom_method import CustomMethod
from tmac_py.quantizers.estimate import Workload, check_workload
from tmac_py.quantizers.file_types import size_in_bytes, type_named
from tmac_py.quantizers.gguf_output import stock_file_of
from tmac_py.quantizers.held_out import HeldOut, checked_score
from tmac_py.quantizers.methods import Task
from tmac_py.quantizers.outputs import CheckpointOutput, GgufOutput, Output, chosen_widths
from tmac_py.quantizers.plan import Plan
from tmac_py.quantizers.processes import SINGLE_PROCESS, Processes, own_gpu, process_group
from tmac_py.quantizers.recipe import Recipe, Training, usual_settings
from tmac_py.quantizers.result import Quantization, result_at
from tmac_py.quantizers.rotation import chosen_rotation
from tmac_py.quantizers.scale_training import train_scales
from tmac_py.quantizers.widths import model_layers, on_grid
from tmac_py.quantizers.workspace import QParams, Workspace, check_output


def _device(name: str | None, is_shared: bool) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        device = own_gpu() if is_shared and device == torch.device("cuda") else device
        torch.zeros(1, device=device).item()
    except Exception as error:  # each backend has an error of its own
        reason = str(error).partition("\n")[0][:120]
        raise InputError(f"torch cannot use the device {name!r} ({reason})", "Give cpu, cuda or cuda:N") from None
    return device


def _check_kind_of_output(is_gguf: bool, recipe: Recipe, for_gguf: list[Any], for_checkpoint: dict[str, Any]) -> None:
    given = [value for value in for_gguf if value is not None]
    if not is_gguf and given:
        raise InputError("--size and --type are for a GGUF", "End the output's name in .gguf")
    if is_gguf and (stated := [flag for flag, value in for_checkpoint.items() if value]):
        raise InputError(
            f"A stock GGUF has no {stated[0]}", "Give only --size or --type; or write a folder, and pack it"
        )
    if is_gguf and len(given) != 1:
        raise InputError("A GGUF needs a size or a type", "Give one of the two, as in --size 600MiB or --type Q4_K")
    if is_gguf and recipe.method not in ("distill", "gptq"):
        raise InputError(f"{recipe.name} writes no GGUF", "Use distill or gptq; or write a folder, and pack it")


def _fitted_windows(text: Tensor, recipe: Recipe, processes: Processes) -> Tensor:
    """Every process needs some, and training a block takes whole batches."""
    count, multiple = min(len(text), recipe.windows), recipe.batch if recipe.method == "efficientqat" else 1
    if recipe.method != "rtn" and count < (least := max(multiple, processes.count)):
        raise InputError(f"A batch, or the processes, need {least} windows, and there are {count}", "Give more windows")
    return text[: count - count % multiple]


def _run_settings(recipe: Recipe) -> dict[str, Any]:
    return {
        "method": recipe.method if isinstance(recipe.method, str) else "function",
        **{"windows": recipe.windows, "context": recipe.context, "seed": recipe.seed, "grid": recipe.grid},
        **{"training": asdict(recipe.training), "batch": recipe.batch, "share of own text": recipe.own_text},
    }


def _run_method(blocks: Blocks, text: Tensor, output: Output, recipe: Recipe, work: Workspace) -> dict[str, QParams]:
    """Saves the quantized layers in `work`, and returns the scales and offsets that end-to-end training has changed."""
    windows = _fitted_windows(text, recipe, work.processes)
    targets = output.targets(blocks, windows, recipe, work)
    quantize_blocks(task := Task(blocks, windows, targets, recipe, work, output.rotation, output.column_orders))
    if not recipe.end_to_end_steps:
        return {}
    return train_scales(task, text.roll(-len(windows), 0))  # first the windows that are still unseen


def quantize(
    model: str | Path,
    output: str | Path,
    *,
    method: str | CustomMethod | None = None,
    size: str | float | None = None,
    type: str | None = None,
    bits: int | None = None,
    group_size: int | None = None,
    plan: Plan | str | Path | None = None,
    overrides: Mapping[str, int | str] | None = None,
    grid: str | None = None,
    rotate: bool = False,
    calibration: str | Path | None = None,
    own_text: float | None = None,
    windows: int | None = None,
    context: int = 512,
    seed: int = 0,
    training: Training | None = None,
    batch: int | None = None,
    torch_device: str | None = None,
    data_parallel: bool = False,
    check: bool = True,
) -> Quantization:
    """Writes `output`, which must not exist yet. After an interruption the same call resumes.

    A name that ends in .gguf gets a stock GGUF, of a `size` such as "600MiB" or a `type` such as "Q4_K". Any other is a
    checkpoint's folder, with `bits` or a `plan`. `method` is "rtn", "gptq", "efficientqat", "distill", or a function
    from a `Layer` to a `QuantizedWeight`; the default is distill with whole zero points. `overrides` maps patterns such
    as "layers.*.down_proj" to 4, "4:32", a type or "float". Without a `calibration` text, the model samples its own.
    Without `check`, the result is not scored, and is written even if it is ruined. With `data_parallel`, every process
    of torchrun makes this call. docs/quantizing.md has the rest.
    """
    started, path = time.monotonic(), Path(output).expanduser().resolve()
    device, is_gguf = _device(torch_device, data_parallel), path.suffix.lower() == ".gguf"
    with ExitStack() as stack:
        processes = stack.enter_context(process_group(device)) if data_parallel else SINGLE_PROCESS
        stated: dict[str, Any] = {
            "method": method,
            "grid": grid,
            "own_text": own_text,
            "windows": windows,
            "batch": batch,
        }
        settings = usual_settings(method) | {name: value for name, value in stated.items() if value is not None}
        settings |= {"grid": "whole"} if is_gguf else {}  # unused: each block type has its own grid
        recipe = Recipe(context=context, seed=seed, training=training or Training(), **settings)
        if recipe.trains and (recipe := replace(recipe, batch=batch or processes.count)).batch % processes.count:
            raise InputError(f"{processes.count} processes cannot share a batch of {batch}", "Give a multiple")
        flags = {"--bits": bits, "--group-size": group_size, "--plan": plan, "--grid": grid, "--rotate": rotate}
        _check_kind_of_output(is_gguf, recipe, [size, type], flags)
        limit, kind = None if size is None else size_in_bytes(size), None if type is None else type_named(type)
        processes.from_rank_zero(lambda: check_output(path))
        found = identify(model)
        checkpoint = float_model(found) if is_gguf else float_checkpoint(found)
        layers, text = model_layers(checkpoint, with_experts=is_gguf), given_text(checkpoint, calibration, recipe)
        if is_gguf:
            name = found.name if isinstance(found, CheckpointFiles) else path.stem
            file = stack.enter_context(stock_file_of(checkpoint, layers, name))
            result: Output = GgufOutput(file, limit, kind, overrides or {})
        else:
            plan = Plan.load(plan) if isinstance(plan, str | Path) else plan
            widths = on_grid(chosen_widths(layers, bits, group_size, plan, overrides or {}), recipe.grid)
            rotation = chosen_rotation(checkpoint, layers.shapes | layers.head, widths, seed) if rotate else None
            meta = {"base_model": recorded_name(model), "method": recipe.name, "seed": seed}
            result = CheckpointOutput(checkpoint, layers, widths, rotation, meta)
        run = {"tmac": __version__, "model": checkpoint.fingerprint(), **_run_settings(recipe), **result.settings}
        run["calibration text"] = digest(text.windows.numpy().tobytes())
        load = Workload(checkpoint, layers, len(text.windows), is_gguf, device, processes.count)
        scores: list[HeldOut] = []

        def score(written: Path) -> None:
            scores.append(checked_score(written, checkpoint, text, device))

        # A custom method is never resumed, as its code may have changed.
        with (work := Workspace(path, processes)).locked(run, resumes=not callable(method)):
            processes.from_rank_zero(lambda: check_workload(load, recipe, method is None))
            text = with_own_text(text, checkpoint, recipe, work, device)
            qparams = _run_method(Blocks(checkpoint, context, device), text.windows, result, recipe, work)
            processes.from_rank_zero(lambda: result.write(Workspace(path), qparams, score if check else None))
        seconds = time.monotonic() - started
        return processes.from_rank_zero(lambda: result_at(path, recipe.name, seconds, next(iter(scores), None)))
