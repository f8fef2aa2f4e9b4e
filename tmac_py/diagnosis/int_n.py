"""How an INT_N file and its kcfg disagree, with each other and with what T-MAC's runtime takes on trust."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product

import numpy as np

from tmac_py.base.errors import Inference, InputError
from tmac_py.diagnosis.findings import Finding, finding
from tmac_py.formats.container import TensorInfo
from tmac_py.formats.kcfg import THREAD_TAGS, Kcfg
from tmac_py.formats.model_file import ModelFile, describes_itself
from tmac_py.intn.tensor import unpack_layout
from tmac_py.values.layout import PREFERRED_BM, Layout
from tmac_py.values.weights import Array

_OWN_KCFG = "Use the kcfg that the model was packed with"
_SWAP_VERSION = (
    "Pack the checkpoint with `tmac pack`. If tmac packed this, first swap checkpoint_format between gptq and gptq_v2"
)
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


def _check_weights(model: ModelFile, info: TensorInfo) -> None:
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
            raise Inference("kcfg", summary, f"{_OWN_KCFG}, from before any retuning")
    means, points = _levels(packed, layout)
    if len(means) >= 256 and abs(abs(float((means - points).mean())) - 1) < 0.25:
        summary = f"The weights of {info.name} lie a whole step off centre, as if read by the wrong GPTQ version"
        raise Inference("zero-points", summary, _SWAP_VERSION)


def check_int_n_weights(model: ModelFile) -> None:
    """On one tensor of each layout. Those with levels come from neither T-MAC's converter nor GPTQ."""
    for info in {model.layouts[x.name]: x for x in model.container.tensors if x.name in model.layouts}.values():
        if not model.layouts[info.name].spec.levels:
            _check_weights(model, info)
