"""Drops the parts of a kcfg that do not fit a model or a build, with a warning. `validate` fails on them instead."""

import warnings

from tmac_py.base.errors import KcfgError, MissingKernelError
from tmac_py.codegen.kernel_set import tuned_kernels, tuned_microkernels
from tmac_py.formats.kcfg import CORE_PREFIX, Kcfg
from tmac_py.formats.kcfg_tuning import tuning_of
from tmac_py.formats.model_file import ModelFile
from tmac_py.values.attention import ATTENTION_KEY
from tmac_py.values.panels import PANELS_KEY
from tmac_py.values.schedule import PHASES


def _has_kernels(origin: str, name: str, keys: dict[str, str]) -> bool:
    try:
        tuning = tuning_of(Kcfg({name: keys}, origin))
        tuned_kernels(tuning.cores[0].isa, tuning)
        tuned_microkernels(tuning.cores[0].isa, tuning)
    except MissingKernelError as error:
        warnings.warn(f"{error.cause}, so the default runs. {error.fix}.", stacklevel=1)
        return False
    return True


def without_unknown_schedules(kcfg: Kcfg) -> Kcfg:
    sections = dict(kcfg.sections)
    for name, keys in kcfg.sections.items():
        if not name.startswith(CORE_PREFIX):
            continue
        others = {key: value for key, value in keys.items() if not key.startswith((*PHASES, PANELS_KEY, ATTENTION_KEY))}
        if not _has_kernels(kcfg.origin, name, others):
            del sections[name]
            continue
        tuned = {key: value for key, value in keys.items() if key not in others}
        sections[name] = others | {k: v for k, v in tuned.items() if _has_kernels(kcfg.origin, name, others | {k: v})}
    return Kcfg(sections, kcfg.origin)


def fitting_tilings(kcfg: Kcfg | None, model: ModelFile) -> Kcfg | None:
    """None if the kcfg is for another model. The file then records its own tiling, or it would not have opened."""
    try:
        if kcfg:
            kcfg.check_fits(layout.spec for layout in model.layouts.values())
    except KcfgError as error:
        warnings.warn(f"{error.cause}. Other shapes run on default schedules. {error.fix}.", stacklevel=2)
        return None
    return kcfg
