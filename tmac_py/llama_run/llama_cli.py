"""Runs one prompt through a llama-cli of any age, with the flags that it has."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from tmac_py.devices.base import Command, Device
from tmac_py.devices.process import Outcome
from tmac_py.llama_run.request import Generation, Request, run_request

# Today's llama-cli is a chat client that reads commands such as /exit in the user's turn. So the prompt travels as
# the system message, a template passes it on untouched, and the user's turn only marks where the answer begins.
_PASS_THROUGH = "{{ messages[0].content }}"
_MARK = "tmac-answer"
_ANSWER_START, _ANSWER_END = f"\n> {_MARK}\n", "\n[ Prompt: "
_END_OF_TEXT = " [end of text]"
_CHAT_TIMINGS = re.compile(r"\[ Prompt: *([\d.]+) t/s \| Generation: *([\d.]+) t/s \]")
_CLASSIC_TIMING = r"{} time =.*?([\d.]+) tokens per second"


@dataclass(frozen=True, slots=True)
class LlamaCli:
    """A llama-cli on a device."""

    path: str
    environment: Mapping[str, str]
    flags: frozenset[str]

    @classmethod
    def probe(
        cls, device: Device, path: str, environment: Mapping[str, str], timeout: float
    ) -> "tuple[LlamaCli, Outcome]":
        outcome = device.run(Command([path, "--help"], min(timeout, 120), environment))
        return cls(
            path, environment, frozenset(re.findall(r"(?<![\w-])--?[a-z][\w-]*", outcome.text + outcome.log))
        ), outcome

    def has_started(self, probe: Outcome) -> bool:
        """Some versions end their help with status 1."""
        return probe.status == 0 or (probe.status == 1 and "--temp" in self.flags)

    @property
    def is_chat_client(self) -> bool:
        return "--show-timings" in self.flags


def _arguments(cli: LlamaCli, request: Request, model: str, prompt: str) -> list[str]:
    arguments = [cli.path, "-m", model, "-n", str(request.tokens), "-c", str(request.context)]
    arguments += ["--temp", str(request.temperature)]
    if request.placement.threads:
        arguments += ["-t", str(request.placement.threads)]
    if request.seed is not None:
        arguments += ["--seed", str(request.seed)]
    if request.adapters:
        arguments += ["--lora", ",".join(request.adapters)]
    optional = [["--no-escape"], ["--simple-io"], ["--repeat-penalty", "1"], ["--offline"], ["--fit", "off"]]
    if cli.is_chat_client:
        arguments += ["-sysf", prompt, "-p", _MARK, "--jinja", "--chat-template", _PASS_THROUGH, "--single-turn"]
        optional += [["--skip-chat-parsing"], ["--reasoning-format", "none"], ["--cache-ram", "0"]]
    else:
        arguments += ["-f", prompt]
        optional += [["-no-cnv"], ["--no-display-prompt"]]
    return [
        *arguments,
        *(word for words in optional if words[0] in cli.flags for word in words),
        *request.extra_arguments,
    ]


def _parse(cli: LlamaCli, request: Request, outcome: Outcome) -> tuple[str | None, float | None, float | None]:
    if outcome.status != 0:
        return None, None, None
    if cli.is_chat_client:
        answer, _, closing = outcome.text.partition(_ANSWER_START)[2].rpartition(_ANSWER_END)
        timings = _CHAT_TIMINGS.search(_ANSWER_END + closing)
        # It exits with 0 after an error too, and then reports no speed.
        if not timings or (answer.lstrip().startswith("Error: ") and not float(timings[1])):
            return None, None, None
        return answer.rstrip("\n"), float(timings[1]), float(timings[2])
    text = outcome.text if "--no-display-prompt" in cli.flags else outcome.text.partition(request.prompt.strip())[2]
    found = [re.search(_CLASSIC_TIMING.format(name), outcome.log) for name in ("prompt eval", r": +eval")]
    prompt_rate, generation_rate = (float(match[1]) if match else None for match in found)
    return text.rstrip("\n").removesuffix(_END_OF_TEXT), prompt_rate, generation_rate


def run_cli(device: Device, cli: LlamaCli, model: str, request: Request) -> Generation:
    """`model` is the path of the request's model on the device."""
    prompt = request.prompt.encode() + b"\n"  # llama.cpp drops one closing newline
    command, outcome = run_request(device, request, prompt, partial(_arguments, cli, request, model), cli.environment)
    has_ended = None if cli.is_chat_client else outcome.text.rstrip("\n").endswith(_END_OF_TEXT)
    return Generation(command, outcome, *_parse(cli, request, outcome), has_ended)
