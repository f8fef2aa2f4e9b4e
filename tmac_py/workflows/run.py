"""`tmac run`: packs, builds and generates."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tmac_py.codegen.kernel_set import kernels_for, tuned_kernels
from tmac_py.devices.select import open_device
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.kcfg_tuning import tuning_of
from tmac_py.llama.build import build_program
from tmac_py.llama.evidence import confirm_kernels, own_lines
from tmac_py.llama.generate import PROGRAM, generate
from tmac_py.llama.placement import place
from tmac_py.llama.prompt import check_prompt, render_prompt
from tmac_py.llama.request import Request
from tmac_py.model.resolve import runnable_model
from tmac_py.packing.options import PackOptions
from tmac_py.values.kernel import KernelFormat

_NO_LIMIT = 7 * 86400


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    """Its fields, but for the last, are the keys of `tmac run --json`."""

    text: str
    int_n_tensors: int
    kernel_tensors: int
    """Those that ran on the kernels, of any source."""
    isa: str
    emulated: bool
    prompt_tokens_per_second: float | None
    tokens_per_second: float | None
    runtime_lines: list[str]


def run_prompt(
    model: str,
    prompt: str,
    on_text: Callable[[str], None],
    *,
    tokens: int,
    raw: bool,
    temperature: float,
    packing: PackOptions,
    device: str,
    kcfg: Path | None,
    table_bits: int | None,
    threads: int | None,
    llama_src: Path | None,
) -> Answer:
    check_prompt(prompt)
    target, tilings = open_device(device), Kcfg.chosen(kcfg)
    described, tuning = target.description, tuning_of(tilings, table_bits)
    tuned_kernels(described.isa, tuning)  # a wrong kcfg shows now, and not after the packing
    file = runnable_model(model, tilings, packing, llama_src)
    request = Request(
        model=file,
        prompt=prompt if raw else render_prompt(file.container, prompt),
        tokens=tokens,
        tuning=tuning,
        tilings=tilings,
        placement=place(described, tuning, threads),
        timeout=_NO_LIMIT,
        temperature=temperature,
    )
    kernels = kernels_for(described.isa, map(KernelFormat.of, file.specs), tuning)
    program, model_path = target.push([build_program(PROGRAM, kernels, llama_src), file.path])
    result = generate(target, program, model_path, request, on_text)
    return Answer(
        text=result.checked_text("llama.cpp"),
        int_n_tensors=len(file.layouts),
        kernel_tensors=confirm_kernels(result.outcome.log, file).tensors,
        isa=described.isa.name,
        emulated=described.is_emulated,
        prompt_tokens_per_second=result.prompt_rate,
        tokens_per_second=result.generation_rate,
        runtime_lines=own_lines(result.outcome.log),
    )
