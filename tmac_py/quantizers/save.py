"""A checkpoint from weights that were quantized elsewhere."""

from collections.abc import Mapping
from pathlib import Path

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.writer import write_checkpoint
from tmac_py.model.argument import identify
from tmac_py.nn.open_checkpoint import float_checkpoint, recorded_name
from tmac_py.quantizers.custom_method import checked_weight
from tmac_py.quantizers.widths import model_layers
from tmac_py.quantizers.workspace import Workspace, check_output
from tmac_py.values.weights import QuantizedWeight


def save_checkpoint(base: str | Path, weights: Mapping[str, QuantizedWeight], folder: str | Path) -> Path:
    """Writes `folder`, which must not exist yet: the float model `base`, with `weights` in place of those modules.

    It is a gptq_v2 checkpoint if every zero point is whole and no weight has levels, and else one in tmac's extension
    of that format.
    """
    if not isinstance(weights, Mapping) or not weights:
        raise InputError("There are no weights to save", "Give a mapping from module names to QuantizedWeight")
    check_output(output := Path(folder).expanduser().resolve())
    layers = model_layers(checkpoint := float_checkpoint(identify(base)))
    shapes, stored = layers.shapes | layers.head, {name: layers.stored_names.get(name, name) for name in weights}
    if unknown := [name for name in weights if stored[name] not in shapes]:
        raise InputError(
            f"{base} has no layer {unknown[0]!r} that can be quantized",
            f"Give the names of modules, such as {next(iter(shapes))}",
        )
    given = {own: name for name, own in stored.items()}

    def load(name: str) -> QuantizedWeight:
        return checked_weight(given[name], weights[given[name]], shapes[name])

    floats, meta = [name for name in layers.shapes if name not in given], {"base_model": recorded_name(base)}
    with (work := Workspace(output)).locked({"method": "save_checkpoint"}):
        work.finish(lambda result: write_checkpoint(result, checkpoint, given, load, floats, meta))
    return output
