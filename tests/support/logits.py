"""llama.cpp's predictions, through llama-perplexity, and files changed to be wrong."""

import tempfile
from pathlib import Path

import numpy as np
from gguf import GGUFValue, GGUFValueType

from tests.support.programs import llama_programs
from tmac_py.devices.base import Command
from tmac_py.formats.container import write_container
from tmac_py.formats.model_file import describing, open_gguf


def predictions(device, model, text, window=128, windows=2, isa=None, environment=None, flags=(), program=None):
    """Tokens [window, position], log-probabilities of each window's second half [window, position, token], the log."""
    program = program or llama_programs(isa or device.description.isa) / "llama-perplexity"
    with tempfile.TemporaryDirectory() as scratch:
        source, saved = Path(scratch, "text"), Path(scratch, "saved")
        source.write_text(text)
        arguments = [program, "-m", model, "-f", source, "-c", window, "-b", window, "--chunks", windows, "--no-warmup"]
        arguments += ["--override-kv", "tokenizer.ggml.add_bos_token=bool:true", "--kl-divergence-base", saved, *flags]
        outcome = device.run(Command(list(map(str, arguments)), 3000, environment or {}))
        assert outcome.status == 0, outcome.log
        data = saved.read_bytes()
    _, vocabulary, count = np.frombuffer(data, "<i4", 3, 8)
    assert count == windows
    tokens = np.frombuffer(data, "<i4", windows * window, 20).reshape(windows, window).copy()
    tokens[:, 0] = 1  # BOS in every model here; llama-perplexity puts it in after saving the tokens
    rows = np.frombuffer(data, "<u2", offset=20 + tokens.nbytes).reshape(windows, window // 2 - 1, -1)
    scale, least = np.split(rows[..., :4].copy().view("<f4"), 2, axis=-1)
    levels = rows[..., 4 : 4 + vocabulary]
    return tokens, np.where(levels > 0, levels * scale + least, least), outcome.log


def mean_kl(expected, found):
    """The file floors log-probabilities 16 under the best, so what lies at the floor is left out."""
    above_floor = expected > expected.max(axis=-1, keepdims=True) - 15.9
    return float((np.exp(expected) * (expected - found) * above_floor).sum(axis=-1).mean())


def rewritten(path, output, *, layouts=None, metadata=None):
    """The same tensors, with `layouts` applied to each recorded layout, or `metadata` to all the metadata."""
    model = open_gguf(path)
    fields = model.container.metadata
    if layouts:
        fields = describing(fields, {name: layouts(layout) for name, layout in model.layouts.items()})
    tensors = [model.unchanged(info) for info in model.container.tensors]
    write_container(output, metadata(dict(fields)) if metadata else fields, tensors, "Rewriting")
    return output


def without_witness(fields):
    return {key: value for key, value in fields.items() if key != "tmac.witness"}


def as_t_mac_wrote_it(path, output):
    return rewritten(
        path, output, metadata=lambda fields: {k: v for k, v in fields.items() if not k.startswith("tmac.")}
    )


def with_chat_template(path, output):
    text = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
    template = {"tokenizer.chat_template": GGUFValue(text, GGUFValueType.STRING)}
    return rewritten(path, output, metadata=lambda fields: fields | template)
