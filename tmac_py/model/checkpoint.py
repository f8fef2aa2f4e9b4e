"""A MODEL argument as a checkpoint."""

from collections.abc import Mapping
from pathlib import Path

from tmac_py.base.errors import InputError
from tmac_py.model.argument import GgufFile, identify
from tmac_py.values.weights import QuantizedWeight


def load_checkpoint(folder: str | Path) -> Mapping[str, QuantizedWeight]:
    """The quantized layers of a folder or a hub id, by module name. Each is read when it is looked up."""
    if isinstance(found := identify(folder), GgufFile):
        raise InputError(f"{found.path} is a file, not a checkpoint", "Give the folder that holds config.json")
    if not (checkpoint := found.checkpoint):
        raise InputError(f"{folder} has no quantized layers", "Give one that has; `tmac pack --bits` takes float ones")
    if checkpoint.rotation:
        raise InputError(
            f"The layers of {folder} are rotated, so by themselves they give wrong products", "Use `from_pretrained`"
        )
    return checkpoint
