"""A GGUF model. The layouts of its INT_N tensors come from its tmac.* metadata, or else from T-MAC's kcfg."""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path

import numpy as np
from gguf import GGUFValue, GGUFValueType
from numpy.typing import NDArray

from tmac_py.base.errors import InputError, KcfgError, TruncatedModelError
from tmac_py.formats.container import (
    REPACK,
    Accept,
    Container,
    Metadata,
    PendingTensor,
    TensorInfo,
    write_model,
)
from tmac_py.formats.ggml_types import BLOCKS, SOURCE_OF_TYPE, TYPE_NAMES, stock_bytes
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.rotation import is_rotated
from tmac_py.formats.split import read_whole
from tmac_py.values.layout import LayerShape, Layout
from tmac_py.values.scale_format import Levels, Scales
from tmac_py.values.specs import WeightSpec

FORMAT_VERSION, VERSION_WITH_EXPERTS, VERSION_WITH_LEVELS = 1, 2, 3  # a file has the lowest that can describe it
FILE_TYPE = 38
RUNTIME_BYTES = 64 << 20  # what llama.cpp needs beside the weights and the KV cache
ACTIVATION_KEY, WITNESS_KEY = "bitnet.hidden_activation", "tmac.witness"
_TYPE_OF_BITS = {1: 36, 2: 37, 3: 38, 4: 39}
_OURS_ALONE = 1000  # added to a type id, it makes every other runtime refuse the file
_BITS_OF_TYPE = {type_id + mark: bits for bits, type_id in _TYPE_OF_BITS.items() for mark in (0, _OURS_ALONE)}
_COLUMNS = ("bits", "group_size", "zeros", "bm", "kfactor", "columns", "levels")


def type_id(layout: Layout) -> int:
    return _TYPE_OF_BITS[layout.spec.bits]


def describing(metadata: Metadata, layouts: dict[str, Layout], tensors: Sequence[PendingTensor] = ()) -> Metadata:
    """`metadata`, marked as INT_N and with every tensor's layout."""
    has_experts = any(len(tensor.shape) > 2 for tensor in tensors if tensor.name in layouts)
    has_levels = any(x.spec.levels for x in layouts.values())
    version = VERSION_WITH_LEVELS if has_levels else VERSION_WITH_EXPERTS if has_experts else FORMAT_VERSION
    rows = [
        (x.spec.bits, x.spec.group_size, x.spec.zeros, x.bm, x.kfactor, x.spec.cols * bool(x.inputs), x.spec.levels)
        for x in layouts.values()
    ]
    return metadata | {
        "general.file_type": GGUFValue(FILE_TYPE, GGUFValueType.UINT32),
        "tmac.format_version": GGUFValue(version, GGUFValueType.UINT32),
        "tmac.tensors": GGUFValue(list(layouts), GGUFValueType.ARRAY, GGUFValueType.STRING),
        **{
            f"tmac.{key}": GGUFValue([int(row[column]) for row in rows], GGUFValueType.ARRAY, GGUFValueType.INT32)
            for column, key in enumerate(_COLUMNS if has_levels else _COLUMNS[:-1])
        },
    }


def why_t_mac_would_misread(metadata: Metadata, layouts: dict[str, Layout]) -> str | None:
    if any(layout.spec.levels for layout in layouts.values()):
        return "its weights have levels of their own"
    if any(layout.inputs for layout in layouts.values()):
        return "it has scattered groups or 8-bit layers"
    if any("_exps." in name for name in layouts):
        return "it has experts"
    if is_rotated(metadata):
        return "its weights are rotated"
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
    sources: Iterable[Path] = (),
) -> None:
    """Without `layouts` it is a stock file, which gets none of INT_N's metadata."""
    mark = _OURS_ALONE if why_t_mac_would_misread(metadata, layouts) else 0
    marked = [replace(x, type_id=type_id(layouts[x.name]) + mark) if x.name in layouts else x for x in tensors]
    described = describing(metadata, layouts, tensors) if layouts else metadata
    write_model(output, described, marked, "Packing", accept, sources)


def describes_itself(container: Container) -> bool:
    return "tmac.format_version" in container.metadata


def int_n_bits(container: Container, info: TensorInfo) -> int | None:
    """MXFP4 shares I4's type id and INT_N's file type, and is told apart by being a stack of experts."""
    if describes_itself(container):
        return _BITS_OF_TYPE.get(info.type_id) if len(info.shape) in (2, 3) else None
    is_t_macs = container.get("general.file_type") == FILE_TYPE and len(info.shape) == 2
    return _BITS_OF_TYPE.get(info.type_id) if is_t_macs else None


@dataclass(frozen=True)
class ModelFile:
    container: Container
    layouts: dict[str, Layout]
    """Of its INT_N tensors."""

    @property
    def path(self) -> Path:
        return self.container.path

    @property
    def files(self) -> list[Path]:
        return self.container.files

    @property
    def is_tied(self) -> bool:
        """Whether its embedding is also its output layer."""
        return all(info.name != "output.weight" for info in self.container.tensors)

    @cached_property
    def _read_whole(self) -> list[TensorInfo]:
        """Of an embedding that is not the output layer too, each token reads only one row."""
        is_tied = self.is_tied
        return [x for x in self.container.tensors if "_embd." not in x.name or (is_tied and x.role == "token_embd")]

    @cached_property
    def multiplied(self) -> list[TensorInfo]:
        """Its matrices of every type. kernels/overlay/report.cpp has the same rule."""
        return [x for x in self._read_whole if len(x.shape) >= 2 and x.shape[-1] >= 32 and ".bias" not in x.name]

    @cached_property
    def matrices(self) -> dict[str, WeightSpec]:
        """Every tensor that the kernels can multiply by: INT_N, and the stock types that they read. Of a stack of
        experts, the spec is one expert's."""
        # INT_N at 4 bits has the type id of MXFP4.
        stock = [x for x in self.multiplied if x.type_id in SOURCE_OF_TYPE and not int_n_bits(self.container, x)]
        stock = [x for x in stock if x.experts == 1 or "exps." in x.name]
        found = {name: layout.spec for name, layout in self.layouts.items()}
        return found | {info.name: SOURCE_OF_TYPE[info.type_id].spec(*info.shape[-2:]) for info in stock}

    def is_read_by_every_token(self, info: TensorInfo) -> bool:
        return info in self._read_whole and "exps." not in info.name and ".nextn." not in info.name

    def _experts_used(self, info: TensorInfo) -> int:
        return min(info.experts, self.setting("expert_used_count")) if "exps." in info.name else info.experts

    @property
    def products(self) -> list[LayerShape]:
        """One for each such matrix that a token is multiplied by."""
        own = [info for info in self.container.tensors if info.name in self.matrices]
        return [LayerShape(self.matrices[x.name], x.shape[-1]) for x in own for _ in range(self._experts_used(x))]

    def multiplications(self, tokens: int) -> int:
        """By weights of any type, in a batch of which only the last token gets logits."""
        counts = ((x, 1 if x.role in ("output", "token_embd") else tokens) for x in self.multiplied)
        return sum(x.shape[-2] * x.shape[-1] * self._experts_used(x) * count for x, count in counts)

    @property
    def share_for_kernels(self) -> float:
        """Of the bytes of all matrices that a token is multiplied by, those that the kernels can take."""
        read = {x.name: self.nbytes(x) // x.experts * self._experts_used(x) for x in self.multiplied}
        return sum(read.get(name, 0) for name in self.matrices) / sum(read.values())

    @property
    def specs(self) -> list[WeightSpec]:
        return list(dict.fromkeys(self.matrices.values()))

    def setting(self, name: str, default: int = 0) -> int:
        """A hyperparameter of the model's architecture, such as "block_count"."""
        value = self.container.get(f"{self.container.get('general.architecture')}.{name}", default)
        return int(max(value) if isinstance(value, list) else value)

    @property
    def unrecorded_tilings(self) -> Kcfg | None:
        """What a program must be told of a file of T-MAC's, which does not describe itself."""
        return Kcfg.of_layouts(self.layouts.values()) if self.layouts and not describes_itself(self.container) else None

    @property
    def vocabulary_size(self) -> int:
        return len(self.container.get("tokenizer.ggml.tokens", [])) or self.setting("vocab_size")

    def type_name(self, info: TensorInfo) -> str:
        return "INT_N" if int_n_bits(self.container, info) else TYPE_NAMES.get(info.type_id, str(info.type_id))

    def nbytes(self, info: TensorInfo) -> int:
        if info.name in self.layouts:
            return info.experts * self.layouts[info.name].nbytes
        if bits := int_n_bits(self.container, info):
            return math.prod(info.shape) * bits // 8  # at least: without a layout, the floats are unknown
        if info.type_id not in BLOCKS:
            raise InputError(
                f"{info.name} in {self.path} has type {info.type_id}, which belongs to another fork of llama.cpp",
                "Use that fork, or pack the original checkpoint",
            )
        return stock_bytes(info.shape, info.type_id)

    def _held_bytes(self, info: TensorInfo) -> int:
        if not (spec := self.matrices.get(info.name)) or spec.scale_format.scales is not Scales.FLOAT16:
            return self.nbytes(info)
        return info.experts * (spec.code_bytes + 2 * spec.float_count)

    def streamed_bytes(self, is_repacked: bool = True) -> int:
        """The weights that each token reads, as the runtime holds them or as the file does."""
        size = self._held_bytes if is_repacked else self.nbytes
        return sum(size(info) // info.experts * self._experts_used(info) for info in self._read_whole if info.experts)

    def memory_bytes(self, context: int) -> int:
        """The weights as the runtime holds them, and the float16 KV cache."""
        heads = max(1, self.setting("attention.head_count"))
        head_size = self.setting("attention.key_length", self.setting("embedding_length") // heads)
        blocks = sum(info.role == "attn_output" for info in self.container.tensors)  # a hybrid's others have no cache
        per_token = 2 * 2 * blocks * self.setting("attention.head_count_kv", heads) * head_size
        return sum(map(self._held_bytes, self._read_whole)) + per_token * context

    def read(self, info: TensorInfo) -> NDArray[np.uint8]:
        return self.container.read(info, self.nbytes(info))

    def read_matrices(self, info: TensorInfo) -> Iterator[NDArray[np.uint8]]:
        """The bytes of a matrix, or of each of a stack of experts."""
        size = self.nbytes(info) // info.experts
        return (self.container.read(info, size, expert * size) for expert in range(info.experts))

    def unchanged(self, info: TensorInfo) -> PendingTensor:
        return PendingTensor(info.name, info.shape, info.type_id, self.nbytes(info), lambda: [self.read(info)])


def _described_layouts(container: Container, tensors: Sequence[TensorInfo]) -> dict[str, Layout]:
    if (version := container.get("tmac.format_version")) not in range(FORMAT_VERSION, VERSION_WITH_LEVELS + 1):
        raise InputError(
            f"{container.path} has tmac format version {version}, and this tmac reads 1 to 3", "Upgrade tmac"
        )
    try:
        columns = [container.get(f"tmac.{key}") for key in _COLUMNS]
        columns[-2] = columns[-2] or [0] * len(tensors)
        columns[-1] = columns[-1] if version == VERSION_WITH_LEVELS else [Levels.EVEN] * len(tensors)
        rows = {name.decode(): row for name, *row in zip(container.get("tmac.tensors"), *columns, strict=True)}
        layouts = {}
        for info in tensors:
            bits, group_size, zeros, bm, kfactor, mapped, levels = map(operator.index, rows.pop(info.name))
            sizes = {"rows": info.shape[-2], "cols": mapped or info.shape[-1], "bits": bits, "group_size": group_size}
            spec = WeightSpec(**sizes, zeros=zeros == 1, levels=Levels(levels))
            layouts[info.name] = Layout(spec, bm, kfactor, mapped and info.shape[-1])
        if not rows and all(layouts[info.name].spec.bits == _BITS_OF_TYPE[info.type_id] for info in tensors):
            return layouts
    except (KeyError, ValueError, TypeError, AttributeError):
        pass
    raise InputError(f"The tmac metadata of {container.path} is damaged: it does not describe the tensors", REPACK)


def check_extents(model: ModelFile, kcfg: Kcfg | None) -> None:
    for file in model.files:
        _check_file(model, file, kcfg)


def _check_file(model: ModelFile, file: Path, kcfg: Kcfg | None) -> None:
    container, size = model.container, file.stat().st_size
    tensors = sorted((info for info in container.tensors if info.file == file), key=lambda info: info.offset)
    for info, following in zip_longest(tensors, tensors[1:]):
        end = info.offset + model.nbytes(info)
        if following is None and end > size:
            raise TruncatedModelError(f"{file} is truncated: it has {size:,} of {end:,} bytes", REPACK)
        is_known = info.name in model.layouts or not int_n_bits(container, info)
        if following and is_known and not 0 <= following.offset - end < container.alignment:
            mismatch = f"{info.name} has {following.offset - info.offset:,} bytes, not {model.nbytes(info):,}"
            if kcfg and not describes_itself(container):
                raise KcfgError(
                    f"The kcfg {kcfg.origin} is for another model: {mismatch}", "Use the one that it was converted with"
                )
            raise InputError(f"{file} is damaged: {mismatch}", REPACK)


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


def model_in(container: Container, kcfg: Kcfg | None) -> ModelFile:
    """Checks that the file is whole, and that the kcfg's tilings, if any, are those of its INT_N tensors."""
    model = ModelFile(container, _layouts(container, kcfg))
    check_extents(model, kcfg if model.layouts else None)
    if kcfg:
        kcfg.check_fits(layout.spec for layout in model.layouts.values())
    return model


def open_gguf(path: Path, kcfg: Kcfg | None = None) -> ModelFile:
    return model_in(read_whole(path), kcfg)


def open_model(path: Path, kcfg: Kcfg | None = None) -> ModelFile:
    """The same, for work that only INT_N tensors allow."""
    if not (model := open_gguf(path, kcfg)).layouts:
        fix = "`tmac run` takes it as it is; for this, give its checkpoint"
        raise InputError(f"{path} holds no INT_N tensors", fix)
    return model
