"""What a GGUF is, by its own metadata. Every command that takes one as a model asks here."""

import math
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from tmac_py.base.errors import InputError, ModelError
from tmac_py.formats.container import Container, TensorInfo
from tmac_py.formats.ggml_types import TYPE_IDS, stock_bytes
from tmac_py.formats.model_file import describes_itself
from tmac_py.formats.split import read_whole

I2_S, _I2_S_FILE_TYPE = 36, 40  # T-MAC's 1-bit type has the same id, in files of type 38
_PQ2_0, PQ2_0_BYTES, PQ2_0_COLS, _PTQ1_0, _Q2_0 = 142, 34, 128, 143, TYPE_IDS["Q2_0"]
_DRAFT = "a draft head for speculative decoding", "Give it after `-- -md`, beside the model that it was made for"
_PROJECTOR = "a projector for images or sound", "Give it after `-- --mmproj`, beside its model"
_COMPANIONS = {
    "adapter": ("a LoRA adapter", "Give it to --lora, beside the model that it was made for"),
    "imatrix": ("an importance matrix for llama-quantize", "Give the model itself"),
    "controlvector": ("a control vector", "Give it after `-- --control-vector`, beside its model"),
    **dict.fromkeys(("mmproj", "clip"), _PROJECTOR),
    **dict.fromkeys(("dflash", "eagle3", "gemma4-assistant"), _DRAFT),
}
"""By general.type or general.architecture: what the file is, and what to do with it."""
_DIALECTS: dict[str, Callable[[set[int], object], object]] = {
    "T-MAC before September 2024": lambda types, file_type: file_type == 32 and types & {31, 32, 33},
    "nctu6's merge of T-MAC": lambda types, _: types & {130, 131, 132, 133},
    "BitNet's fork": lambda types, file_type: file_type in (39, 40) and types & {36, 37, 38},
}


def convertible_type(container: Container) -> int | None:
    """The id of another fork's ternary type in it, which tmac converts without loss."""
    types = {info.type_id for info in container.tensors}
    if I2_S in types and container.get("general.file_type") == _I2_S_FILE_TYPE and not describes_itself(container):
        return I2_S
    if _PQ2_0 in types:
        return _PQ2_0
    # Prism's older files gave it the id that Q2_0 has now, so only a tensor's size tells them apart.
    for info, following in pairwise(sorted(container.tensors, key=lambda info: (info.file, info.offset))):
        if info.type_id == _Q2_0 and following.file == info.file:
            room, size = following.offset - info.offset, convertible_bytes(info)
            return _Q2_0 if room < stock_bytes(info.shape, _Q2_0) and 0 <= room - size < container.alignment else None
    return None


def convertible_name(type_id: int) -> str:
    return "bitnet.cpp's I2_S" if type_id == I2_S else "Prism's PQ2_0" + ", under its old type id" * (type_id == _Q2_0)


def convertible_bytes(info: TensorInfo) -> int:
    weights = math.prod(info.shape)
    return weights // 4 + 4 if info.type_id == I2_S else weights // PQ2_0_COLS * PQ2_0_BYTES


def companion_kind(container: Container) -> tuple[str, str] | None:
    """What it is and what to do with it, if it only goes with a model."""
    names = (str(container.get(f"general.{key}")) for key in ("type", "architecture"))
    return next((_COMPANIONS[name] for name in names if name in _COMPANIONS), None)


def read_model(path: Path) -> Container:
    """Refuses by name what no llama.cpp that tmac builds would take as a model."""
    container = read_whole(path)
    if companion := companion_kind(container):
        raise ModelError("not-a-model", f"{path} is {companion[0]}, not a model", companion[1])
    if not container.tensors:
        raise ModelError("not-a-model", f"{path} has no tensors: it is only a vocabulary", "Give the whole model")
    if tower := [info.name for info in container.tensors if info.name.startswith(("v.", "a.", "mm."))]:
        raise ModelError(
            "foreign-model",
            f"{path} holds {len(tower)} tensors for images or sound, such as {tower[0]}, beside the text model. Ollama "
            "stores a model so, and llama.cpp refuses it",
            "Use a GGUF that was made for llama.cpp, which has those in an mmproj file of their own",
        )
    types, file_type = {info.type_id for info in container.tensors}, container.get("general.file_type")
    if _PTQ1_0 in types:
        fix = "Use the PQ2_0 file of the same release, which has the same weights, and which tmac takes"
        raise ModelError("foreign-model", f"{path} is in Prism's PTQ1_0, which only their fork reads", fix)
    dialect = next((name for name, fits in _DIALECTS.items() if fits(types, file_type)), None)
    if dialect and convertible_type(container) is None:
        cause = f"{path} has the tensor types of {dialect}, which other runtimes refuse or misread"
        raise ModelError("foreign-model", cause, "Use that runtime, or `tmac pack` its checkpoint")
    return container


def generates_text(container: Container) -> bool:
    """An encoder attends both ways, and an embedding model pools its outputs."""
    architecture = container.get("general.architecture")
    is_causal = container.get(f"{architecture}.attention.causal", True)
    return bool(is_causal) and not container.get(f"{architecture}.pooling_type")


def check_generates(container: Container) -> None:
    if not generates_text(container):
        raise InputError(
            f"{container.path} is a model for embedding or reranking, and does not generate text",
            "Use `tmac serve`, and for a reranker add `-- --reranking`",
        )
