"""From a MODEL argument to a GGUF, packed into the cache if need be, or only to its shapes."""

import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code, digest_file
from tmac_py.base.errors import InputError
from tmac_py.base.files import check_apart
from tmac_py.base.permissions import keep_as_private
from tmac_py.base.progress import note
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.convert.from_checkpoint import add_metadata, tiled
from tmac_py.convert.from_gguf import convert_gguf, needs_conversion
from tmac_py.convert.layers import int_n_layers
from tmac_py.convert.options import PackOptions
from tmac_py.diagnosis.model import check_weights, judge_weights
from tmac_py.formats.gguf_kind import read_model
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import ModelFile, open_gguf, open_model
from tmac_py.llama_build.source import converter_digest
from tmac_py.model.argument import CheckpointFiles, GgufFile, files_of, identify
from tmac_py.model.presets import Preset
from tmac_py.packing.checkpoint import pack_checkpoint
from tmac_py.values.block_types import GGML_TYPES, StockSpec
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.layout import LayerShape, Layout, smallest_bm
from tmac_py.values.specs import WeightSpec
from tmac_py.witness.perplexity import check_rounding, check_tiling

_PACKING_CODE = ("tmac_py.convert.from_checkpoint", "tmac_py.convert.converter_process", "tmac_py.witness.recording")
_PACKING_LIBRARIES = ("gguf", "numba", "numpy", "sentencepiece", "tokenizers", "transformers")


@dataclass(frozen=True, slots=True)
class Shapes:
    layers: list[LayerShape]
    """One for each matrix that the kernels multiply by. A preset has one for each shape."""
    tilings: list[Layout]
    """The distinct ones of its INT_N tensors."""

    @property
    def specs(self) -> list[WeightSpec]:
        return [layer.spec for layer in self.layers]

    @property
    def low_bit_layers(self) -> list[LayerShape]:
        """Those to compare with another type: of an INT_N model, not its wide output layer."""
        return [layer for layer in self.layers if not isinstance(layer.spec, StockSpec)] or self.layers


def _checked(model: ModelFile, options: PackOptions) -> ModelFile:
    specs = [layout.spec for layout in model.layouts.values()] or model.specs
    specs = [spec for spec in specs if spec.bits <= 4] or specs  # an output layer is wider than was asked for
    differs = any(options.bits not in (None, x.bits) or options.group_size not in (None, x.group_size) for x in specs)
    is_asked = options.rounding or options.output_type or options.embedding_type
    if differs or is_asked or (not specs and (options.bits or options.group_size)):
        raise InputError(
            f"{model.path} is already packed" + (f" ({specs[0]})" if specs else ""),
            "Leave out the options for packing, or give its checkpoint or a float16 GGUF",
        )
    for spec in model.specs:
        KernelFormat.of(spec)
    return model


def _accept_rounding(name: object, checkout: Path | None, path: Path) -> None:
    check_rounding(open_gguf(path), name, checkout)


def pack_model(model: str, output: Path, kcfg: Kcfg | None, options: PackOptions, checkout: Path | None) -> None:
    if isinstance(found := identify(model), CheckpointFiles):
        pack_checkpoint(Checkpoint(found.path), output, found.name, options, kcfg, checkout)
    elif needs_conversion(container := read_model(found.path), options):
        check_apart([output], files_of(found))
        if not options.no_check:
            judge_weights(ModelFile(container, {}))
        accept = partial(_accept_rounding, found.path, checkout) if options.bits and not options.no_check else None
        convert_gguf(container, output, options, accept)
    else:
        packed = _checked(open_model(found.path, kcfg), options)
        if not options.no_check:
            judge_weights(packed)
            check_tiling(packed)
        add_metadata(packed, output)


def _cached(key: str, make: Callable[[Path], None], doing: str, sources: Collection[Path]) -> Path:
    """`make` writes the file that it is given."""
    path = cache.entry(f"models/{key}", lambda entry: make(entry / "model.gguf"), doing, sources) / "model.gguf"
    keep_as_private(path, sources)  # they may have been made private since
    return path


def _packed_into_cache(found: CheckpointFiles, kcfg: Kcfg | None, options: PackOptions, checkout: Path | None) -> Path:
    checkpoint = Checkpoint(found.path)
    code = digest_code(*_PACKING_CODE, libraries=_PACKING_LIBRARIES), converter_digest(checkout)

    def make(path: Path) -> None:
        if kcfg and not options.is_stock:
            kcfg.check_fits(layer.spec for layer in int_n_layers(checkpoint, options).values())
        note(f"Packing {found.name} into the cache")
        pack_checkpoint(checkpoint, path, found.name, options, None, checkout, may_be_ruined=True)

    key = digest(checkpoint.content_digest(), found.name, options, code)
    return _cached(key, make, f"Packing {found.name}", checkpoint.weight_files)


def _runnable_gguf(path: Path, kcfg: Kcfg | None, options: PackOptions) -> ModelFile:
    if not needs_conversion(container := read_model(path), options):
        return _checked(open_gguf(path, kcfg), options)

    def make(output: Path) -> None:
        if not options.no_check:  # zeros would not show once they are rounded
            check_weights(ModelFile(container, {}))
        convert_gguf(container, output, options)

    code = digest_code(convert_gguf.__module__, libraries=("gguf", "numba", "numpy"))
    key = digest(list(map(digest_file, container.files)), options, code)
    return open_gguf(_cached(key, make, f"Converting {path.name}", container.files))


def loadable_model(model: str, kcfg: Kcfg | None, options: PackOptions, checkout: Path | None = None) -> ModelFile:
    """A GGUF that tmac's llama.cpp loads, however poor: for measuring. The kernels read any tiling, so a kcfg is only
    checked, and never causes another packing."""
    if isinstance(found := identify(model), GgufFile):
        return _runnable_gguf(found.path, kcfg, options)
    return open_gguf(_packed_into_cache(found, kcfg, options, checkout), kcfg)


def check_answers(file: ModelFile, model: str, options: PackOptions, checkout: Path | None) -> list[str]:
    """Refuses a loadable model that would give wrong answers, and returns the remarks on one that would not."""
    remarks = check_weights(file, model)
    if options.bits and isinstance(found := identify(model), GgufFile) and file.path not in files_of(found):
        check_rounding(file, model, checkout)
    return remarks


def runnable_model(model: str, kcfg: Kcfg | None, options: PackOptions, checkout: Path | None = None) -> ModelFile:
    """A loadable model that gives sound answers."""
    file = loadable_model(model, kcfg, options, checkout)
    for remark in () if options.no_check else check_answers(file, model, options, checkout):
        warnings.warn(f"{remark}.", stacklevel=2)
    return file


def _shapes_of(model: ModelFile) -> Shapes:
    return Shapes(model.products, list(dict.fromkeys(model.layouts.values())))


def model_shapes(found: GgufFile | CheckpointFiles | Preset, kcfg: Kcfg | None, options: PackOptions) -> Shapes:
    """Without packing a checkpoint, unless it is to become stock types."""
    if isinstance(found, Preset) and options.is_stock:
        raise InputError("A preset has no weights to round", "Choose its type with --type, as in --type q4_k")
    if isinstance(found, CheckpointFiles) and options.is_stock:
        return _shapes_of(open_gguf(_packed_into_cache(found, None, options, None)))
    if isinstance(found, GgufFile):
        model = _runnable_gguf(found.path, kcfg, options)
        if not model.specs:
            raise InputError(
                f"No matrix of {model.path} has a type that the kernels read",
                f"Use a file of {', '.join(sorted(GGML_TYPES))}, or a float one with --bits",
            )
        return _shapes_of(model)
    if isinstance(found, Preset):
        layers = [LayerShape(spec, spec.cols) for spec in found.specs(options.bits, options.group_size)]
    else:
        layers = [LayerShape(x.spec, x.info.cols) for x in int_n_layers(Checkpoint(found.path), options).values()]
        layers = [x for x in layers if x.spec.rows * x.spec.bits % smallest_bm(x.spec.bits) == 0]
    int_n = (x.spec for x in layers if not isinstance(x.spec, StockSpec))
    return Shapes(layers, list(tiled(int_n, kcfg).values()))
