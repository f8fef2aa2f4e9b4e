"""Turns a MODEL argument into an INT_N file, packing it into the cache if need be."""

from pathlib import Path

from tmac_py import cache
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.hub import checkpoint_folder
from tmac_py.codegen.schedule import KernelFormat
from tmac_py.errors import InputError
from tmac_py.intn.kcfg import Kcfg
from tmac_py.intn.layout import Layout
from tmac_py.intn.model_file import ModelFile, open_model
from tmac_py.llama.source import COMMIT
from tmac_py.packing.layers import int_n_layers
from tmac_py.packing.pack import add_metadata, pack_checkpoint, tiled
from tmac_py.presets import preset_specs, presets
from tmac_py.progress import note

_STAGES = ("checkpoints", "intn", "packing", "quantizers")


def _open_packed(path: Path, kcfg: Kcfg | None, bits: int | None, group_size: int | None) -> ModelFile:
    packed = open_model(path, kcfg)
    if any(bits not in (None, s.bits) or group_size not in (None, s.group_size) for s in packed.specs):
        raise InputError(f"{path} is already packed ({packed.specs[0]})", "Leave out --bits and --group-size")
    for spec in packed.specs:
        KernelFormat.of(spec)
    return packed


def pack_model(
    model: str, output: Path, kcfg: Kcfg | None, bits: int | None, group_size: int | None, checkout: Path | None
) -> None:
    if Path(model).is_file():
        add_metadata(_open_packed(Path(model), kcfg, bits, group_size), output)
        return
    checkpoint = Checkpoint(checkpoint_folder(model))
    if output.resolve() in {stored.file.resolve() for stored in checkpoint.store.index.values()}:
        raise InputError(f"{output} is a file of the checkpoint", "Choose another name for the output")
    pack_checkpoint(checkpoint, output, Path(model).resolve().name, bits, group_size, kcfg, checkout)


def packed_model(
    model: str, kcfg: Kcfg | None, bits: int | None, group_size: int | None = None, checkout: Path | None = None
) -> ModelFile:
    """Our runtime reads any tiling, so here a kcfg is only checked, and never causes another packing."""
    if Path(model).is_file():
        return _open_packed(Path(model), kcfg, bits, group_size)
    folder = checkpoint_folder(model)
    code = cache.digest_contents(path for stage in _STAGES for path in (Path(__file__).parents[1] / stage).glob("*.py"))
    key = cache.digest(cache.digest_stats(folder.iterdir()), code, bits, group_size, checkout or COMMIT)

    def make(entry: Path) -> None:
        checkpoint = Checkpoint(folder)
        if kcfg:
            kcfg.check_fits(layer.spec for layer in int_n_layers(checkpoint, bits, group_size).values())
        note(f"Packing {model} into the cache")
        pack_checkpoint(checkpoint, entry / "model.gguf", Path(model).resolve().name, bits, group_size, None, checkout)

    return open_model(cache.entry(f"models/{key}", make) / "model.gguf", kcfg)


def model_layouts(model: str, kcfg: Kcfg | None, bits: int | None, group_size: int | None) -> list[Layout]:
    """The distinct layouts of a model or a preset, without packing anything."""
    if Path(model).is_file():
        return list(dict.fromkeys(_open_packed(Path(model), kcfg, bits, group_size).layouts.values()))
    if model in presets() and not Path(model).exists():
        if bits or group_size:
            raise InputError(f"The preset {model} fixes its bits and groups", "Leave out --bits and --group-size")
        specs = preset_specs(model)
    elif "/" not in model and not Path(model).exists():
        raise InputError(
            f"{model} is no file, folder or preset", f"Give a checkpoint, or one of {', '.join(presets())}"
        )
    else:
        specs = [layer.spec for layer in int_n_layers(Checkpoint(checkpoint_folder(model)), bits, group_size).values()]
    return list(tiled(specs, kcfg).values())
