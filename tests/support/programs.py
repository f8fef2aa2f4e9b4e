"""The programs that tests run by themselves."""

import tempfile
from pathlib import Path

import numpy as np

from tests.support import compile_c
from tmac_py.codegen.default_table import default_remainder
from tmac_py.codegen.families import checked_kernel
from tmac_py.codegen.kernel_set import kernels_for_any_model
from tmac_py.codegen.symbols import symbol_of
from tmac_py.compiler import objects, toolchain
from tmac_py.compiler.host import host_isa
from tmac_py.compiler.programs import link_kernels_program
from tmac_py.devices.base import Command
from tmac_py.devices.kcfg_transfer import holding_tuning
from tmac_py.llama_build.programs import build_programs
from tmac_py.values.tuning import UNTUNED


def llama_programs(isa=None, tuning=UNTUNED):
    """The folder that `tmac build` gives."""
    return build_programs(kernels_for_any_model(isa or host_isa(), tuning))


def multiply_on(device, program, tensor, data, x, schedules=("default",), threads=2, tuning=UNTUNED, cpus=()):
    """Runs `tmac-kernels multiply` on a `tmac_tensor`'s fields. Gives the outcome, and y[schedule, token, row]."""
    with (
        device.holding({"in": data.tobytes() + x.astype("<f4").tobytes(), "out": b""}) as paths,
        holding_tuning(device, tuning) as environment,
        tempfile.TemporaryDirectory() as scratch,
    ):
        arguments = [
            *device.push([program]),
            "multiply",
            *tensor,
            len(x),
            threads,
            paths["in"],
            paths["out"],
            *schedules,
        ]
        outcome = device.run(Command(list(map(str, arguments)), 600, environment, cpus))
        device.pull(paths["out"], Path(scratch, "out"))
        return outcome, np.fromfile(Path(scratch, "out"), "<f4").reshape(-1, len(x), tensor[1])


def planted_program(folder, kernels, wrong, body):
    """tmac-kernels with C in place of the kernel `wrong`. In `body`, RIGHT is the call of its format's edge kernel."""
    isa = kernels.isa
    arguments = (
        "const char *w, const char *t, float *y, long p, long g, long c, long n, long ws, long ts, long ys, long d"
    )
    right = symbol_of(isa, checked_kernel(isa, wrong.format, default_remainder(isa)))
    body = body.replace("RIGHT", f"{right}(w, t, y, p, g, c, n, ws, ts, ys, d)")
    (folder / "planted.c").write_text(
        f"void {right}({arguments});\nvoid {symbol_of(isa, wrong)}({arguments}) {{ {body} }}"
    )
    linked = [
        path for path in objects.kernel_objects([kernels], folder) if path != objects.generated_object(isa, wrong)
    ]
    linked.append(compile_c(folder / "planted.c", folder / "planted.o", toolchain.static_target(isa), "-c"))
    return link_kernels_program(isa, linked, folder)
