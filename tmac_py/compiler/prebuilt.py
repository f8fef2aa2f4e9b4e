"""Whether a release wheel's build, which has the kernels for any model, can stand in for a model's own."""

from collections.abc import Callable

from tmac_py.base.progress import note
from tmac_py.base.resources import PREBUILT
from tmac_py.codegen.kernel_set import KernelSet, untuned_kernels


def prebuilt_cover(kernels: KernelSet, entry_of: Callable[[KernelSet], str]) -> KernelSet | None:
    """The wheel's set of kernels, if it has all of these. `entry_of` names a set's entry in the cache."""
    if not PREBUILT.is_dir():
        return None
    if not (whole := untuned_kernels(kernels.isa)).covers(kernels):
        note("The wheel lacks some of these schedules, so tmac uses a build of its own.")
    elif not (PREBUILT / entry_of(whole)).is_dir():
        note(f"The wheel has no build for {kernels.isa.name} from this source and compiler, so tmac uses its own.")
    else:
        return whole
    return None
