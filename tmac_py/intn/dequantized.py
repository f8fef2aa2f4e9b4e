"""The same model with its INT_N tensors expanded, for llama.cpp's stock kernels: the reference of whole models."""

from functools import partial
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFValue, GGUFValueType, LlamaFileType, quantize

from tmac_py.files import replacing
from tmac_py.intn.container import PendingTensor, TensorInfo, write_container
from tmac_py.intn.model_file import ModelFile
from tmac_py.intn.tensor import dequantize
from tmac_py.weights import Array


def write_dequantized(model: ModelFile, output: Path, kind: GGMLQuantizationType = GGMLQuantizationType.F16) -> None:
    def expand(info: TensorInfo) -> list[Array]:
        return [quantize(dequantize(model.read(info), model.layouts[info.name]), kind)]

    block, size = GGML_QUANT_SIZES[kind]
    tensors = [
        PendingTensor(info.name, info.shape, kind, int(np.prod(info.shape)) // block * size, partial(expand, info))
        if info.name in model.layouts
        else model.unchanged(info)
        for info in model.container.tensors
    ]
    metadata = {key: value for key, value in model.container.metadata.items() if not key.startswith("tmac.")}
    metadata["general.file_type"] = GGUFValue(LlamaFileType.MOSTLY_F16, GGUFValueType.UINT32)
    with replacing(output) as temporary:
        write_container(temporary, metadata, tensors, "Dequantizing")
