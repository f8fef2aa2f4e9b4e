"""Turns a MODEL argument into an INT_N file, packing it into the cache if need be."""

from pathlib import Path

from tmac_py import cache
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.weight_files import is_weight_file
from tmac_py.codegen.schedule import KernelFormat
from tmac_py.errors import InputError
from tmac_py.intn.kcfg import Kcfg
from tmac_py.intn.layout import Layout
from tmac_py.intn.model_file import ModelFile, open_model
from tmac_py.llama.source import COMMIT
from tmac_py.packing.layers import int_n_layers
from tmac_py.packing.options import PackOptions
from tmac_py.packing.pack import add_metadata, pack_checkpoint, tiled
from tmac_py.presets import is_preset, preset_specs, presets
from tmac_py.progress import note

_STAGES = ("checkpoints", "intn", "packing", "quantizers")


def _is_packed(model: str) -> bool:
    return Path(model).is_file() and not is_weight_file(Path(model))


def _name(model: str, checkpoint: Checkpoint) -> str:
    return (checkpoint.folder if Path(model).exists() else Path(model)).resolve().name


def _open_packed(path: Path, kcfg: Kcfg | None, options: PackOptions) -> ModelFile:
    packed = open_model(path, kcfg)
    differs = any(
        options.bits not in (None, s.bits) or options.group_size not in (None, s.group_size) for s in packed.specs
    )
    if differs or options.rounding or options.output_type or options.embedding_type:
        raise InputError(
            f"{path} is already packed ({packed.specs[0]})", "Leave out the options for packing, or give its checkpoint"
        )
    for spec in packed.specs:
        KernelFormat.of(spec)
    return packed


def pack_model(model: str, output: Path, kcfg: Kcfg | None, options: PackOptions, checkout: Path | None) -> None:
    if _is_packed(model):
        add_metadata(_open_packed(Path(model), kcfg, options), output)
        return
    checkpoint = Checkpoint(model)
    if output.resolve() in {stored.file.resolve() for stored in checkpoint.store.index.values()}:
        raise InputError(f"{output} is a file of the checkpoint", "Choose another name for the output")
    pack_checkpoint(checkpoint, output, _name(model, checkpoint), options, kcfg, checkout)


def packed_model(model: str, kcfg: Kcfg | None, options: PackOptions, checkout: Path | None = None) -> ModelFile:
    """Our runtime reads any tiling, so here a kcfg is only checked, and never causes another packing."""
    if _is_packed(model):
        return _open_packed(Path(model), kcfg, options)
    checkpoint = Checkpoint(model)
    code = cache.digest_contents(path for stage in _STAGES for path in (Path(__file__).parents[1] / stage).glob("*.py"))
    files = sorted({stored.file.name for stored in checkpoint.store.index.values()})
    key = cache.digest(cache.digest_stats(checkpoint.folder.iterdir()), files, code, options, checkout or COMMIT)

    def make(entry: Path) -> None:
        if kcfg:
            kcfg.check_fits(layer.spec for layer in int_n_layers(checkpoint, options).values())
        note(f"Packing {model} into the cache")
        pack_checkpoint(checkpoint, entry / "model.gguf", _name(model, checkpoint), options, None, checkout)

    return open_model(cache.entry(f"models/{key}", make) / "model.gguf", kcfg)


def layer_layouts(model: str, kcfg: Kcfg | None, options: PackOptions) -> list[Layout]:
    """One for each quantized layer, without packing anything."""
    if _is_packed(model):
        return list(_open_packed(Path(model), kcfg, options).layouts.values())
    specs = [layer.spec for layer in int_n_layers(Checkpoint(model), options).values()]
    return list(map(tiled(specs, kcfg).__getitem__, specs))


def model_layouts(model: str, kcfg: Kcfg | None, options: PackOptions) -> list[Layout]:
    """The distinct layouts of a model or a preset."""
    if is_preset(model) and not _is_packed(model):
        return list(tiled(preset_specs(model, options.bits, options.group_size), kcfg).values())
    if "/" not in model and not Path(model).exists():
        raise InputError(
            f"{model} is no file, folder or preset", f"Give a checkpoint, or one of {', '.join(presets())}"
        )
    return list(dict.fromkeys(layer_layouts(model, kcfg, options)))
