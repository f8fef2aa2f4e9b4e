"""From a float model to a GPTQ checkpoint."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor

from tmac_py import __version__
from tmac_py.base.digests import digest
from tmac_py.base.errors import InputError
from tmac_py.base.progress import note
from tmac_py.base.tabular import Record, Tabular
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.writer import gptq_settings, write_checkpoint
from tmac_py.nn.blocks import Blocks
from tmac_py.nn.source import float_checkpoint
from tmac_py.quantizers.calibration import sampled_windows, shuffled_windows
from tmac_py.quantizers.plan import Plan
from tmac_py.quantizers.recipe import Recipe, Training
from tmac_py.quantizers.scale_training import train_scales
from tmac_py.quantizers.walk import quantize_blocks
from tmac_py.quantizers.widths import Shapes, Width, group_size_for, layer_shapes, layer_widths
from tmac_py.quantizers.workspace import Workspace, check_output

_SAMPLES = "samples"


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


def _device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device).item()
    except Exception as error:  # each backend has an error of its own
        reason = str(error).partition("\n")[0][:120]
        raise InputError(f"torch cannot use the device {name!r} ({reason})", "Give cpu, cuda or cuda:N") from None
    return device


def _chosen_widths(
    shapes: Shapes, bits: int | None, group_size: int | None, plan: Plan | None, overrides: Mapping[str, int | str]
) -> dict[str, Width]:
    if plan is not None and bits is None and group_size in (None, plan.group_size):
        return layer_widths(shapes, plan.bits, plan.group_size, overrides)
    if plan is not None:
        raise InputError("The plan has bits and a group size of its own", "Leave out --bits and --group-size")
    if bits is None:
        raise InputError("No width is given", "Give --bits or --plan")
    return layer_widths(shapes, bits, group_size_for(shapes, group_size), overrides)


def _own_text(checkpoint: Checkpoint, recipe: Recipe, work: Workspace, device: torch.device) -> Tensor:
    if not work.has(_SAMPLES):
        sampled = sampled_windows(checkpoint, recipe.windows, recipe.context, recipe.seed, device)
        work.save(_SAMPLES, {"tokens": sampled.numpy()})
    return torch.tensor(work.load(_SAMPLES)["tokens"])


def quantize(
    model: str | Path,
    output: str | Path,
    *,
    method: str = "gptq",
    bits: int | None = None,
    group_size: int | None = None,
    plan: Plan | str | Path | None = None,
    overrides: Mapping[str, int | str] | None = None,
    calibration: str | Path | None = None,
    windows: int = 128,
    context: int = 512,
    seed: int = 0,
    training: Training | None = None,
    torch_device: str | None = None,
) -> Quantization:
    """Writes the folder `output`, which must not exist yet. After an interruption the same call resumes.

    `method` is "rtn", "gptq" or "efficientqat". Give `bits` or a `plan`; `overrides` maps patterns such as
    "layers.*.down_proj" to 4, "4:32" or "float". Without a `calibration` text, the model samples its own.
    """
    started, folder = time.monotonic(), Path(output).expanduser().resolve()
    recipe = Recipe(method=method, windows=windows, context=context, seed=seed, training=training or Training())
    check_output(folder)
    device, plan = _device(torch_device), Plan.load(plan) if isinstance(plan, str | Path) else plan
    shapes = layer_shapes(checkpoint := float_checkpoint(model))
    widths = _chosen_widths(shapes, bits, group_size, plan, overrides or {})
    text = torch.empty((0, context), dtype=torch.long)
    if method != "rtn" and calibration is not None:
        text = shuffled_windows(checkpoint, Path(calibration).expanduser(), context, seed)
        if len(text) < windows:
            note(f"{calibration} fills only {len(text)} of the {windows} windows; more text would calibrate better")
    pairs = {name: (widths[name].bits, widths[name].group_size) if name in widths else None for name in shapes}
    run = {"tmac": __version__, "model": checkpoint.fingerprint(), **asdict(recipe), "width": pairs}
    work = Workspace(folder)
    with work.held(run | {"calibration text": digest(text.numpy().tobytes())}):
        if method != "rtn" and calibration is None:
            text = _own_text(checkpoint, recipe, work, device)
        blocks, scales = Blocks(checkpoint, context, device), {}
        quantize_blocks(blocks, text[:windows], widths, recipe, work)
        if method == "efficientqat" and recipe.training.end_to_end_steps:
            # First the windows that the blocks have not been fitted to.
            scales = train_scales(blocks, work, torch.cat([text[windows:], text[:windows]]), recipe.training)
        base = str(Path(model).expanduser().resolve() if Path(model).expanduser().exists() else model)
        settings = gptq_settings(pairs, {"base_model": base, "method": method, "seed": seed})
        work.finish(
            lambda x: write_checkpoint(x, checkpoint, widths, lambda n: work.weight(n, scales.get(n)), settings)
        )
    counts = {name: shapes[name][0] * shapes[name][1] for name in widths}
    return Quantization(
        folder=folder,
        method=method,
        layers=dict(Counter(filter(None, pairs.values()))),
        average_bits=sum(widths[name].bits * count for name, count in counts.items()) / sum(counts.values()),
        bytes=sum(path.stat().st_size for path in folder.glob("*.safetensors")),
        seconds=time.monotonic() - started,
    )
