"""`tmac run`: packs, builds and generates."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tmac_py.base.errors import InputError
from tmac_py.diagnosis.logs import diagnose
from tmac_py.formats.gguf_kind import check_generates
from tmac_py.llama_run.core_placement import Placement
from tmac_py.llama_run.generate import PROGRAM, generate
from tmac_py.llama_run.llama_cli import LlamaCli, run_cli
from tmac_py.llama_run.prompt import check_prompt, render_prompt
from tmac_py.llama_run.request import Generation, Request
from tmac_py.llama_run.run_record import confirm_kernels, own_lines
from tmac_py.workflows.setup import Choices, Setup, set_up

_NO_LIMIT = 7 * 86400
_LONGEST_ANSWER = 2048  # tokens. The cache for them is set aside at the start, and a small model can loop for ever
_CONTINUATION = 128  # plain text has no end of turn to wait for


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    """Its fields, but for the last, are the keys of `tmac run --json`."""

    text: str
    finish_reason: str
    """As in the OpenAI API: "stop" if the model ended its turn, and "length" if it was cut off."""
    int_n_tensors: int
    kernel_tensors: int
    """Those that ran on the kernels, of any source."""
    isa: str
    emulated: bool
    prompt_tokens_per_second: float | None
    tokens_per_second: float | None
    runtime_lines: list[str]


def _complete(setup: Setup, request: Request, on_text: Callable[[str], None]) -> Generation:
    """With flags that only llama.cpp's own program knows."""
    program, model = setup.pushed([setup.program("llama-completion"), setup.model.path])
    cli, probe = LlamaCli.probe(setup.device, program, {}, request.timeout)
    if not cli.has_started(probe):
        raise diagnose(probe, "llama.cpp")
    result = run_cli(setup.device, cli, model, request)
    on_text(text := result.checked_text("llama.cpp").strip())
    return replace(result, text=text)


def run_prompt(
    choices: Choices, prompt: str, on_text: Callable[[str], None], *, tokens: int | None, raw: bool
) -> Answer:
    check_prompt(prompt)
    flags = choices.flags
    if raw and flags.system_prompt:
        raise InputError("A system prompt goes into the chat template, which --raw leaves out", "Give only one of them")
    setup = set_up(choices)
    file, described = setup.model, setup.device.description
    check_generates(file.container)
    is_a_turn = not raw and "tokenizer.chat_template" in file.container.metadata
    request = Request(
        model=file,
        prompt=prompt if raw else render_prompt(file.container, prompt, flags.system_prompt),
        tokens=tokens or (_LONGEST_ANSWER if is_a_turn else _CONTINUATION),
        tuning=setup.tuning,
        tilings=setup.tilings,
        placement=Placement(threads=flags.threads),
        timeout=_NO_LIMIT,
        temperature=flags.temperature or 0,
        seed=flags.seed,
        speculates=flags.speculates,
        stated_context=None if flags.context is None else flags.context_for(file),
    )
    setup.check_memory(request.context)
    request = replace(request, adapters=setup.pushed(flags.adapters), extra_arguments=setup.pushed(flags.passed_words))
    if flags.passed_on:
        result = _complete(setup, request, on_text)
    else:
        program, model = setup.pushed([setup.program(PROGRAM), file.path])
        result = generate(setup.device, program, model, request, on_text)
    return Answer(
        text=result.checked_text("llama.cpp"),
        finish_reason="stop" if result.has_ended else "length",
        int_n_tensors=len(file.layouts),
        kernel_tensors=confirm_kernels(result.outcome, file, setup.uses_kernels).tensors,
        isa=described.isa.name,
        emulated=described.is_emulated,
        prompt_tokens_per_second=result.prompt_rate,
        tokens_per_second=result.generation_rate,
        runtime_lines=own_lines(result.outcome.log),
    )
