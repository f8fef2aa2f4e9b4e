"""The schedules that run where no kcfg has one: measured for x86, and modelled for each kind of ARM core."""

from tmac_py.codegen.isa import Isa
from tmac_py.codegen.schedule import PHASES, Kernel, KernelFormat, Schedule
from tmac_py.resources import TUNING, read_toml

ANY_CORE = "any"


def _by_model(isa: Isa, format: KernelFormat) -> dict[str, tuple[Schedule, ...]]:
    """The schedule of each phase."""
    stated = read_toml(TUNING / "default-schedules.toml")[isa.name]
    models = read_toml(TUNING / "modelled-schedules.toml").get(isa.name, {ANY_CORE: stated})
    return {
        model: tuple(Schedule.parse(f"{names[phase][format.bits - 1]}.p{stated['prefetch']}") for phase in PHASES)
        for model, names in models.items()
    }


def _model_of(design: str) -> str:
    return str(read_toml(TUNING / "cores.toml").get(design, {}).get("model", ANY_CORE))


def default_schedule(isa: Isa, format: KernelFormat, phase: str, core_id: str = "") -> Schedule:
    models = _by_model(isa, format)
    return models.get(_model_of(core_id.rpartition("-")[0]), models[ANY_CORE])[PHASES.index(phase)]


def defaults_by_designs(isa: Isa, format: KernelFormat) -> dict[tuple[str, ...], tuple[Schedule, ...]]:
    """A design is a core's id without its variant. The last entry, which has none, is for all other cores."""
    models, designs = _by_model(isa, format), read_toml(TUNING / "cores.toml")
    own = {
        tuple(design for design in designs if _model_of(design) == model): schedules
        for model, schedules in models.items()
        if schedules != models[ANY_CORE]
    }
    return own | {(): models[ANY_CORE]}


def edge_schedule(isa: Isa) -> Schedule:
    stated = read_toml(TUNING / "default-schedules.toml")[isa.name]
    return Schedule.parse(f"{stated['edge']}.p{stated['prefetch']}")


def wide_schedules(isa: Isa) -> tuple[Schedule, ...]:
    """Of each phase, with 16-bit tables. Decoding's is their edge schedule too."""
    stated = read_toml(TUNING / "default-schedules.toml")[isa.name]
    return tuple(Schedule.parse(f"{name}.p{stated['prefetch']}") for name in stated["wide"])


def wide_kernels(isa: Isa, format: KernelFormat) -> set[Kernel]:
    return {Kernel.checked(isa, format, schedule, 16) for schedule in wide_schedules(isa)}


def default_kernels(isa: Isa, format: KernelFormat) -> set[Kernel]:
    schedules = [schedule for both in _by_model(isa, format).values() for schedule in both]
    return {Kernel.checked(isa, format, schedule) for schedule in (*schedules, edge_schedule(isa))}
