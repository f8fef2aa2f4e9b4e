"""Stock GGUFs, from llama.cpp's own quantizer and splitter."""

import subprocess

import numpy as np

from tests.support.logits import mean_kl, predictions
from tests.support.models import ENGLISH
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.devices.local import Host
from tmac_py.formats.dequantized import write_dequantized
from tmac_py.llama_build.programs import host_program
from tmac_py.llama_run.llama_quantize import float16_file
from tmac_py.model.argument import identify


def _tool(name, *arguments):
    result = subprocess.run(
        [host_program(name), *map(str, arguments)], capture_output=True, text=True, errors="replace"
    )
    assert result.returncode == 0, result.stderr[-2000:]


def as_float16(model):
    write_dequantized(model, path := model.path.with_suffix(".F16.gguf"))
    return path


def real_float16(hub_model, folder):
    """From llama.cpp's own converter. It is made once, and linked into the folder."""
    (path := folder / "model.gguf").symlink_to(float16_file(Checkpoint(identify(hub_model).path)))
    return path


def quantized(path, kind, *flags):
    """With no flags, every matrix has the type."""
    output = path.with_suffix(f".{kind}.gguf")
    if kind.endswith("FP4"):  # which names no file of its own
        flags, kind = (
            ("--tensor-type", f"weight={kind}", "--output-tensor-type", kind, "--token-embedding-type", kind),
            "Q8_0",
        )
    _tool("llama-quantize", *(flags or ["--pure"]), path, output, kind, 1)
    return output


def split(path, folder, tensors):
    folder.mkdir()
    _tool("llama-gguf-split", "--split-max-tensors", tensors, path, folder / "model")
    return sorted(folder.iterdir())


def all_on_tmac(folder):
    """The environment in which the kernels take every type that they read, whoever is faster on this CPU."""
    (folder / "all.ini").write_text("[tmac]\nkernels = tmac\n")
    return {"TMAC_KCFG_FILE": str(folder / "all.ini")}


def short_predictions(path, device=None, **options):
    return predictions(device or Host(), path, ENGLISH[:2000], window=64, windows=1, **options)[1:]


def on_ggml(path):
    expected, log = short_predictions(path, flags=["--no-repack"])
    assert "lookup-table" not in log
    assert mean_kl(expected, np.roll(expected, 1, axis=1)) > 0.1  # sharp enough for agreement to mean something
    return expected


def assert_agrees(expected, found, has_experts=False):
    """Any rounding, ggml's own too, sends a few tokens of a random model to other experts. There the median position
    counts, and the tests also check with exact arithmetic."""
    by_position = [mean_kl(*pair) for pair in zip(expected[0], found[0], strict=True)]
    assert not np.array_equal(expected, found)
    assert abs((np.median if has_experts else np.mean)(by_position)) <= 0.01
