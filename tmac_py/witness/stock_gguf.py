"""A stock GGUF has no checkpoint. Its witness is ggml's own reading of each weight, multiplied in float32 here."""

import statistics
from dataclasses import replace
from pathlib import Path

from tmac_py.base.errors import Fault
from tmac_py.devices.base import Device
from tmac_py.formats.model_file import ModelFile
from tmac_py.llama_run.run_record import confirm_kernels
from tmac_py.values.tuning import ALL_ON_GGML
from tmac_py.witness.record import Prediction
from tmac_py.witness.replay import NO_QUESTIONS, passage_tokens, replay, replay_on_host
from tmac_py.witness.verdict import divergences

KL_BOUND = 1e-3
"""Looser than against a checkpoint, as nothing says how chaotic the model is."""
_PASSAGE_TOKENS, _TOKENS_PREDICTED = 40, 32


def check_stock_file(device: Device, model: ModelFile, checkout: Path | None) -> str:
    """Every matrix that the kernels can read runs on them, with 16-bit tables. Returns the evidence in words."""
    questions = replace(NO_QUESTIONS, passage=passage_tokens(model, _PASSAGE_TOKENS, checkout, ALL_ON_GGML))
    positions = range(1, len(questions.passage), 2)
    open_questions = [Prediction(position, [-_TOKENS_PREDICTED], []) for position in positions]
    expected = replay_on_host(model, replace(questions, predictions=open_questions), checkout, ALL_ON_GGML)
    predictions = list(map(Prediction, positions, expected.likeliest, expected.log_probabilities))

    answers = replay(device, model, replace(questions, predictions=predictions), checkout)
    answers.run.checked_text("llama.cpp")
    confirm_kernels(answers.run.outcome, model)
    # Even the slightest rounding may send a token to other experts.
    average = statistics.median if model.setting("expert_count") else statistics.mean
    if not (kl := average(divergences(predictions, answers))) <= KL_BOUND:
        raise Fault(
            "wrong-logits",
            f"The logits on tmac's kernels are not those of ggml's reading of the file (KL {kl:.2g}, over the bound of "
            f"{KL_BOUND:.0e})",
            "Report it; until then, put `kernels = ggml` in a kcfg's [tmac] section",
        )
    return f"logits agree with ggml's own reading of the weights (KL {kl:.0e}, bound {KL_BOUND:.0e}), on {device.name}"
