"""Runs one prompt through a llama-cli of any age, with the flags that it has."""

import codecs
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tmac_py.devices.base import Command, Device
from tmac_py.devices.process import Outcome
from tmac_py.diagnosis.logs import diagnose
from tmac_py.intn.kcfg import Kcfg
from tmac_py.intn.model_file import ModelFile
from tmac_py.llama.placement import Placement

# Today's llama-cli is a chat client that reads commands such as /exit in the user's turn. So the prompt travels as
# the system message, a template passes it on untouched, and the user's turn only marks where the answer begins.
_PASS_THROUGH = "{{ messages[0].content }}"
_MARK = "tmac-answer"
_ANSWER_START, _ANSWER_END = f"\n> {_MARK}\n", "\n[ Prompt: "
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


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    model: ModelFile
    prompt: str
    """Exactly what the model reads."""
    tokens: int
    kcfg: Kcfg | None
    placement: Placement
    timeout: float
    temperature: float = 0
    extra_arguments: Sequence[str] = field(default_factory=tuple)

    @property
    def context(self) -> int:
        """Only what this prompt needs: a model's whole context can take gigabytes."""
        needed = -(-(len(self.prompt.encode()) + self.tokens + 8) // 256) * 256
        return min(needed, self.model.setting("context_length", needed))

    @property
    def memory_bytes(self) -> int:
        """The weights as the runtime holds them, and the float16 KV cache."""
        model, heads = self.model, max(1, self.model.setting("attention.head_count"))
        head_size = model.setting("attention.key_length", model.setting("embedding_length") // heads)
        per_token = 2 * 2 * model.setting("block_count") * model.setting("attention.head_count_kv", heads) * head_size
        return model.streamed_bytes() + per_token * self.context


@dataclass(frozen=True, slots=True)
class Generation:
    command: str
    outcome: Outcome
    text: str | None
    """None if the run failed."""
    prompt_rate: float | None
    generation_rate: float | None
    """In tokens per second."""

    def checked_text(self) -> str:
        if self.text is None:
            raise diagnose(self.outcome, "llama-cli")
        return self.text


class _AnswerStream:
    """Passes on the answer as it arrives, without the chat client's banner and closing lines."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._on_text, self._output, self.sent = on_text, "", 0

    def feed(self, data: bytes) -> None:
        self._output += self._decoder.decode(data)
        answer = self._output.partition(_ANSWER_START)[2].partition(_ANSWER_END)[0]
        held = max(size for size in range(len(_ANSWER_END)) if answer.endswith(_ANSWER_END[:size]))
        safe = answer[: len(answer) - held].rstrip("\n")
        if len(safe) > self.sent:
            self._on_text(safe[self.sent :])
            self.sent = len(safe)


def _arguments(cli: LlamaCli, request: Request, model: str, prompt: str) -> list[str]:
    arguments = [cli.path, "-m", model, "-n", str(request.tokens), "-c", str(request.context)]
    arguments += ["--temp", str(request.temperature)]
    if request.placement.threads:
        arguments += ["-t", str(request.placement.threads)]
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
    return text.rstrip("\n").removesuffix(" [end of text]"), prompt_rate, generation_rate


def generate(
    device: Device, cli: LlamaCli, model: str, request: Request, on_text: Callable[[str], None] | None = None
) -> Generation:
    """`model` is the path of the request's model on the device."""
    files = {"prompt.txt": request.prompt.encode() + b"\n"}  # llama.cpp drops one closing newline
    if request.kcfg:
        files["kcfg.ini"] = request.kcfg.text().encode()
    stream = _AnswerStream(on_text) if on_text else None
    with device.holding(files) as paths:
        environment = {**cli.environment, **({"TMAC_KCFG_FILE": paths["kcfg.ini"]} if request.kcfg else {})}
        arguments = _arguments(cli, request, model, paths["prompt.txt"])
        command = Command(arguments, request.timeout, environment, request.placement.cpus)
        outcome = device.run(command, stream.feed if stream else None)
    text, prompt_rate, generation_rate = _parse(cli, request, outcome)
    if stream and on_text and text:
        on_text(text[stream.sent :])
    shown = shlex.join([*(f"{name}={value}" for name, value in environment.items()), *arguments])
    return Generation(shown, outcome, text, prompt_rate, generation_rate)
