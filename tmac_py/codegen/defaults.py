"""The schedules that run where no kcfg has one: measured for x86, and modelled for each kind of ARM core."""

from tmac_py.base.resources import TUNING, read_toml
from tmac_py.codegen.families import FAMILIES
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.schedule import PHASES, Schedule
from tmac_py.values.variants import CodeLayout, Family, StackedVariant

ANY_CORE = "any"
_NARROW_GROUP = 16


def layouts_of(isa: Isa, format: KernelFormat, table_bits: int = 8) -> list[CodeLayout]:
    """Those that some kernel reads, the usual one first."""
    can_stack = StackedVariant() in isa.variants and FAMILIES[Family.STACKED].reads(format) and table_bits == 8
    if not can_stack:
        return [CodeLayout.PLANES]
    is_usual = format.bits in read_toml(TUNING / "default-schedules.toml")[isa.name]["stacked_bits"]
    return [CodeLayout.STACKED, CodeLayout.PLANES][:: 1 if is_usual else -1]


def stacked_kind(format: KernelFormat) -> int:
    """Its place in a list of stacked defaults."""
    return format.bits - 3 + format.factors.has_super_blocks


def _by_model(isa: Isa, format: KernelFormat, table_bits: int, layout: CodeLayout) -> dict[str, tuple[Schedule, ...]]:
    """The schedule of each phase."""
    stated = read_toml(TUNING / "default-schedules.toml")[isa.name]
    models = read_toml(TUNING / "modelled-schedules.toml").get(isa.name, {ANY_CORE: stated})
    if table_bits == 16:
        names = {ANY_CORE: stated["wide"]}
    elif format.group_cols == _NARROW_GROUP:
        names = {ANY_CORE: stated["narrow"]}
    elif layout is CodeLayout.STACKED:
        names = {model: [own["stacked"][x][stacked_kind(format)] for x in PHASES] for model, own in models.items()}
    else:
        names = {model: [own[phase][format.bits - 1] for phase in PHASES] for model, own in models.items()}
    return {model: tuple(Schedule.parse(f"{x}.p{stated['prefetch']}") for x in own) for model, own in names.items()}


def _model_of(design: str) -> str:
    return str(read_toml(TUNING / "cores.toml").get(design, {}).get("model", ANY_CORE))


def default_schedule(
    isa: Isa, format: KernelFormat, phase: str, core_id: str = "", table_bits: int = 8, layout: CodeLayout | None = None
) -> Schedule:
    models = _by_model(isa, format, table_bits, layout or layouts_of(isa, format, table_bits)[0])
    return models.get(_model_of(core_id.rpartition("-")[0]), models[ANY_CORE])[PHASES.index(phase)]


def defaults_by_designs(
    isa: Isa, format: KernelFormat, layout: CodeLayout, table_bits: int = 8
) -> dict[tuple[str, ...], tuple[Schedule, ...]]:
    """A design is a core's id without its variant. The last entry, which has none, is for all other cores."""
    models, designs = _by_model(isa, format, table_bits, layout), read_toml(TUNING / "cores.toml")
    own = {
        tuple(design for design in designs if _model_of(design) == model): schedules
        for model, schedules in models.items()
        if schedules != models[ANY_CORE]
    }
    return own | {(): models[ANY_CORE]}


def left_to_ggml(isa: Isa) -> list[str]:
    """The stock types on which ggml's own kernels are expected to be faster."""
    return list(read_toml(TUNING / "left-to-ggml.toml")[isa.name])


def edge_schedule(isa: Isa, table_bits: int = 8) -> Schedule:
    """One tile and one token. With 16-bit tables, that is how they decode."""
    stated = read_toml(TUNING / "default-schedules.toml")[isa.name]
    return Schedule.parse(f"{stated['wide'][0] if table_bits == 16 else stated['edge']}.p{stated['prefetch']}")
