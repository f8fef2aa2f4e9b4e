"""What `run`, `chat`, `serve` and `deploy` all do first: find the device, the model and its tuning."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tmac_py.codegen.kernel_set import KernelSet, kernels_for
from tmac_py.convert.options import PackOptions
from tmac_py.devices.base import Device
from tmac_py.devices.environment import warn_of_unused_variables
from tmac_py.devices.memory import memory_warning
from tmac_py.devices.select import open_device
from tmac_py.diagnosis.model import judge_weights
from tmac_py.formats.container import is_gguf
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.kcfg_tuning import tuning_of
from tmac_py.formats.model_file import RUNTIME_BYTES, ModelFile, open_gguf
from tmac_py.formats.split import files_beside
from tmac_py.llama_build.programs import build_program
from tmac_py.llama_run.core_placement import preferred
from tmac_py.llama_run.flags import Flags, Word
from tmac_py.llama_run.kcfg_fallback import fitting_tilings, without_unknown_schedules
from tmac_py.llama_run.kernel_choice import preferred_matrices
from tmac_py.llama_run.server_access import KEY_FILE_VARIABLE
from tmac_py.model import ollama
from tmac_py.model.argument import GgufFile, Model
from tmac_py.packing.adapter import as_gguf, check_applies
from tmac_py.packing.rounding import with_usual_rounding
from tmac_py.packing.runnable import runnable_model
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.tuning import Tuning


@dataclass(frozen=True, slots=True, kw_only=True)
class Choices:
    model: Model
    device: str
    flags: Flags
    packing: PackOptions
    kcfg: Path | None
    table_bits: int | None
    llama_src: Path | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    device: Device
    model: ModelFile
    tuning: Tuning
    tilings: Kcfg | None
    kernels: KernelSet
    checkout: Path | None
    uses_kernels: bool

    def check_memory(self, context: int) -> None:
        if warning := memory_warning(self.device, self.model.memory_bytes(context) + RUNTIME_BYTES):
            warnings.warn(f"{warning}.", stacklevel=2)

    def program(self, name: str) -> Path:
        return build_program(name, self.kernels, self.checkout)

    def pushed(self, words: Sequence[Word]) -> list[str]:
        return [self.device.push(files_beside(word))[0] if isinstance(word, Path) else word for word in words]


def own_flags(
    model: Model, adapters: Sequence[Path], system_prompt: str | None, raw: bool, checkout: Path | None
) -> dict[str, Any]:
    """The adapters as GGUFs, and the system prompt. A model of Ollama's may bring both."""
    adapters = [as_gguf(path, model, checkout) for path in adapters]
    if isinstance(model, GgufFile) and (stored := model.in_ollama):
        adapters = stored.adapters + adapters
        if system_prompt is None and not raw:
            system_prompt = ollama.usable_system_prompt(stored)
    return {"adapters": adapters, "system_prompt": system_prompt}


def set_up(choices: Choices, serves: bool = False) -> Setup:
    warn_of_unused_variables([KEY_FILE_VARIABLE] * serves)
    device, kcfg = open_device(choices.device), Kcfg.chosen(choices.kcfg)
    kcfg = kcfg and without_unknown_schedules(kcfg)
    tuning = tuning_of(kcfg, choices.table_bits)
    preferred(device.description.cpu, tuning)  # a malformed choice of cores shows now, and not after the packing
    packing = with_usual_rounding(choices.model, kcfg, choices.packing)
    model = runnable_model(choices.model, kcfg if choices.model.needs_tilings else None, packing, choices.llama_src)
    drafts = [open_gguf(word) for word in choices.flags.passed_words if isinstance(word, Path) and is_gguf(word)]
    for adapter in (adapters := list(map(open_gguf, choices.flags.adapters))):
        check_applies(adapter, model)
    for file in () if packing.no_check else (*drafts, *adapters):
        judge_weights(file)
    formats = [KernelFormat.of(spec) for file in (model, *drafts) for spec in file.specs]
    if not (uses_kernels := bool(preferred_matrices(model, device.description, tuning))):
        warnings.warn(
            "Every matrix of this model decodes on ggml's kernels, at llama.cpp's own speed. `tmac inspect` says why.",
            stacklevel=2,
        )
    return Setup(
        device=device,
        model=model,
        tuning=tuning,
        tilings=fitting_tilings(kcfg, model),
        kernels=kernels_for(device.description.isa, formats, tuning),
        checkout=choices.llama_src,
        uses_kernels=uses_kernels,
    )
