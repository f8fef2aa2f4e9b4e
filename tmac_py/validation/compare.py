"""Judges a device's text by the reference: the same weights, dequantized, on llama.cpp's stock kernels, here."""

import statistics
from dataclasses import dataclass
from pathlib import Path

from gguf import GGMLQuantizationType

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code, digest_file
from tmac_py.base.errors import Fault, ToolError
from tmac_py.devices.base import Command
from tmac_py.devices.local import Host
from tmac_py.diagnosis.logs import diagnose
from tmac_py.formats.dequantized import write_dequantized
from tmac_py.formats.model_file import ModelFile
from tmac_py.llama_build.programs import host_program

NEAR_TIE = 1.0
"""In logits. The int8 tables move a sensitive 2-bit model's logits by a few tenths."""
MEAN_GAP = 0.05
"""Allowed for each token on top of one near-tie: many near-ties lost in a row are no accident."""
_GIBBERISH_GAP = 5.0  # a typical token is then 150 times less likely than the best
_FLOAT16_LIMIT = 2 << 30  # weights; above this the reference is Q8_0, at half the size
_SECONDS = 3 * 3600


@dataclass(frozen=True, slots=True)
class Step:
    gap: float
    written: str
    best: str


def reference_model(model: ModelFile) -> Path:
    if not model.layouts:
        return model.path
    weights = sum(layout.spec.rows * layout.spec.cols for layout in model.layouts.values())
    kind = GGMLQuantizationType.F16 if weights <= _FLOAT16_LIMIT else GGMLQuantizationType.Q8_0
    key = digest(
        digest_file(model.path), model.layouts, kind, digest_code(write_dequantized.__module__, libraries=("gguf",))
    )
    entry = cache.entry(
        f"references/{key}", lambda x: write_dequantized(model, x / "model.gguf", kind), "", model.files
    )
    return entry / "model.gguf"


def _score(model: ModelFile, prompt: str, text: str, tokens: int, checkout: Path | None) -> tuple[list[Step], int]:
    """The steps, and how many bytes of the text they leave unexplained."""
    host, program = Host(), host_program("tmac-score", checkout)
    with host.holding({"prompt": prompt.encode(), "text": text.strip(" \t\r\n").encode()}) as paths:
        arguments = [
            str(program),
            str(reference_model(model)),
            paths["prompt"],
            paths["text"],
            str(tokens),
            str(NEAR_TIE),
        ]
        outcome = host.run(Command(arguments, _SECONDS))
    if outcome.status != 0:
        fault = diagnose(outcome, "The reference, on this machine,")
        raise ToolError(fault.cause, fault.fix)
    *lines, (_, unread) = (line.split() for line in outcome.text.splitlines())
    pieces = [[bytes.fromhex(word[1:]).decode(errors="replace") for word in line[2:]] for line in lines]
    return [Step(float(line[1]), *pair) for line, pair in zip(lines, pieces, strict=True)], int(unread)


def judge(steps: list[Step], unread: int, text: str) -> str:
    """Returns the evidence in words."""
    gaps = [step.gap for step in steps]
    if steps and not unread and all(gap <= NEAR_TIE for gap in gaps) and sum(gaps) <= NEAR_TIE + MEAN_GAP * len(gaps):
        ties = sum(gap > 0 for gap in gaps)
        return f"{len(steps)} tokens agree with the reference" + f", {ties} as near-ties (gap {max(gaps):.2f})" * bool(
            ties
        )
    written = [step.written for step in steps]
    is_stuck = len(written) >= 8 and len(set(written)) <= 2
    if not steps or is_stuck or statistics.median(gaps) > _GIBBERISH_GAP:
        raise Fault(
            "gibberish",
            f"llama-cli exited with 0 but wrote gibberish, which the reference finds very unlikely: {text[:60]!r}",
            "Its kernels read the weights in another layout than the file's. Pack the model with that build's kcfg "
            "(`tmac pack --kcfg`), or use tmac's own build",
        )
    index = next((i for i, gap in enumerate(gaps) if gap > NEAR_TIE), gaps.index(max(gaps)))
    step = steps[index]
    where = f"token {index + 1} is {step.written!r}, {step.gap:.1f} logits under the reference's {step.best!r}"
    raise Fault(
        "wrong-text",
        f"The text is plausible but wrong: {where if step.gap else 'it goes on after the reference ends'}",
        "Check that this llama-cli runs this model greedily with exact kernels (no fast aggregation), and compare "
        "with tmac's own build",
    )


def compare(model: ModelFile, prompt: str, text: str, tokens: int, checkout: Path | None) -> str:
    return judge(*_score(model, prompt, text, tokens, checkout), text)
