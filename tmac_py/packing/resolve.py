"""Turns a MODEL argument into an INT_N file, packing it into the cache if need be."""

from pathlib import Path

from tmac_py import cache
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.hub import checkpoint_folder
from tmac_py.errors import InputError
from tmac_py.intn.kcfg import Kcfg
from tmac_py.intn.model_file import ModelFile, open_model
from tmac_py.llama.source import COMMIT
from tmac_py.packing.layers import int_n_layers
from tmac_py.packing.pack import pack_checkpoint
from tmac_py.progress import note

_STAGES = ("checkpoints", "intn", "packing", "quantizers")


def model_name(model: str) -> str:
    return Path(model).resolve().name


def open_packed(path: Path, kcfg: Kcfg | None, bits: int | None, group_size: int | None) -> ModelFile:
    packed = open_model(path, kcfg)
    if any(bits not in (None, s.bits) or group_size not in (None, s.group_size) for s in packed.specs):
        raise InputError(f"{path} is already packed ({packed.specs[0]})", "Leave out --bits and --group-size")
    return packed


def packed_model(
    model: str, kcfg: Kcfg | None, bits: int | None, group_size: int | None = None, checkout: Path | None = None
) -> ModelFile:
    if Path(model).is_file():
        return open_packed(Path(model), kcfg, bits, group_size)
    folder = checkpoint_folder(model)
    checkpoint = Checkpoint(folder)
    tilings = sorted(kcfg.layouts()) if kcfg else []
    if kcfg:
        kcfg.check_fits(layer.spec for layer in int_n_layers(checkpoint, bits, group_size).values())
    code = [path for stage in _STAGES for path in (Path(__file__).parents[1] / stage).glob("*.py")]
    key = cache.digest(cache.digest_stats(folder.iterdir()), cache.digest_contents(code), bits, group_size, tilings, checkout or COMMIT)

    def make(entry: Path) -> None:
        note(f"Packing {model}")
        pack_checkpoint(
            checkpoint, entry / "model.gguf", model_name=model_name(model), bits=bits, group_size=group_size, kcfg=kcfg, checkout=checkout
        )

    return open_model(cache.entry(f"models/{key}", make) / "model.gguf", kcfg)
