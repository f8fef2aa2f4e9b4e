"""Runs a GGUF that has no checkpoint on a little English, on this machine, to see that it is a language model."""

import statistics
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from tmac_py.base.digests import digest_code, remembered
from tmac_py.diagnosis.perplexity import LEAST_VOCABULARY, check_fluent
from tmac_py.formats.gguf_kind import generates_text
from tmac_py.formats.model_file import ModelFile
from tmac_py.witness.record import Prediction
from tmac_py.witness.replay import NO_QUESTIONS, passage_tokens, replay_on_host

_PASSAGE_TOKENS = 64


def _can_be_probed(model: ModelFile) -> bool:
    return len(model.container.get("tokenizer.ggml.tokens", [])) >= LEAST_VOCABULARY and generates_text(model.container)


def _loss(model: ModelFile, checkout: Path | None) -> float:
    passage = passage_tokens(model, _PASSAGE_TOKENS, checkout)
    wanted = [Prediction(at, [following], []) for at, (_, following) in enumerate(pairwise(passage))]
    answers = replay_on_host(model, replace(NO_QUESTIONS, passage=passage, predictions=wanted), checkout)
    return -statistics.mean(found for (found,) in answers.log_probabilities)


def check_rounding(model: ModelFile, name: object, checkout: Path | None) -> None:
    """Of a float GGUF. Only under 4 bits can rounding ruin a model."""
    if _can_be_probed(model) and any(spec.bits < 4 for spec in model.specs):
        loss = remembered(model.files, digest_code(__name__), lambda: str(_loss(model, checkout)), f"Trying {name}")
        check_fluent(model, name, float(loss))


def check_tiling(model: ModelFile) -> None:
    """tmac's programs probe a file of T-MAC's as they load it. This is for the commands that run none."""
    if model.unrecorded_tilings and _can_be_probed(model):
        replay_on_host(model, NO_QUESTIONS, None)
