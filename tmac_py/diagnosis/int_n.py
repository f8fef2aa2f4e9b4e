"""How an INT_N file and its kcfg disagree, with each other and with what T-MAC's runtime takes on trust."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np

from tmac_py.base.errors import InputError
from tmac_py.diagnosis.findings import Finding, finding
from tmac_py.formats.container import REPACK, Container, TensorInfo, read_container
from tmac_py.formats.kcfg import THREAD_TAGS, Kcfg
from tmac_py.formats.model_file import ModelFile, describes_itself, open_gguf
from tmac_py.formats.stock import BLOCKS, is_finite
from tmac_py.intn.tensor import read_map, unpack_layout
from tmac_py.values.layout import PREFERRED_BM, Layout
from tmac_py.values.weights import Array

_OWN_KCFG = "Use the kcfg that the model was packed with"
_SWAP_VERSION = (
    "Pack the checkpoint with `tmac pack`. If tmac packed this, first swap checkpoint_format between gptq and gptq_v2"
)
_DIALECTS: dict[str, Callable[[set[int], object], object]] = {
    "T-MAC before September 2024": lambda types, file_type: file_type == 32 and types & {31, 32, 33},
    "nctu6's merge of T-MAC": lambda types, _: types & {130, 131, 132, 133},
    "BitNet's fork": lambda types, file_type: file_type in (39, 40) and types & {36, 37, 38},
}
_BYTES_AT_ONCE = 1 << 24
_CLEARLY_BETTER = 0.15  # in correlation


def check_kcfg(kcfg: Kcfg) -> Iterator[Finding]:
    """What only T-MAC's runtime stumbles over. tmac's reader has already refused the rest."""
    for name, layout in kcfg.sections_of_layouts().items():
        section, where = kcfg.sections[name], f"[{name}] of {kcfg.origin}"
        if int(re.findall(r"\d+", name)[0]) not in THREAD_TAGS:
            yield finding("kcfg", kcfg.origin, f"T-MAC's runtime never looks for {where}", "Name it with t1")
        if "n_tile_num" not in section:
            yield finding("kcfg", kcfg.origin, f"{where} lacks n_tile_num, so T-MAC's runtime dies", _OWN_KCFG)
        least = layout.spec.cols // (4 * layout.kfactor) if layout.spec.group_size else 1
        if not ((size := section.get("lut_scales_size", "0")).isdecimal() and int(size[:9]) >= least):
            summary = f"lut_scales_size in {where} is under {least}, so T-MAC's tables would overlap and give garbage"
            yield finding("kcfg", kcfg.origin, summary, _OWN_KCFG)
    layouts = kcfg.layouts()
    for a, b in ((a, b) for a, b in product(layouts, layouts) if a < b and a.spec.cols == b.spec.cols):
        if (a.bm, a.spec.bits) == (b.bm, b.spec.bits) and a.kfactor != b.kfactor:
            summary = f"{a.spec} and {b.spec} share bm but not kfactor, and T-MAC generates one kernel for both"
            yield finding(
                "kcfg", kcfg.origin, summary, "Give them the same kfactor and pack again, or use `tmac build`"
            )
        if a.spec.rows * a.spec.bits == b.spec.rows * b.spec.bits and (a.bm, a.kfactor) != (b.bm, b.kfactor):
            summary = f"T-MAC's converter cannot tell {a.spec} from {b.spec}, and may take the wrong tiling"
            yield finding("kcfg", kcfg.origin, summary, "Pack with `tmac pack --kcfg`", "inferred", is_fatal=False)


def _levels(packed: Array, layout: Layout) -> tuple[Array, Array]:
    """Each group's mean code and its zero point, which go together in trained weights."""
    codes, scales, zeros = unpack_layout(packed, layout)
    means = codes.reshape(layout.spec.rows, layout.spec.groups, -1).mean(axis=-1, dtype=np.float32)
    with np.errstate(all="ignore"):
        points = 2 ** (layout.spec.bits - 1) + (np.zeros_like(means) if zeros is None else zeros / scales)
    return means.ravel(), np.nan_to_num(points, posinf=0, neginf=0).clip(-16, 32).ravel()


def _agreement(packed: Array, layout: Layout) -> float:
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.corrcoef(*_levels(packed, layout))[0, 1]))


def _check_weights(model: ModelFile, info: TensorInfo) -> Iterator[Finding]:
    layout, packed = model.layouts[info.name], next(model.read_matrices(info))
    if layout.spec.zeros and layout.spec.float_count >= 512 and not describes_itself(model.container):
        scores = {layout: _agreement(packed, layout)}
        for bm, kfactor in product(PREFERRED_BM, (8, 16)):
            with suppress(InputError):
                scores[Layout(layout.spec, bm, kfactor)] = _agreement(packed, Layout(layout.spec, bm, kfactor))
        best = max(scores, key=scores.__getitem__)
        if scores[best] > max(0.4, scores[layout] + _CLEARLY_BETTER):
            summary = (
                f"{info.name} was packed with bm {best.bm} and kfactor {best.kfactor}, not the kcfg's {layout.bm} and "
                f"{layout.kfactor}: its codes follow its zero points that way (r = {scores[best]:.2f}) and not this "
                f"({scores[layout]:.2f})"
            )
            yield finding("kcfg", model.path, summary, f"{_OWN_KCFG}, from before any retuning", "inferred")
            return
    means, points = _levels(packed, layout)
    if len(means) >= 256 and abs(abs(float((means - points).mean())) - 1) < 0.25:
        summary = f"The weights of {info.name} lie a whole step off centre, as if read by the wrong GPTQ version"
        yield finding("zero-points", model.path, summary, _SWAP_VERSION, "inferred")


def _check_scales(model: ModelFile, info: TensorInfo) -> None:
    layout = model.layouts[info.name]
    for start in range(layout.spec.code_bytes, model.nbytes(info), layout.nbytes):
        tail = model.container.read(info, layout.nbytes - layout.spec.code_bytes, start)
        if not np.isfinite(tail.view("<f4")[: layout.spec.float_count]).all():
            raise InputError(f"Some scales of {info.name} are infinite or NaN", "Copy the file again, or pack it again")
        if layout.inputs:
            read_map(tail, layout)


def _check_stock_values(model: ModelFile, info: TensorInfo) -> None:
    size, block_bytes = model.nbytes(info), BLOCKS[info.type_id][1]
    step = _BYTES_AT_ONCE // block_bytes * block_bytes
    for start in range(0, size, step):
        if not is_finite(model.container.read(info, min(step, size - start), start), info.type_id):
            raise InputError(f"Some values of {info.name} are infinite or NaN", REPACK)


def check_floats(model: ModelFile) -> None:
    for info in model.container.tensors:
        if info.name in model.layouts:
            _check_scales(model, info)
        elif info.type_id in BLOCKS:
            _check_stock_values(model, info)


def _dialect(container: Container) -> str | None:
    types, file_type = {info.type_id for info in container.tensors}, container.get("general.file_type")
    return next((name for name, fits in _DIALECTS.items() if fits(types, file_type)), None)


def check_gguf(path: Path, kcfg: Kcfg | None) -> tuple[list[Finding], ModelFile | None]:
    """The findings, and the model if it could be opened."""
    try:
        container = read_container(path)
        if dialect := _dialect(container):
            summary = f"{path} has the tensor types of {dialect}, which other runtimes refuse or misread"
            return [finding("foreign-model", path, summary, "Use that runtime, or `tmac pack` its checkpoint")], None
        model = open_gguf(path, kcfg)
        tensors = [info for info in container.tensors if info.name in model.layouts]
        check_floats(model)
        if kcfg and not any(layout.inputs for layout in model.layouts.values()):
            kcfg.check_tiling(x for x in model.layouts.values() if x.spec in [y.spec for y in kcfg.layouts()])
    except InputError as error:
        return [Finding.of_error(error, path, "model")], None
    one_of_each = {model.layouts[info.name]: info for info in tensors}.values()
    return list({x.kind: x for info in one_of_each for x in _check_weights(model, info)}.values()), model
