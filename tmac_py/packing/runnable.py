"""The GGUF that runs for a model: the user's own file, or one that is packed into the cache."""

import warnings
from collections.abc import Callable, Collection
from pathlib import Path

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code, digest_file
from tmac_py.base.permissions import keep_as_private
from tmac_py.base.progress import note
from tmac_py.convert.from_gguf import convert_gguf, needs_conversion
from tmac_py.convert.layers import int_n_layers
from tmac_py.convert.options import PackOptions
from tmac_py.diagnosis.model import check_weights
from tmac_py.formats.container import Container
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import ModelFile, model_in, open_gguf
from tmac_py.llama_build.source import converter_digest
from tmac_py.model.argument import CheckpointFiles, GgufFile, Model
from tmac_py.packing.pack import check_already_packed, pack_checkpoint
from tmac_py.witness.perplexity import check_rounding

_PACKING_CODE = ("tmac_py.witness.from_conversion", "tmac_py.convert.converter_process")
"""The conversion and its witness. packing/pack.py is left out, as it imports the kernels, which change no byte."""
_PACKING_LIBRARIES = ("gguf", "numba", "numpy", "sentencepiece", "tokenizers", "transformers")


def _cached(key: str, make: Callable[[Path], None], doing: str, sources: Collection[Path]) -> Path:
    """`make` writes the file that it is given."""
    path = cache.entry(f"models/{key}", lambda entry: make(entry / "model.gguf"), doing, sources) / "model.gguf"
    keep_as_private(path, sources)  # they may have been made private since
    return path


def _packed_into_cache(model: CheckpointFiles, kcfg: Kcfg | None, options: PackOptions, checkout: Path | None) -> Path:
    checkpoint = model.checkpoint
    code = digest_code(*_PACKING_CODE, libraries=_PACKING_LIBRARIES), converter_digest(checkout)

    def make(path: Path) -> None:
        if kcfg and not options.is_stock:
            kcfg.check_fits(layer.spec for layer in int_n_layers(checkpoint, options).values())
        note(f"Packing {model.name} into the cache")
        pack_checkpoint(checkpoint, path, model.name, options, None, checkout, may_be_ruined=True)

    key = digest(checkpoint.content_digest(), model.name, options, code)
    return _cached(key, make, f"Packing {model.name}", checkpoint.weight_files)


def _converted_into_cache(container: Container, options: PackOptions) -> Path:
    def make(output: Path) -> None:
        if not options.no_check:  # zeros would not show once they are rounded
            check_weights(ModelFile(container, {}))
        convert_gguf(container, output, options)

    code = digest_code(convert_gguf.__module__, libraries=("gguf", "numba", "numpy"))
    key = digest(list(map(digest_file, container.files)), options, code)
    return _cached(key, make, f"Converting {container.path.name}", container.files)


def loadable_model(model: Model, kcfg: Kcfg | None, options: PackOptions, checkout: Path | None = None) -> ModelFile:
    """A GGUF that tmac's llama.cpp loads, however poor: for measuring. The kernels read any tiling, so a kcfg is only
    checked, and never causes another packing."""
    if isinstance(model, CheckpointFiles):
        return open_gguf(_packed_into_cache(model, kcfg, options, checkout), kcfg)
    if needs_conversion(model.container, options):
        return open_gguf(_converted_into_cache(model.container, options))
    check_already_packed(file := model_in(model.container, kcfg), options)
    return file


def check_answers(file: ModelFile, model: Model, options: PackOptions, checkout: Path | None) -> list[str]:
    """Refuses a loadable model that would give wrong answers, and returns the remarks on one that would not."""
    remarks = check_weights(file, model.argument)
    if options.bits and isinstance(model, GgufFile) and file.path not in model.files:
        check_rounding(file, model.argument, checkout)
    return remarks


def runnable_model(model: Model, kcfg: Kcfg | None, options: PackOptions, checkout: Path | None = None) -> ModelFile:
    """A loadable model that gives sound answers."""
    file = loadable_model(model, kcfg, options, checkout)
    for remark in () if options.no_check else check_answers(file, model, options, checkout):
        warnings.warn(f"{remark}.", stacklevel=2)
    return file
