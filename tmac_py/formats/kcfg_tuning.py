"""A Tuning as sections of a kcfg: [tmac] for the device, and [tmac.core.ID] with schedules for each core type."""

import re
from collections.abc import Iterable

from tmac_py.base.errors import KcfgError, MissingKernelError
from tmac_py.formats.kcfg import CORE_PREFIX, VERSION, Kcfg, Sections
from tmac_py.values.attention import ATTENTION_KEY, AttentionSchedule
from tmac_py.values.block_types import GGML_TYPES
from tmac_py.values.cpu import format_cpus, parse_cpus
from tmac_py.values.isa import ISAS
from tmac_py.values.panels import NO_PANELS, PANELS_KEY, Microkernel, Panels, panels_text
from tmac_py.values.scale_format import Levels
from tmac_py.values.schedule import PHASES, Schedule
from tmac_py.values.specs import WeightSpec
from tmac_py.values.tuning import OWNER_KEY, UNTUNED, CoreTuning, Owners, TunedSchedule, Tuning

_SCHEDULE_KEY = re.compile(
    r"(decode|prefill)\.m(\d{1,9})_k(\d{1,9})_(?:b(\d)_g(\d{1,9})_z([01])(?:_l([12]))?|(\w+))", re.ASCII
)
_RETUNE = "Run `tmac tune` again"


def _tuned_schedule(key: str, value: str, where: str) -> TunedSchedule:
    if not (match := _SCHEDULE_KEY.fullmatch(key)) or (match[8] and match[8].upper() not in GGML_TYPES):
        raise KcfgError(f"{key} in {where} does not name a phase and a shape", _RETUNE)
    if match[8]:
        stock = GGML_TYPES[match[8].upper()].spec(int(match[2]), int(match[3]))
        return TunedSchedule(match[1], stock, Schedule.parse(value))
    rows, cols, bits, group_size, zeros, levels = map(int, match.groups("0")[1:7])
    spec = WeightSpec(rows=rows, cols=cols, bits=bits, group_size=group_size, zeros=bool(zeros), levels=Levels(levels))
    return TunedSchedule(match[1], spec, Schedule.parse(value))


def _owners(section: dict[str, str]) -> Owners:
    return tuple(pair for pair in section.items() if pair[0].startswith(OWNER_KEY))


def _panels(text: str | None) -> Panels | None:
    return None if text is None else NO_PANELS if text == NO_PANELS else Microkernel.parse(text)


def _core_tuning(name: str, section: dict[str, str], origin: str) -> CoreTuning:
    where = f"[{name}] of the kcfg {origin}"
    if section.get("isa") not in ISAS:
        raise MissingKernelError(f"Missing kernel: isa in {where} is not one of {', '.join(ISAS)}", _RETUNE)
    return CoreTuning(
        core_id=name.removeprefix(CORE_PREFIX),
        isa=ISAS[section["isa"]],
        schedules=tuple(_tuned_schedule(*pair, where) for pair in section.items() if pair[0].startswith(PHASES)),
        panels=_panels(section.get(PANELS_KEY)),
        attention=AttentionSchedule.parse(section[ATTENTION_KEY]) if ATTENTION_KEY in section else None,
        owners=_owners(section),
        is_measured=section.get("measured", "").lower() == "true",
        notes=tuple(
            pair
            for pair in section.items()
            if not pair[0].startswith((*PHASES, PANELS_KEY, ATTENTION_KEY, OWNER_KEY, "isa", "measured"))
        ),
    )


def tuning_of(kcfg: Kcfg | None, table_bits: int | None = None) -> Tuning:
    """`table_bits` overrides the kcfg's."""
    if kcfg is None:
        return UNTUNED.with_table_bits(table_bits)
    head = dict(kcfg.sections.get("tmac", {}))
    cpus, threads, stated_bits, _ = (head.pop(key, None) for key in ("cpus", "threads", "table_bits", "version"))
    cores = {name: section for name, section in kcfg.sections.items() if name.startswith(CORE_PREFIX)}
    return Tuning(
        cores=tuple(_core_tuning(name, section, kcfg.origin) for name, section in cores.items()),
        cpus=None if cpus is None else tuple(parse_cpus(cpus) or ()),
        threads=int(threads) if threads and threads.isdecimal() and len(threads) < 10 else None,
        table_bits=int(stated_bits or 8),
        owners=_owners(head),
        notes=tuple(pair for pair in head.items() if not pair[0].startswith(OWNER_KEY)),
        origin=kcfg.origin,
    ).with_table_bits(table_bits)


def _notes(notes: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A device's own words must stay one value."""
    return {key: " ".join(re.sub("[#;]", " ", text).split()) for key, text in notes}


def tuning_sections(tuning: Tuning) -> Sections:
    head = {"version": VERSION, **_notes(tuning.notes), **dict(tuning.owners)}
    if tuning.cpus:
        head["cpus"] = format_cpus(tuning.cpus)
    if tuning.threads:
        head["threads"] = str(tuning.threads)
    if tuning.table_bits != UNTUNED.table_bits:
        head["table_bits"] = str(tuning.table_bits)
    sections = {"tmac": head}
    for core in tuning.cores:
        sections[CORE_PREFIX + core.core_id] = {
            **_notes(core.notes),
            "isa": core.isa.name,
            "measured": str(core.is_measured).lower(),
            **{f"{tuned.phase}.{tuned.spec.name}": str(tuned.schedule) for tuned in core.schedules},
            **({PANELS_KEY: panels_text(core.panels)} if core.panels else {}),
            **({ATTENTION_KEY: str(core.attention)} if core.attention else {}),
            **dict(core.owners),
        }
    return sections


def kcfg_of(tuning: Tuning, tilings: Kcfg | None = None) -> Kcfg:
    """T-MAC's sections of `tilings` are kept word for word, because its runtime reads more of them than tmac does."""
    sections = tilings.sections if tilings else {}
    others = {name: keys for name, keys in sections.items() if name != "tmac" and not name.startswith(CORE_PREFIX)}
    return Kcfg(others | tuning_sections(tuning))
