"""Opens a model as a checkpoint that transformers can run, even if it is a GGUF."""

from pathlib import Path

from transformers.pytorch_utils import Conv1D

from tmac_py.base.errors import InputError
from tmac_py.base.number_checks import check_count
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.layer_format import LayerInfo
from tmac_py.convert.from_gguf import float_readers
from tmac_py.convert.layers import int_n_layers
from tmac_py.convert.matrices import matrices_of
from tmac_py.convert.options import PackOptions
from tmac_py.model.argument import GgufFile, Model, identify
from tmac_py.nn.gguf_checkpoint import GgufCheckpoint
from tmac_py.nn.meta_model import MetaModel
from tmac_py.values.specs import check_group_size
from tmac_py.values.weights import QuantizedWeight


class Rounded(Checkpoint):
    """A float checkpoint that reads as `tmac pack --bits` would round it."""

    def __init__(self, path: Path, options: PackOptions) -> None:
        super().__init__(path)
        self.path, meta_model = path, MetaModel(self)
        transposed = [name for name, module in meta_model.model.named_modules() if isinstance(module, Conv1D)]
        matrices = matrices_of(self, {f"{meta_model.stored_module(name)}.weight" for name in transposed})
        self._layers = int_n_layers(self, options, matrices)
        self._modules = dict.fromkeys(self._layers)

    def __getitem__(self, name: str) -> QuantizedWeight:
        return self._layers[name].load()

    def info(self, name: str) -> LayerInfo:
        return self._layers[name].info


def open_checkpoint(model: str | Path, bits: int | None = None, group_size: int | None = None) -> Checkpoint:
    return checkpoint_of(identify(model), bits, group_size)


def checkpoint_of(model: Model, bits: int | None = None, group_size: int | None = None) -> Checkpoint:
    if bits is not None:
        check_count("bits", bits, 1, 4)
    if group_size is not None:
        check_group_size(group_size)
    if isinstance(model, GgufFile):
        if bits or group_size:
            raise InputError(f"{model.argument} is already packed", "Leave out --bits and --group-size")
        return GgufCheckpoint(model.path)
    checkpoint, options = model.checkpoint, PackOptions(bits=bits, group_size=group_size)
    if bits and not checkpoint:
        return Rounded(model.path, options)
    if checkpoint or group_size:
        int_n_layers(checkpoint, options)  # for its checks, before any long work
    return checkpoint


def float_checkpoint(model: Model) -> Checkpoint:
    if isinstance(model, GgufFile):
        architecture = model.container.get("general.architecture")
        raise InputError(
            f"{model.argument} is a GGUF of a {architecture} model, and this takes a float checkpoint of transformers'",
            "Give the hub id or the folder of the model that it came from; `tmac pack --bits` rounds a float GGUF",
        )
    if checkpoint := checkpoint_of(model):
        raise InputError(f"{model.argument} is already quantized", "Give the float model")
    return checkpoint


def float_model(model: Model) -> Checkpoint:
    """A checkpoint or a GGUF."""
    if not isinstance(model, GgufFile):
        return float_checkpoint(model)
    if not float_readers(model.container):
        raise InputError(f"{model.argument} is already quantized", "Give the float model, or its F16 or BF16 GGUF")
    return GgufCheckpoint(model.path, is_float=True)


def recorded_name(model: str | Path) -> str:
    """One that finds the model from any folder."""
    return str(path.resolve() if (path := Path(model).expanduser()).exists() else model)
