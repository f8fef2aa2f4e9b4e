"""One prompt for a model on a device, and what came of it."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tmac_py.devices.base import Command, Device
from tmac_py.devices.kcfg_transfer import holding_tuning
from tmac_py.devices.process import Listener, Outcome
from tmac_py.diagnosis.logs import diagnose
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import ModelFile
from tmac_py.llama_run.core_placement import Placement
from tmac_py.llama_run.run_record import ASK_FOR_RECORD
from tmac_py.values.tuning import Tuning


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    model: ModelFile
    prompt: str
    """Exactly what the model reads."""
    tokens: int
    tuning: Tuning
    tilings: Kcfg | None
    """For a file, or a program, that does not know them itself."""
    placement: Placement
    timeout: float
    temperature: float = 0
    seed: int | None = None
    speculates: bool = True
    stated_context: int | None = None
    adapters: Sequence[str] = ()
    """The paths of LoRA files on the device."""
    extra_arguments: Sequence[str] = field(default_factory=tuple)

    @property
    def context(self) -> int:
        """Only what this prompt can need: a model's whole context can take gigabytes."""
        if self.stated_context:
            return self.stated_context
        most_tokens = len(self.prompt.encode()) + 2 * self.prompt.count(" ")  # SentencePiece's space has three bytes
        needed = -(-(most_tokens + self.tokens + 8) // 256) * 256
        return min(needed, self.model.setting("context_length", needed))


@dataclass(frozen=True, slots=True)
class Generation:
    command: str
    outcome: Outcome
    text: str | None
    """None if the run failed."""
    prompt_rate: float | None
    generation_rate: float | None
    """In tokens per second."""
    has_ended: bool | None = None
    """Whether the model ended its turn before the limit. None if the program does not say."""

    def checked_text(self, program: str) -> str:
        if self.text is None:
            raise diagnose(self.outcome, program)
        return self.text


def run_request(
    device: Device,
    request: Request,
    prompt_file: bytes,
    arguments_for: Callable[[str], list[str]],
    environment: Mapping[str, str],
    on_stdout: Listener | None = None,
) -> tuple[str, Outcome]:
    """`arguments_for` takes the prompt file's path on the device. Returns the command for a user to run again."""
    with (
        device.holding({"prompt.txt": prompt_file}) as paths,
        holding_tuning(device, request.tuning, request.tilings) as tuned,
    ):
        arguments, environment = arguments_for(paths["prompt.txt"]), {**environment, **tuned}
        command = Command(arguments, request.timeout, environment | ASK_FOR_RECORD, request.placement.cpus)
        outcome = device.run(command, on_stdout)
    return shlex.join([*(f"{name}={value}" for name, value in environment.items()), *arguments]), outcome
