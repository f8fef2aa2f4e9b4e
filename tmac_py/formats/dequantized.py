"""The same model with its INT_N tensors expanded, for llama.cpp's stock kernels: the reference of whole models."""

from collections.abc import Callable, Collection
from pathlib import Path

from gguf import GGMLQuantizationType, quantize

from tmac_py.formats.container import PendingTensor, TensorInfo, stock_tensor, write_model
from tmac_py.formats.ggml_types import BY_TMAC, file_type_metadata
from tmac_py.formats.model_file import ModelFile
from tmac_py.intn.tensor import dequantize


def write_stock(
    model: ModelFile, output: Path, names: Collection[str], replace: Callable[[TensorInfo], PendingTensor], doing: str
) -> None:
    """The model with each of these tensors replaced by one of a stock type."""
    tensors = [replace(info) if info.name in names else model.unchanged(info) for info in model.container.tensors]
    metadata = {key: value for key, value in model.container.metadata.items() if not key.startswith("tmac.")}
    metadata |= file_type_metadata(x.type_id for x in tensors if x.name in names) | BY_TMAC
    write_model(output, metadata, tensors, doing, sources=model.files)


def write_dequantized(model: ModelFile, output: Path, kind: GGMLQuantizationType = GGMLQuantizationType.F16) -> None:
    def expanded(info: TensorInfo) -> PendingTensor:
        layout = model.layouts[info.name]
        return stock_tensor(
            info.name,
            info.shape,
            kind,
            lambda: (quantize(dequantize(x, layout), kind) for x in model.read_matrices(info)),
        )

    write_stock(model, output, model.layouts, expanded, "Dequantizing")
