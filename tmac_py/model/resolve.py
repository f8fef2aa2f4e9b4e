"""From a MODEL argument to a GGUF, packed into the cache if need be, or only to its shapes."""

from dataclasses import dataclass
from pathlib import Path

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code, digest_file
from tmac_py.base.errors import InputError
from tmac_py.base.files import check_apart
from tmac_py.base.progress import note
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import ModelFile, open_gguf, open_model
from tmac_py.formats.split import files_beside, read_whole
from tmac_py.llama.source import converter_digest
from tmac_py.model.argument import CheckpointFiles, GgufFile, files_of, identify
from tmac_py.model.presets import Preset
from tmac_py.packing.from_gguf import convert_gguf, needs_conversion
from tmac_py.packing.layers import int_n_layers
from tmac_py.packing.options import PackOptions
from tmac_py.packing.pack import add_metadata, tiled
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.layout import Layout, smallest_bm
from tmac_py.values.specs import WeightSpec
from tmac_py.values.stock import STOCK_SOURCES, StockSpec
from tmac_py.witness.packing import pack_checkpoint

_PACKING_CODE = ("tmac_py.packing.pack", "tmac_py.packing.converter_process", "tmac_py.witness.making")
_PACKING_LIBRARIES = ("gguf", "numba", "numpy", "sentencepiece", "tokenizers", "transformers")


@dataclass(frozen=True, slots=True)
class Shapes:
    specs: list[WeightSpec]
    """One for each matrix that the kernels multiply by. A preset has one for each shape."""
    tilings: list[Layout]
    """The distinct ones of its INT_N tensors."""


def _checked(model: ModelFile, options: PackOptions) -> ModelFile:
    specs = [layout.spec for layout in model.layouts.values()] or model.specs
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


def pack_model(model: str, output: Path, kcfg: Kcfg | None, options: PackOptions, checkout: Path | None) -> None:
    if isinstance(found := identify(model), GgufFile):
        if needs_conversion(container := read_whole(found.path), options):
            check_apart([output], files_of(found))
            convert_gguf(container, output, options)
        else:
            add_metadata(_checked(open_model(found.path, kcfg), options), output)
        return
    pack_checkpoint(Checkpoint(found.path), output, found.name, options, kcfg, checkout)


def _packed_into_cache(found: CheckpointFiles, kcfg: Kcfg | None, options: PackOptions, checkout: Path | None) -> Path:
    checkpoint = Checkpoint(found.path)
    code = digest_code(*_PACKING_CODE, libraries=_PACKING_LIBRARIES), converter_digest(checkout)

    def make(entry: Path) -> None:
        if kcfg and not options.is_stock:
            kcfg.check_fits(layer.spec for layer in int_n_layers(checkpoint, options).values())
        note(f"Packing {found.name} into the cache")
        pack_checkpoint(checkpoint, entry / "model.gguf", found.name, options, None, checkout)

    key = digest(checkpoint.content_digest(), found.name, options, code)
    return cache.entry(f"models/{key}", make, f"Packing {found.name}") / "model.gguf"


def _runnable_gguf(path: Path, kcfg: Kcfg | None, options: PackOptions) -> ModelFile:
    if not needs_conversion(container := read_whole(path), options):
        return _checked(open_gguf(path, kcfg), options)
    code = digest_code(convert_gguf.__module__, libraries=("gguf", "numba", "numpy"))
    key, doing = digest(list(map(digest_file, files_beside(path))), options, code), f"Converting {path.name}"
    entry = cache.entry(f"models/{key}", lambda x: convert_gguf(container, x / "model.gguf", options), doing)
    return open_gguf(entry / "model.gguf")


def runnable_model(model: str, kcfg: Kcfg | None, options: PackOptions, checkout: Path | None = None) -> ModelFile:
    """A GGUF that tmac's llama.cpp loads. The kernels read any tiling, so a kcfg is only checked, and never causes
    another packing."""
    if isinstance(found := identify(model), GgufFile):
        return _runnable_gguf(found.path, kcfg, options)
    return open_gguf(_packed_into_cache(found, kcfg, options, checkout), kcfg)


def model_shapes(found: GgufFile | CheckpointFiles | Preset, kcfg: Kcfg | None, options: PackOptions) -> Shapes:
    """Without packing a checkpoint, unless it is to become stock types."""
    if isinstance(found, Preset) and options.is_stock:
        raise InputError("A preset has no weights to round", "Choose its type with --type, as in --type q4_k")
    if isinstance(found, CheckpointFiles) and options.is_stock:
        return Shapes(open_gguf(_packed_into_cache(found, None, options, None)).products, [])
    if isinstance(found, GgufFile):
        model = _runnable_gguf(found.path, kcfg, options)
        if not model.specs:
            raise InputError(
                f"No matrix of {model.path} has a type that the kernels read",
                f"Use a file of {', '.join(sorted(STOCK_SOURCES))}, or a float one with --bits",
            )
        return Shapes(model.products, list(dict.fromkeys(model.layouts.values())))
    if isinstance(found, Preset):
        specs = found.specs(options.bits, options.group_size)
    else:
        specs = [layer.spec for layer in int_n_layers(Checkpoint(found.path), options).values()]
        specs = [spec for spec in specs if spec.rows * spec.bits % smallest_bm(spec.bits) == 0]
    return Shapes(specs, list(tiled((x for x in specs if not isinstance(x, StockSpec)), kcfg).values()))
