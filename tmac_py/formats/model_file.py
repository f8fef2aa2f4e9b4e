"""A GGUF model. The layouts of its INT_N tensors come from its tmac.* metadata, or else from T-MAC's kcfg."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType, GGUFValue, GGUFValueType
from numpy.typing import NDArray

from tmac_py.base.errors import InputError, KcfgError, TruncatedModelError
from tmac_py.formats.container import (
    REPACK,
    Accept,
    Container,
    Metadata,
    PendingTensor,
    TensorInfo,
    read_container,
    write_model,
)
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.stock import BLOCKS, STOCK_SOURCES, stock_bytes
from tmac_py.values.layout import Layout
from tmac_py.values.specs import WeightSpec

FORMAT_VERSION = 1
FILE_TYPE = 38
RUNTIME_BYTES = 64 << 20  # what llama.cpp needs beside the weights and the KV cache
ACTIVATION_KEY = "bitnet.hidden_activation"
_TYPE_OF_BITS = {1: 36, 2: 37, 3: 38, 4: 39}
_OURS_ALONE = 1000  # added to a type id, it makes every other runtime refuse the file
_BITS_OF_TYPE = {type_id + mark: bits for bits, type_id in _TYPE_OF_BITS.items() for mark in (0, _OURS_ALONE)}
_COLUMNS = ("bits", "group_size", "zeros", "bm", "kfactor", "columns")


def type_id(layout: Layout) -> int:
    return _TYPE_OF_BITS[layout.spec.bits]


def describing(metadata: Metadata, layouts: dict[str, Layout]) -> Metadata:
    """`metadata`, marked as INT_N and with every tensor's layout."""
    rows = [
        (x.spec.bits, x.spec.group_size, int(x.spec.zeros), x.bm, x.kfactor, x.spec.cols * bool(x.inputs))
        for x in layouts.values()
    ]
    return metadata | {
        "general.file_type": GGUFValue(FILE_TYPE, GGUFValueType.UINT32),
        "tmac.format_version": GGUFValue(FORMAT_VERSION, GGUFValueType.UINT32),
        "tmac.tensors": GGUFValue(list(layouts), GGUFValueType.ARRAY, GGUFValueType.STRING),
        **{
            f"tmac.{key}": GGUFValue([row[column] for row in rows], GGUFValueType.ARRAY, GGUFValueType.INT32)
            for column, key in enumerate(_COLUMNS)
        },
    }


def why_t_mac_would_misread(metadata: Metadata, layouts: dict[str, Layout]) -> str | None:
    if any(layout.inputs for layout in layouts.values()):
        return "it has scattered groups or 8-bit layers"
    if "output.weight" in layouts:
        return "its output layer is quantized"
    if len({(x.spec.rows, x.spec.cols, x.spec.bits) for x in layouts.values()}) < len(set(layouts.values())):
        return "layers of one shape differ in their groups"
    return "its activation is squared ReLU" if ACTIVATION_KEY in metadata else None


def write_int_n(
    output: Path,
    metadata: Metadata,
    tensors: list[PendingTensor],
    layouts: dict[str, Layout],
    accept: Accept | None = None,
) -> None:
    mark = _OURS_ALONE if why_t_mac_would_misread(metadata, layouts) else 0
    marked = [replace(x, type_id=type_id(layouts[x.name]) + mark) if x.name in layouts else x for x in tensors]
    write_model(output, describing(metadata, layouts), marked, "Packing", accept)


def describes_itself(container: Container) -> bool:
    return "tmac.format_version" in container.metadata


def int_n_bits(container: Container, info: TensorInfo) -> int | None:
    """MXFP4 shares I4's type id and INT_N's file type, and is told apart by being a stack of experts."""
    is_int_n = describes_itself(container) or container.get("general.file_type") == FILE_TYPE
    return _BITS_OF_TYPE.get(info.type_id) if is_int_n and len(info.shape) == 2 else None


@dataclass(frozen=True)
class ModelFile:
    container: Container
    layouts: dict[str, Layout]
    """Of its INT_N tensors."""

    @property
    def path(self) -> Path:
        return self.container.path

    @property
    def _read_whole(self) -> list[TensorInfo]:
        """Of an embedding that is not the output layer too, each token reads only one row."""
        is_tied = all(info.name != "output.weight" for info in self.container.tensors)
        return [info for info in self.container.tensors if is_tied or info.name != "token_embd.weight"]

    @property
    def matrices(self) -> dict[str, WeightSpec]:
        """Every tensor that the kernels can multiply by: INT_N, and the stock types that they read."""
        stock = [info for info in self._read_whole if info.type_id in STOCK_SOURCES and len(info.shape) == 2]
        found = {name: layout.spec for name, layout in self.layouts.items()}
        return found | {info.name: STOCK_SOURCES[info.type_id].spec(*info.shape) for info in stock}

    @property
    def specs(self) -> list[WeightSpec]:
        return list(dict.fromkeys(self.matrices.values()))

    def setting(self, name: str, default: int = 0) -> int:
        """A hyperparameter of the model's architecture, such as "block_count"."""
        value = self.container.get(f"{self.container.get('general.architecture')}.{name}", default)
        return int(max(value) if isinstance(value, list) else value)

    def nbytes(self, info: TensorInfo) -> int:
        if info.name in self.layouts:
            return self.layouts[info.name].nbytes
        if bits := int_n_bits(self.container, info):
            return math.prod(info.shape) * bits // 8  # at least: without a layout, the floats are unknown
        if info.type_id not in BLOCKS:
            raise InputError(
                f"{info.name} in {self.path} has type {info.type_id}, which belongs to another fork of llama.cpp",
                "Pack the original checkpoint with `tmac pack`",
            )
        return stock_bytes(info.shape, info.type_id)

    def streamed_bytes(self, instead: GGMLQuantizationType | None = None) -> int:
        """The weights that each token reads, as the runtime holds them; with its matrices as `instead`, if given."""
        matrices = self.matrices

        def held(info: TensorInfo) -> int:
            if not (spec := matrices.get(info.name)):
                return self.nbytes(info)
            return spec.code_bytes + 2 * spec.float_count if instead is None else stock_bytes(info.shape, instead)

        return sum(map(held, self._read_whole))

    def memory_bytes(self, context: int) -> int:
        """The weights as the runtime holds them, and the float16 KV cache."""
        heads = max(1, self.setting("attention.head_count"))
        head_size = self.setting("attention.key_length", self.setting("embedding_length") // heads)
        per_token = 2 * 2 * self.setting("block_count") * self.setting("attention.head_count_kv", heads) * head_size
        return self.streamed_bytes() + per_token * context

    def read(self, info: TensorInfo) -> NDArray[np.uint8]:
        return self.container.read(info, self.nbytes(info))

    def unchanged(self, info: TensorInfo) -> PendingTensor:
        return PendingTensor(info.name, info.shape, info.type_id, self.nbytes(info), lambda: [self.read(info)])


def _described_layouts(container: Container, tensors: Sequence[TensorInfo]) -> dict[str, Layout]:
    if (version := container.get("tmac.format_version")) != FORMAT_VERSION:
        raise InputError(
            f"{container.path} has tmac format version {version}, and this tmac reads {FORMAT_VERSION}", "Upgrade tmac"
        )
    try:
        columns = [container.get(f"tmac.{key}") for key in _COLUMNS]
        columns[-1] = columns[-1] or [0] * len(tensors)
        rows = {name.decode(): row for name, *row in zip(container.get("tmac.tensors"), *columns, strict=True)}
        layouts = {}
        for info in tensors:
            bits, group_size, zeros, bm, kfactor, mapped = map(operator.index, rows.pop(info.name))
            sizes = {"rows": info.shape[0], "cols": mapped or info.shape[1], "bits": bits, "group_size": group_size}
            layouts[info.name] = Layout(WeightSpec(**sizes, zeros=zeros == 1), bm, kfactor, mapped and info.shape[1])
        if not rows and all(layouts[info.name].spec.bits == _BITS_OF_TYPE[info.type_id] for info in tensors):
            return layouts
    except (KeyError, ValueError, TypeError, AttributeError):
        pass
    raise InputError(f"The tmac metadata of {container.path} is damaged: it does not describe the tensors", REPACK)


def check_extents(model: ModelFile, kcfg: Kcfg | None) -> None:
    container = model.container
    tensors = sorted(container.tensors, key=lambda info: info.offset)
    for info, following in zip(tensors, [*tensors[1:], None], strict=True):
        end = info.offset + model.nbytes(info)
        if following is None and end > container.size:
            raise TruncatedModelError(f"{model.path} is truncated: it has {container.size:,} of {end:,} bytes", REPACK)
        is_known = info.name in model.layouts or not int_n_bits(container, info)
        if following and is_known and not 0 <= following.offset - end < container.alignment:
            mismatch = f"{info.name} has {following.offset - info.offset:,} bytes, not {model.nbytes(info):,}"
            if kcfg and not describes_itself(container):
                raise KcfgError(
                    f"The kcfg {kcfg.origin} is for another model: {mismatch}", "Use the one that it was converted with"
                )
            raise InputError(f"{model.path} is damaged: {mismatch}", REPACK)


def _layouts(container: Container, kcfg: Kcfg | None) -> dict[str, Layout]:
    tensors = [info for info in container.tensors if int_n_bits(container, info)]
    if not tensors:
        return {}
    if describes_itself(container):
        return _described_layouts(container, tensors)
    if kcfg is None or not kcfg.has_tilings:
        raise KcfgError(
            f"{container.path} has no tmac metadata, and the kcfg that gives its layout is missing",
            "Pass the kcfg.ini that T-MAC converted it with as --kcfg",
        )
    return {x.name: kcfg.layout_for(x.shape[0], x.shape[1], _BITS_OF_TYPE[x.type_id]) for x in tensors}


def open_gguf(path: Path, kcfg: Kcfg | None = None) -> ModelFile:
    """Checks that the file is whole, and that the kcfg's tilings, if any, are those of its INT_N tensors."""
    container = read_container(path)
    model = ModelFile(container, _layouts(container, kcfg))
    check_extents(model, kcfg if model.layouts else None)
    if kcfg:
        kcfg.check_fits(layout.spec for layout in model.layouts.values())
    return model


def open_model(path: Path, kcfg: Kcfg | None = None) -> ModelFile:
    """The same, for work that only INT_N tensors allow."""
    if not (model := open_gguf(path, kcfg)).layouts:
        fix = "`tmac run` takes it as it is; for this, give its checkpoint" if model.matrices else None
        raise InputError(f"{path} holds no INT_N tensors", fix or "Pack the original checkpoint with `tmac pack`")
    return model
