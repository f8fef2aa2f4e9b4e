"""The memory that a model takes at a context: its weights, and its KV cache."""

import re
from dataclasses import dataclass

from tmac_py.codegen.kernel_set import KernelSet
from tmac_py.devices.base import Command, Description
from tmac_py.devices.kcfg_transfer import holding_tuning
from tmac_py.devices.local import Host
from tmac_py.diagnosis.logs import diagnose
from tmac_py.formats.container import TensorInfo
from tmac_py.formats.model_file import ModelFile
from tmac_py.llama_build.programs import build_program
from tmac_py.llama_run.kernel_choice import preferred_matrices
from tmac_py.values.scale_format import SUPER_BLOCK_COLS, Scales
from tmac_py.values.tuning import Tuning

_SECONDS = 600


@dataclass(frozen=True, slots=True)
class Footprint:
    weights_mib: float
    """As the kernels hold them."""
    cache_mib: float
    """Of one conversation: float16 keys and values, and any recurrent state."""

    @property
    def total_mib(self) -> float:
        return self.weights_mib + self.cache_mib


def _repacking_bytes(model: ModelFile, info: TensorInfo) -> int:
    """What the kernels add to a type with super-blocks, whose 6-bit scales they hold as bytes."""
    spec = model.matrices[info.name]
    if not (scale_format := spec.scale_format).has_super_blocks:
        return 0
    group_bytes = 1 if scale_format.scales is Scales.NIBBLE_MULTIPLE else scale_format.per_group
    row_bytes = spec.groups * group_bytes + spec.cols // SUPER_BLOCK_COLS * 2 * scale_format.per_group
    return info.experts * (spec.code_bytes + spec.rows * row_bytes) - model.nbytes(info)


def weight_bytes(model: ModelFile, device: Description, tuning: Tuning) -> int:
    """Without an embedding that is only looked up, which stays in the mapped file."""
    taken = set(preferred_matrices(model, device, tuning))
    return model.memory_bytes(0) + sum(_repacking_bytes(model, x) for x in model.multiplied if x.name in taken)


def cache_mib(model: ModelFile, context: int, tuning: Tuning, kernels: KernelSet) -> int:
    """Rounded down, from llama.cpp's dry run, which knows each architecture's cache, and allocates nothing. `kernels`
    are this machine's."""
    host, program = Host(), build_program("llama-fit-params", kernels)
    arguments = [str(program), "-m", *host.push([model.path]), "-c", str(context), "--fit-print", "on"]
    with holding_tuning(host, tuning, model.unrecorded_tilings) as environment:
        outcome = host.run(Command(arguments, _SECONDS, environment))
    # --fit-print writes a table for programs: the device, and then MiB of weights, of cache and of compute buffers.
    # Its weights leave out those that the kernels hold.
    if outcome.status != 0 or not (found := re.search(r"^Host \d+ (\d+) ", outcome.text, re.MULTILINE)):
        raise diagnose(outcome, "llama-fit-params")
    return int(found[1])
