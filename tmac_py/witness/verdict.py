"""Judges llama.cpp's answers by the witness."""

import math
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from tmac_py.base.errors import Fault, InputError
from tmac_py.formats.model_file import ModelFile
from tmac_py.llama_run.prompt import render_prompt, without_bos
from tmac_py.llama_run.run_record import confirm_kernels
from tmac_py.witness.probes import CHAT
from tmac_py.witness.record import Prediction, Probe, Witness
from tmac_py.witness.replay import Answers
from tmac_py.witness.weight_diff import explain_difference

KL_BOUND = 1e-4
_MEAN_BOUND_WITH_EXPERTS = 1e-2  # one token that a near-tie sends to another expert must not fail a model
_TIMES_THE_NOISE = 30
_REPACK = "Pack the checkpoint again with `tmac pack`"
_SHOWN_TOKENS = 4


@dataclass(frozen=True, slots=True)
class Verdict:
    kl: float
    words: str
    warnings: list[str]


def _spelt(model: ModelFile, tokens: list[int]) -> str:
    texts = model.container.get("tokenizer.ggml.tokens", [])
    return repr([texts[x].decode(errors="replace") if 0 <= x < len(texts) else x for x in tokens])


def _where_they_part(model: ModelFile, probe: Probe, found: list[int]) -> str:
    at = next(index for index, (a, b) in enumerate(zip_longest(probe.tokens, found)) if a != b)
    theirs, ours = (tokens[at : at + _SHOWN_TOKENS] for tokens in (probe.tokens, found))
    return (
        f"in {probe.name}, from token {at + 1}, transformers has {theirs} and llama.cpp {ours}, which the file spells "
        f"{_spelt(model, theirs)} and {_spelt(model, ours)}"
    )


def _judge_tokens(model: ModelFile, witness: Witness, answers: Answers) -> dict[str, str]:
    """Returns the differences that are no fault, by probe."""
    differing = [(x, found) for x, found in zip(witness.probes, answers.tokens, strict=False) if found != x.tokens]
    for probe, found in differing:
        if probe.must_agree:
            cause = f"The file's tokenizer is not the checkpoint's: {_where_they_part(model, probe, found)}"
            raise Fault("wrong-tokens", cause, _REPACK)
    if answers.end_tokens is not None and (missing := sorted(set(witness.end_tokens) - answers.end_tokens)):
        cause = f"llama.cpp does not stop at {_spelt(model, missing)}, which ends a turn in the checkpoint"
        raise Fault("end-of-turn", cause, _REPACK)
    return {probe.name: _where_they_part(model, probe, found) for probe, found in differing}


def _judge_template(model: ModelFile, witness: Witness) -> None:
    template = model.container.get("tokenizer.chat_template", "")
    if witness.chat is None or "strftime_now" in template:  # today's date is in it
        return
    try:
        found = render_prompt(model.container, witness.question)
    except InputError as error:
        found = error.cause
    if found != (expected := without_bos(model.container, witness.chat)):
        cause = f"The file's chat template gives {found[-300:]!r}, and the checkpoint's {expected[-300:]!r}"
        raise Fault("chat-template", cause, _REPACK)


def _kl(prediction: Prediction, found: list[float]) -> float:
    """Over the likeliest tokens, with all the others as one. The form that sums to no less than 0 term by term."""
    p, q = (np.append(x := np.exp(logs), max(1 - x.sum(), 0) + 1e-5) for logs in (prediction.log_probabilities, found))
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.sum(p * np.log((p + 1e-30) / (q + 1e-30)) - p + q), nan=math.inf))


def divergences(predictions: list[Prediction], answers: Answers) -> list[float]:
    return [_kl(*pair) for pair in zip(predictions, answers.log_probabilities, strict=True)]


def _measures(witness: Witness, answers: Answers) -> list[tuple[str, float, float]]:
    """Each one's name, value and bound."""
    found = divergences(witness.predictions, answers)
    least = KL_BOUND if witness.median_noise is None else _MEAN_BOUND_WITH_EXPERTS
    measures = [("KL", float(np.mean(found)), max(least, _TIMES_THE_NOISE * witness.noise))]
    if witness.median_noise is not None:
        measures.append(("median KL", float(np.median(found)), max(KL_BOUND, _TIMES_THE_NOISE * witness.median_noise)))
    return measures


def _judge_logits(model: ModelFile, witness: Witness, measures: list[tuple[str, float, float]]) -> None:
    over = [f"{name} {kl:.2g}, over the bound of {bound:.0e}" for name, kl, bound in measures if not kl <= bound]
    if not over:
        return
    cause = f"The logits are not the checkpoint's ({over[0]})"
    if difference := explain_difference(model, witness):
        raise Fault(difference.kind, f"{cause}: {difference.words}", _REPACK)
    raise Fault(
        "wrong-logits",
        f"{cause}. The quantized matrices look right, which leaves a setting, a norm, a float layer, the order of rows "
        "and this device's arithmetic",
        f"Validate it on another device; if it fails there too, {_REPACK.lower()}",
    )


def judge(model: ModelFile, witness: Witness, answers: Answers) -> Verdict:
    differences = _judge_tokens(model, witness, answers)
    answers.run.checked_text("llama.cpp")
    confirm_kernels(answers.run.outcome, model)
    _judge_template(model, witness)
    _judge_logits(model, witness, measures := _measures(witness, answers))
    kl, warnings = measures[0][1], []
    if CHAT in differences:
        warnings.append(f"llama.cpp's tokenizer cannot do quite as transformers' does: {differences[CHAT]}")
    if witness.loss > 0.8 * math.log(len(model.container.get("tokenizer.ggml.tokens"))):
        perplexity = math.exp(min(witness.loss, 99))
        warnings.append(
            f"The checkpoint itself is no better than chance at English (perplexity {perplexity:.3g} in "
            "transformers). It is badly quantized, or its config does not describe its weights"
        )
    tokens = f"tokens (but for {', '.join(differences)})" if differences else "tokens"
    logits = f"logits ({'; '.join(f'{name} {value:.0e}, bound {bound:.0e}' for name, value, bound in measures)})"
    return Verdict(
        kl, f"{tokens}, {len(witness.end_tokens)} end of turn and {logits} agree with transformers", warnings
    )
