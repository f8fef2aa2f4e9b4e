"""A GGUF model with INT_N tensors, whose layouts come from its tmac.* metadata or else from T-MAC's kcfg."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFValue, GGUFValueType
from numpy.typing import NDArray

from tmac_py.errors import InputError
from tmac_py.intn.container import (
    REPACK,
    Container,
    Metadata,
    PendingTensor,
    TensorInfo,
    read_container,
    stock_bytes,
    write_model,
)
from tmac_py.intn.kcfg import Kcfg
from tmac_py.intn.layout import Layout
from tmac_py.specs import WeightSpec

FORMAT_VERSION = 1
FILE_TYPE = 38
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


def write_int_n(output: Path, metadata: Metadata, tensors: list[PendingTensor], layouts: dict[str, Layout]) -> None:
    mark = _OURS_ALONE if why_t_mac_would_misread(metadata, layouts) else 0
    marked = [replace(x, type_id=type_id(layouts[x.name]) + mark) if x.name in layouts else x for x in tensors]
    write_model(output, describing(metadata, layouts), marked, "Packing")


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

    @property
    def path(self) -> Path:
        return self.container.path

    @property
    def specs(self) -> list[WeightSpec]:
        return list(dict.fromkeys(layout.spec for layout in self.layouts.values()))

    def setting(self, name: str, default: int = 0) -> int:
        """A hyperparameter of the model's architecture, such as "block_count"."""
        value = self.container.get(f"{self.container.get('general.architecture')}.{name}", default)
        return int(max(value) if isinstance(value, list) else value)

    def nbytes(self, info: TensorInfo) -> int:
        if info.name in self.layouts:
            return self.layouts[info.name].nbytes
        if bits := int_n_bits(self.container, info):
            return math.prod(info.shape) * bits // 8  # at least: without a layout, the floats are unknown
        if info.type_id not in GGML_QUANT_SIZES:
            raise InputError(
                f"{info.name} in {self.path} has type {info.type_id}, which belongs to another fork of llama.cpp",
                "Pack the original checkpoint with `tmac pack`",
            )
        return stock_bytes(info.shape, GGMLQuantizationType(info.type_id))

    def streamed_bytes(self, instead: GGMLQuantizationType | None = None) -> int:
        """The weights that each token reads, as the runtime holds them; with INT_N tensors as `instead`, if given."""
        sizes = {info.name: self.nbytes(info) for info in self.container.tensors}
        for name, x in self.layouts.items():
            own = x.spec.code_bytes + 2 * x.spec.float_count
            sizes[name] = own if instead is None else stock_bytes((x.spec.rows, x.width), instead)
        if "output.weight" in sizes:  # then only a few rows of the embedding are ever read
            sizes.pop("token_embd.weight", None)
        return sum(sizes.values())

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
            raise InputError(f"{model.path} is truncated: it has {container.size:,} of {end:,} bytes", REPACK)
        is_known = info.name in model.layouts or not int_n_bits(container, info)
        if following and is_known and not 0 <= following.offset - end < container.alignment:
            mismatch = f"{info.name} has {following.offset - info.offset:,} bytes, not {model.nbytes(info):,}"
            if kcfg and not describes_itself(container):
                raise InputError(
                    f"The kcfg {kcfg.origin} is for another model: {mismatch}", "Use the one that it was converted with"
                )
            raise InputError(f"{model.path} is damaged: {mismatch}", REPACK)


def open_model(path: Path, kcfg: Kcfg | None = None) -> ModelFile:
    """Checks that the file is whole, and that the kcfg, if any, is this model's."""
    container = read_container(path)
    tensors = [info for info in container.tensors if int_n_bits(container, info)]
    if not tensors:
        raise InputError(
            f"{path} holds no INT_N tensors of T-MAC's current kind, so the kernels would not run",
            "Pack the original checkpoint with `tmac pack`",
        )
    if describes_itself(container):
        layouts = _described_layouts(container, tensors)
    elif kcfg:
        layouts = {x.name: kcfg.layout_for(x.shape[0], x.shape[1], _BITS_OF_TYPE[x.type_id]) for x in tensors}
    else:
        raise InputError(
            f"{path} has no tmac metadata, and the kcfg that gives its layout is missing",
            "Pass the kcfg.ini that T-MAC converted it with as --kcfg",
        )
    model = ModelFile(container, layouts)
    check_extents(model, kcfg)
    if kcfg:
        kcfg.check_fits(model.specs)
    return model
