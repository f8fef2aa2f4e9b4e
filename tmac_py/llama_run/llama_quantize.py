"""llama.cpp's own quantizations of a float model, made by its converter and tools, and kept in the cache."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_contents
from tmac_py.base.errors import ToolError
from tmac_py.base.progress import working
from tmac_py.base.text import printable
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.formats.split import files_beside
from tmac_py.llama_build.programs import host_program
from tmac_py.llama_build.source import COMMIT, llama_source

_NAME = "model.gguf"
_MASKS = (".attn.bias", ".attn.masked_bias")


def _made(inputs: object, doing: str, fix: str, command: Callable[[], Sequence[object]], text: str = "") -> Path:
    """The command runs in a new entry of the cache, reads `text` as text.txt, and writes `_NAME`."""

    def make(folder: Path) -> None:
        folder.chmod(0o700)  # the model or the text may be private, and llama.cpp's tools do not ask
        arguments = list(map(str, command()))
        (folder / "text.txt").write_text(text, encoding="utf-8")
        with working(doing):
            result = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, cwd=folder)
        (folder / "text.txt").unlink()
        if result.returncode or not (folder / _NAME).is_file():
            said = printable(" ".join(result.stderr.decode(errors="replace").split())[-400:])
            raise ToolError(f"{doing} failed: {said}", fix)

    return cache.entry(f"models/stock-{digest(COMMIT, inputs, text)}", make, doing) / _NAME


def _key_of(path: Path) -> str:
    """An entry of the cache is named after all that it was made from, which spares reading it."""
    is_entry = path.name == _NAME and path.parent.parent == cache.root() / "models"
    return path.parent.name if is_entry else digest_contents(files_beside(path))


def _without_masks(checkpoint: Checkpoint, scratch: Path) -> Path:
    """Its folder, or a copy in `scratch`. GPT-2 was saved with its attention masks, at which the converter stops."""
    store, folder = checkpoint.store, checkpoint.folder.resolve()
    if len(kept := [name for name in store.index if not name.endswith(_MASKS)]) == len(store.index):
        return folder
    (copy := scratch / folder.name).mkdir()
    for path in folder.iterdir():
        if path.suffix in (".json", ".txt", ".model", ".jinja") and not path.name.endswith(".index.json"):
            (copy / path.name).symlink_to(path)
    save_file({name: np.ascontiguousarray(store.read(name)) for name in kept}, copy / "model.safetensors")
    return copy


def float16_file(checkpoint: Checkpoint) -> Path:
    with tempfile.TemporaryDirectory(prefix="tmac-") as scratch:

        def command() -> list[object]:
            script, folder = llama_source() / "convert_hf_to_gguf.py", _without_masks(checkpoint, Path(scratch))
            return [sys.executable, "-B", script, folder, "--outfile", _NAME, "--outtype", "f16"]

        fix = "Use a model that llama.cpp's own converter takes"
        return _made(checkpoint.content_digest(), "Converting to float16", fix, command)


def importance_matrix(floats: Path, text: str, windows: int, context: int) -> Path:
    """From the text's first windows."""

    def command() -> list[object]:
        sizes = ["-c", context, "--chunks", windows, "--no-ppl", "--output-frequency", windows + 1]
        return [host_program("llama-imatrix"), "-m", floats.absolute(), "-f", "text.txt", "-o", _NAME, *sizes]

    inputs, fix = (_key_of(floats), windows, context), "Give a calibration text of at least two windows"
    return _made(inputs, "Measuring the importance matrix", fix, command, text)


def quantized_file(floats: Path, importance: Path, kind: str) -> Path:
    """With llama-quantize's own mixture of types for `kind`."""

    def command() -> list[object]:
        return [host_program("llama-quantize"), "--imatrix", importance.absolute(), floats.absolute(), _NAME, kind]

    fix = "Give types that llama-quantize lists, such as Q4_K_M"
    return _made((_key_of(importance), kind), f"Quantizing to {kind}", fix, command)
