"""From a MODEL argument to a GGUF, packed into the cache if need be, or only to its shapes."""

from dataclasses import dataclass
from pathlib import Path

from tmac_py.base import cache
from tmac_py.base.digests import digest, digest_code
from tmac_py.base.errors import InputError
from tmac_py.base.progress import note
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import ModelFile, open_gguf, open_model
from tmac_py.llama.source import converter_digest
from tmac_py.model.argument import CheckpointFiles, GgufFile, identify
from tmac_py.model.presets import Preset
from tmac_py.packing.layers import int_n_layers
from tmac_py.packing.options import PackOptions
from tmac_py.packing.pack import add_metadata, tiled
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.layout import Layout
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
        add_metadata(_checked(open_model(found.path, kcfg), options), output)
        return
    pack_checkpoint(Checkpoint(found.path), output, found.name, options, kcfg, checkout)


def _packed_into_cache(found: CheckpointFiles, kcfg: Kcfg | None, options: PackOptions, checkout: Path | None) -> Path:
    checkpoint = Checkpoint(found.path)
    code = digest_code(*_PACKING_CODE, libraries=_PACKING_LIBRARIES), converter_digest(checkout)

    def make(entry: Path) -> None:
        if kcfg:
            kcfg.check_fits(layer.spec for layer in int_n_layers(checkpoint, options).values())
        note(f"Packing {found.name} into the cache")
        pack_checkpoint(checkpoint, entry / "model.gguf", found.name, options, None, checkout)

    key = digest(checkpoint.content_digest(), found.name, options, code)
    return cache.entry(f"models/{key}", make, f"Packing {found.name}") / "model.gguf"


def runnable_model(model: str, kcfg: Kcfg | None, options: PackOptions, checkout: Path | None = None) -> ModelFile:
    """A GGUF with matrices for the kernels. They read any tiling, so a kcfg is only checked, and never causes another
    packing."""
    if isinstance(found := identify(model), GgufFile):
        return _checked(open_gguf(found.path, kcfg), options)
    return open_model(_packed_into_cache(found, kcfg, options, checkout), kcfg)


def model_shapes(found: GgufFile | CheckpointFiles | Preset, kcfg: Kcfg | None, options: PackOptions) -> Shapes:
    """Without packing anything."""
    if isinstance(found, GgufFile):
        model = _checked(open_gguf(found.path, kcfg), options)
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
    return Shapes(specs, list(tiled((x for x in specs if not isinstance(x, StockSpec)), kcfg).values()))
