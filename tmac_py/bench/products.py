"""Times one shape beside ggml's kernels and beside plain reading, with `tmac-bench`."""

from collections.abc import Sequence

from tmac_py.bench.baselines import ggml_type
from tmac_py.bench.program import bench_program
from tmac_py.bench.results import Row, Samples, make_row
from tmac_py.bench.setting import Setting
from tmac_py.codegen.schedule import KernelFormat
from tmac_py.intn.layout import Layout
from tmac_py.intn.tuned import kernels_for
from tmac_py.native.library import layout_fields
from tmac_py.specs import WeightSpec


def push_program(setting: Setting, specs: Sequence[WeightSpec]) -> str:
    isa = setting.device.description.isa
    kernels = kernels_for(setting.kcfg, isa, set(map(KernelFormat.of, specs)))
    return setting.device.push([bench_program(setting.device, kernels)])[0]


def time_shape(setting: Setting, program: str, spec: WeightSpec, tokens: int, baselines: Sequence[str]) -> list[Row]:
    """A row for each baseline. Where ggml has a plain and a repacked kernel, the faster one counts."""
    types = {str(int(ggml_type(baseline))): baseline for baseline in baselines}
    sizes = tokens, setting.cold_bytes(tokens), setting.cold_bytes(1), setting.round_count(31 if tokens == 1 else 9)
    arguments = [program, *layout_fields(Layout.default(spec)), *sizes, ",".join(map(str, setting.cpus)), *types]
    forms: dict[str, dict[str, Samples]] = {}
    for line in setting.run(arguments, "The benchmark").text.splitlines():
        if line.startswith("sample "):
            _, name, form, nbytes, nanoseconds = line.split()
            forms.setdefault(name, {}).setdefault(form, Samples(int(nbytes))).nanoseconds.append(int(nanoseconds))
    best = {name: min(ways.values(), key=lambda samples: samples.median) for name, ways in forms.items()}
    return [
        make_row([spec], tokens, len(setting.cpus), name, best["tmac"], best[key], best["read"], setting.is_emulated)
        for key, name in types.items()
    ]
