"""Measures the files of a comparison, all on the kernels that `tmac run` would use."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from tmac_py.base.errors import Fault, InputError
from tmac_py.base.number_checks import check_count
from tmac_py.base.tabular import Record
from tmac_py.base.text import printable
from tmac_py.bench.settings import BenchSettings
from tmac_py.bench.whole_model import USUAL_ROUNDS, push_model, token_rates
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.codegen.kernel_set import KernelSet, kernels_for
from tmac_py.compiler.host import host_isa
from tmac_py.devices.memory import memory_warning
from tmac_py.evaluation.shared_reference import score_against, windows_held
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import RUNTIME_BYTES, ModelFile
from tmac_py.llama_run.flags import Flags
from tmac_py.llama_run.kcfg_fallback import without_unknown_schedules
from tmac_py.llama_run.kernel_choice import preferred_matrices
from tmac_py.llama_run.memory_footprint import Footprint, cache_mib, weight_bytes
from tmac_py.nn.predictions import float_predictions, tuned_predictions
from tmac_py.quantizers.recipe import MAX_CONTEXT, MAX_WINDOWS
from tmac_py.values.kernel import KernelFormat
from tmac_py.workflows import candidates
from tmac_py.workflows.candidates import Reference
from tmac_py.workflows.comparison_result import Comparison

_PROMPT_TOKENS = 256
_MAX_CTX_SIZE = 1 << 20


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    text: Path
    windows: int = 32
    context: int = 512
    """The tokens in a window of the text."""
    ctx_size: int | None = None
    """The tokens of the KV cache, as in `tmac run`."""
    device: str = "host"
    threads: int | None = None
    rounds: int | None = None
    """With 0, nothing is timed."""
    kcfg: Path | None = None
    table_bits: int | None = None

    def __post_init__(self) -> None:
        check_count("windows", self.windows, 1, MAX_WINDOWS)
        check_count("context", self.context, 2, MAX_CONTEXT)
        for name, least, most in (("ctx_size", 0, _MAX_CTX_SIZE), ("threads", 1, 256), ("rounds", 0, 1000)):
            if (value := getattr(self, name)) is not None:
                check_count(name, value, least, most)
        if self.rounds == 0 and self.device != "host":
            raise InputError("Only the timing runs on the device, and 0 rounds leave it out", "Give only one of them")
        if not self.text.exists() or self.text.is_dir():  # it is read much later, and may be a pipe
            raise InputError(f"The text {self.text} is missing, or is a folder", "Give a text file to predict")

    def chosen_kcfg(self) -> Kcfg | None:
        return (kcfg := Kcfg.chosen(self.kcfg)) and without_unknown_schedules(kcfg)


def _footprint(file: ModelFile, ctx_size: int, conditions: BenchSettings, kernels: KernelSet) -> Footprint:
    weights = weight_bytes(file, conditions.device.description, conditions.tuning)
    return Footprint(weights / 2**20, cache_mib(file, ctx_size, conditions.tuning, kernels))


def _can_time(label: str, file: ModelFile, memory: Footprint, conditions: BenchSettings) -> bool:
    try:
        warning = memory_warning(conditions.device, int(memory.total_mib * 2**20) + RUNTIME_BYTES)
    except Fault as fault:
        if fault.kind != "low-memory":
            raise
        warnings.warn(f"{printable(label)} is not timed. {fault.cause}.", stacklevel=1)
        return False
    if warning:
        warnings.warn(f"{printable(label)}: {warning}.", stacklevel=1)
    push_model(conditions.device, file)  # a full disk shows now, and not after the scoring
    return True


def _qualities(
    files: Mapping[str, ModelFile], reference: Reference, windows: Tensor, conditions: BenchSettings, kernels: KernelSet
) -> tuple[float, dict[str, Record]]:
    predictions = partial(tuned_predictions, tuning=conditions.tuning, kernels=kernels)
    model, at_once = reference.model, windows_held(windows.shape[1], candidates.token_count(reference.model))
    expected = float_predictions(model, windows) if isinstance(model, Checkpoint) else predictions(model, windows)
    scored = {label: partial(predictions, file) for label, file in files.items() if not reference.is_file(file)}
    perplexity, found = score_against(expected, scored, windows, at_once)
    own = {"kl_divergence": None, "top1_agreement": None, "perplexity": perplexity}
    return perplexity, {label: asdict(found[label]) if label in found else own for label in files}


def _quality_notes(reference: Reference, perplexity: float, windows: Tensor, conditions: BenchSettings) -> list[str]:
    notes = [f"The reference is {reference.name}{reference.why}. Its perplexity is {perplexity:.2f}."]
    if not candidates.is_float(reference.model):
        notes.append("It is quantized itself, so KL leaves out its own loss. Give the float model as --base.")
    where = f"this machine's {host_isa().name} kernels"
    where += f", and not on {conditions.device.name}" * (conditions.device.name != "host")
    count, length = windows.shape
    return [*notes, f"Quality is from {count} window{'s' * (count > 1)} of {length} tokens, on {where}."]


def _speed_note(conditions: BenchSettings, prompt: int) -> str:
    described, threads, rounds = (
        conditions.device.description,
        len(conditions.cpus),
        conditions.round_count(USUAL_ROUNDS),
    )
    where = f"{described.model}, {described.isa.name} kernels"
    if conditions.is_emulated:
        return f"Emulated {where}: no measure of speed."
    how = f"the median of {rounds} round{'s' * (rounds > 1)} on {threads} thread{'s' * (threads > 1)}"
    return f"Speed is {how} of {where}, with a prompt of {prompt} tokens."


@torch.no_grad()
def measure(
    files: Mapping[str, ModelFile],
    makers: Mapping[str, str],
    reference: Reference,
    windows: Tensor,
    settings: Settings,
    conditions: BenchSettings,
) -> Comparison:
    # One set for all the files, so that each program is linked once.
    in_llama_cpp = [x for x in (*files.values(), reference.model) if isinstance(x, ModelFile)]
    kernels = kernels_for(host_isa(), (KernelFormat.of(x) for y in in_llama_cpp for x in y.specs), conditions.tuning)
    ctx_size = Flags(context=settings.ctx_size).context_for(first := in_llama_cpp[0])
    memory = {label: _footprint(file, ctx_size, conditions, kernels) for label, file in files.items()}
    for label, file in files.items():
        if not preferred_matrices(file, conditions.device.description, conditions.tuning):
            warnings.warn(f"{printable(label)} decodes on ggml's kernels. `tmac inspect` says why.", stacklevel=1)
    timed = [x for x in files if settings.rounds != 0 and _can_time(x, files[x], memory[x], conditions)]
    perplexity, qualities = _qualities(files, reference, windows, conditions, kernels)
    prompt = min(_PROMPT_TOKENS, first.setting("context_length", _PROMPT_TOKENS))
    found = token_rates(conditions, [files[label] for label in timed], [1, prompt]) if timed else []
    rates = dict(zip(timed, found, strict=True))
    rows = [
        {
            "label": label,
            "made_by": makers.get(label) or candidates.maker_of(file),
            "runtime": "tmac" if file.layouts else "llama.cpp",
            "size_mib": candidates.size_mib(file),
            "memory_mib": memory[label].total_mib,
            **asdict(memory[label]),
            **qualities[label],
            "prompt_tokens_per_second": rates.get(label, {}).get(prompt),
            "tokens_per_second": rates.get(label, {}).get(1),
            "file": file.path,
        }
        for label, file in files.items()
    ]
    notes = _quality_notes(reference, perplexity, windows, conditions)
    notes.append(f"Memory is computed, not measured: the weights as they are held, and a cache of {ctx_size} tokens.")
    notes.append(_speed_note(conditions, prompt) if timed else "Nothing was timed.")
    return Comparison(
        rows=rows,
        float_perplexity=perplexity,
        threads=len(conditions.cpus),
        reference=reference.name,
        emulated=conditions.is_emulated,
        notes=notes,
        conditions={
            "device": conditions.device.name,
            "isa": conditions.device.description.isa.name,
            "rounds": conditions.round_count(USUAL_ROUNDS) if timed else 0,
            "prompt_tokens": prompt,
            "quality_device": "host",
            "quality_isa": host_isa().name,
            "windows": len(windows),
            "context": settings.context,
            "ctx_size": ctx_size,
        },
    )
