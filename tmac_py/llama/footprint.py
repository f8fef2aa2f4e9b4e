"""The memory that a model takes at a context, by llama.cpp's dry run, which knows each architecture's cache."""

import re
from dataclasses import dataclass

from tmac_py.codegen.kernel_set import KernelSet
from tmac_py.devices.base import Command
from tmac_py.devices.local import Host
from tmac_py.devices.tuning import holding_tuning
from tmac_py.diagnosis.logs import diagnose
from tmac_py.formats.model_file import ModelFile
from tmac_py.llama.build import build_program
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


def _looked_up_bytes(model: ModelFile) -> int:
    """An embedding that is not the output layer too stays in the mapped file, and each token reads one row of it."""
    embeddings = (info for info in model.container.tensors if "_embd." in info.name)
    return sum(model.nbytes(info) for info in embeddings if info not in model.multiplied)


def footprint(model: ModelFile, context: int, tuning: Tuning, kernels: KernelSet) -> Footprint:
    """The dry run allocates nothing, and reads no weights. `kernels` are this machine's."""
    host, program = Host(), build_program("llama-fit-params", kernels)
    arguments = [str(program), "-m", *host.push([model.path]), "-c", str(context), "--fit-print", "on"]
    with holding_tuning(host, tuning, model.unrecorded_tilings) as environment:
        outcome = host.run(Command(arguments, _SECONDS, environment))
    if outcome.status != 0 or not (found := re.search(r"^Host (\d+) (\d+) ", outcome.text, re.MULTILINE)):
        raise diagnose(outcome, "llama-fit-params")
    # It rounds down to whole MiB, and the file's own count leaves out only what repacking adds.
    weights = max(int(found[1]) - _looked_up_bytes(model) / 2**20, model.memory_bytes(0) / 2**20)
    return Footprint(weights, float(found[2]))
