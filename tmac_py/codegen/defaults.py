"""The schedules that run where no kcfg has one: measured for x86, and modelled for each kind of ARM core."""

from dataclasses import replace
from typing import TypeVar

from tmac_py.base.resources import TUNING, read_toml
from tmac_py.codegen.default_table import default_settings
from tmac_py.codegen.families import FAMILIES
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.schedule import PHASES, Schedule
from tmac_py.values.variants import CodeLayout, Family

ANY_CORE = "any"
_NARROW_GROUP = 16
_Choice = TypeVar("_Choice")


def layouts_of(isa: Isa, format: KernelFormat, table_bits: int = 8) -> list[CodeLayout]:
    """The layouts in which some kernel reads this format, the default first."""
    families = {variant.family for variant in isa.variants if FAMILIES[variant.family].reads(format)}
    layouts = [layout for layout in CodeLayout if any(family.layout is layout for family in families)]
    if table_bits == 16:
        return [CodeLayout.PLANES if Family.TABLES in families else CodeLayout.BYTES]
    by_bits = default_settings(isa)["narrow_layouts" if format.group_cols == _NARROW_GROUP else "layouts"]
    usual = by_bits.get(str(format.bits))
    return sorted(layouts, key=lambda layout: layout != usual)


def _list_index(format: KernelFormat, layout: CodeLayout) -> int:
    """The index of this format in the layout's lists of default schedules."""
    if layout is CodeLayout.BYTES:
        kinds = [format.bits == 2, format.group_cols == _NARROW_GROUP, format.value_bits <= 4, format.bits == 8, True]
        return kinds.index(True)
    return format.bits - 3 + format.scale_format.has_super_blocks if layout is CodeLayout.STACKED else format.bits - 1


def _by_model(isa: Isa, format: KernelFormat, table_bits: int, layout: CodeLayout) -> dict[str, tuple[Schedule, ...]]:
    """For each `model` of cores.toml, the schedule of each phase."""
    settings, modelled = default_settings(isa), read_toml(TUNING / "modelled-schedules.toml")
    models = next((modelled[x.name] for x in isa.lineage if x.name in modelled), {ANY_CORE: settings})
    if format.has_row_levels:
        names = {ANY_CORE: settings["row_levels"]}
    elif table_bits == 16:
        names = {ANY_CORE: settings["wide" if layout is CodeLayout.PLANES else "wide_bytes"]}
    elif format.own_levels and "own_levels" in settings:
        names = {ANY_CORE: settings["own_levels"]}
    elif format.group_cols == _NARROW_GROUP and layout is CodeLayout.PLANES:
        names = {ANY_CORE: settings["narrow"]}
    else:
        index = _list_index(format, layout)
        names = {model: [lists[layout][phase][index] for phase in PHASES] for model, lists in models.items()}
    prefetch = settings["prefetch"]
    if layout is CodeLayout.BYTES:
        prefetch = settings.get("byte_prefetch", prefetch)
    if format.own_levels:
        prefetch = settings.get("level_prefetch", prefetch)
    return {model: tuple(Schedule.parse(f"{x}.p{prefetch}") for x in both) for model, both in names.items()}


def _model_of(design: str) -> str:
    return str(read_toml(TUNING / "cores.toml").get(design, {}).get("model", ANY_CORE))


def default_schedule(
    isa: Isa, format: KernelFormat, phase: str, core_id: str = "", table_bits: int = 8, layout: CodeLayout | None = None
) -> Schedule:
    models = _by_model(isa, format, table_bits, layout or layouts_of(isa, format, table_bits)[0])
    return models.get(_model_of(core_id.rpartition("-")[0]), models[ANY_CORE])[PHASES.index(phase)]


def by_designs(models: dict[str, _Choice]) -> dict[tuple[str, ...], _Choice]:
    """A design is a core's id without its variant. The last entry, which has none, is for all other cores."""
    designs = read_toml(TUNING / "cores.toml")
    own = {
        tuple(design for design in designs if _model_of(design) == model): choice
        for model, choice in models.items()
        if choice != models[ANY_CORE]
    }
    return own | {(): models[ANY_CORE]}


def _for_few_tokens(isa: Isa, bits: int, decode: Schedule, prefill: Schedule) -> tuple[Schedule, Schedule]:
    """The schedules for up to eight tokens and for two. Both are bit-identical to decoding."""
    if prefill.layout is CodeLayout.BYTES:  # these kernels take any batch, so use the one that pads least
        return (replace(prefill, tokens=2),) * 2
    if prefill.family is not decode.family:
        of_tables = Schedule.parse(f"{default_settings(isa)['narrow'][1]}.p0")
        if bits > 2 and isa.vector_bytes < 64:  # the sums of four tokens would spill
            of_tables = replace(of_tables, tokens=2)
        prefill = of_tables if prefill.layout is CodeLayout.PLANES else replace(decode, rows=prefill.rows, tokens=4)
    return prefill, replace(prefill, tokens=2)


def defaults_by_designs(
    isa: Isa, format: KernelFormat, layout: CodeLayout, table_bits: int = 8
) -> dict[tuple[str, ...], tuple[Schedule, ...]]:
    """In the order of C's roles: decode, prefill, few tokens and a pair."""
    models = _by_model(isa, format, table_bits, layout)
    return by_designs({model: (*both, *_for_few_tokens(isa, format.bits, *both)) for model, both in models.items()})


def left_to_ggml(isa: Isa) -> list[str]:
    """The stock types on which ggml's own kernels are expected to be faster."""
    listed = read_toml(TUNING / "left-to-ggml.toml")
    return next(list(listed[own.name]) for own in isa.lineage if own.name in listed)
