"""Replays a witness's texts and tokens in llama.cpp on a device, through the program tmac-witness."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tmac_py.base.progress import working
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.devices.base import Device
from tmac_py.devices.local import Host
from tmac_py.formats.model_file import ModelFile
from tmac_py.llama_build.programs import build_program
from tmac_py.llama_run.core_placement import Placement
from tmac_py.llama_run.prompt import without_bos
from tmac_py.llama_run.request import Generation, Request, run_request
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.tuning import UNTUNED, Tuning
from tmac_py.witness.probes import CHAT, PASSAGE
from tmac_py.witness.record import Probe, Witness

PROGRAM = "tmac-witness"
# 16-bit tables are all but exact, so the bound can be tight enough to show one wrong layer.
_EXACT = UNTUNED.with_table_bits(16)
_DECODED_SINGLY = 8  # the passage's last tokens, so that the decode kernels run too
_SECONDS = 3 * 3600
NO_QUESTIONS = Witness(
    probes=[], question="", chat=None, end_tokens=[], passage=[0], predictions=[], loss=0, noise=0, fingerprints={}
)


@dataclass(frozen=True, slots=True)
class Answers:
    """A run that failed has only the first of them."""

    run: Generation

    def _lines(self, word: str) -> list[list[str]]:
        whole_lines = self.run.outcome.text.split("\n")[:-1]
        return [words[1:] for words in map(str.split, whole_lines) if words[:1] == [word]]

    @property
    def tokens(self) -> list[list[int]]:
        """For each probe."""
        return [list(map(int, line)) for line in self._lines("tokens")]

    @property
    def end_tokens(self) -> set[int] | None:
        return next((set(map(int, line)) for line in self._lines("ends")), None)

    @property
    def likeliest(self) -> list[list[int]]:
        """For each prediction that named no tokens of its own."""
        return [list(map(int, line)) for line in self._lines("likeliest")]

    @property
    def log_probabilities(self) -> list[list[float]]:
        """For each prediction."""
        return [list(map(float, line)) for line in self._lines("predicts")]


def _questions(model: ModelFile, witness: Witness) -> bytes:
    texts = [without_bos(model.container, x.text) if x.name == CHAT else x.text for x in witness.probes]
    asked = {prediction.position: prediction.tokens for prediction in witness.predictions}
    lists: list[Sequence[int]] = [[len(texts), _DECODED_SINGLY], *(text.encode() for text in texts), witness.passage]
    lists += [asked.get(position, []) for position in range(len(witness.passage))]
    return "".join(" ".join(map(str, [len(numbers), *numbers])) + "\n" for numbers in lists).encode()


def replay(
    device: Device, model: ModelFile, witness: Witness, checkout: Path | None, tuning: Tuning = _EXACT
) -> Answers:
    kernels = kernels_for(device.description.isa, map(KernelFormat.of, model.specs), _EXACT)
    program, model_path, *_ = device.push([build_program(PROGRAM, kernels, checkout), *model.files])
    tilings = model.unrecorded_tilings
    request = Request(
        model=model, prompt="", tokens=0, tuning=tuning, tilings=tilings, placement=Placement(), timeout=_SECONDS
    )
    arguments = [program, model_path]
    with working(f"Checking the logits on {device.name}"):
        command, outcome = run_request(device, request, _questions(model, witness), lambda x: [*arguments, x], {})
    return Answers(Generation(command, outcome, outcome.text if outcome.status == 0 else None, None, None))


def replay_on_host(model: ModelFile, questions: Witness, checkout: Path | None, tuning: Tuning = _EXACT) -> Answers:
    answers = replay(Host(), model, questions, checkout, tuning)
    answers.run.checked_text("llama.cpp" if tuning is _EXACT else "The reference, on this machine,")
    return answers


def passage_tokens(model: ModelFile, count: int, checkout: Path | None, tuning: Tuning = _EXACT) -> list[int]:
    """The start of the English passage, by the file's own tokenizer."""
    questions = replace(NO_QUESTIONS, probes=[Probe("", PASSAGE, [], False)])
    (tokens,) = replay_on_host(model, questions, checkout, tuning).tokens
    return tokens[: min(count, model.setting("context_length"))]
