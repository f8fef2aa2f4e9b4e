"""kcfg.ini: T-MAC's section for each shape, and tmac's own sections. kernels/runtime/kcfg.c reads the same syntax."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Self

from tmac_py.base.errors import InputError, KcfgError
from tmac_py.base.files import copy_file, read_text, write_text
from tmac_py.base.progress import note
from tmac_py.formats.kcfg_keys import correction
from tmac_py.values.layout import Layout
from tmac_py.values.scale_format import Levels
from tmac_py.values.specs import WeightSpec
from tmac_py.values.tuning import GGML, OURS, OWNER_KEY

VERSION = "1"
KCFG_VARIABLE = "TMAC_KCFG_FILE"
CORE_PREFIX = "tmac.core."
Sections = dict[str, dict[str, str]]
_SHAPE_SECTION = re.compile(r"qgemm_lut_t(\d{1,9})_int8_m(\d{1,9})_k(\d{1,9})_n1_b([1-4])", re.ASCII)
THREAD_TAGS = (1, 4, 8, 16)  # the order in which T-MAC's runtime tries them


def _section_name(rows: int, cols: int, bits: int, threads: int = 1) -> str:
    return f"qgemm_lut_t{threads}_int8_m{rows * bits}_k{cols}_n1_b{bits}"


def _section(layout: Layout) -> dict[str, str]:
    spec = layout.spec
    values = {
        "bm": layout.bm,
        "simd_n_in": 16,
        "simd_n_out": 8,
        "kfactor": layout.kfactor,
        "group_size": spec.group_size or 128,  # T-MAC's filler for a single scale
        "lut_scales_size": spec.cols // (32 if layout.kfactor % 16 else 64),
        "scales_size": spec.float_count,
        "n_tile_num": spec.rows * spec.bits // layout.bm,
    }
    return {key: str(value) for key, value in values.items()}


def kcfg_path(given: str | Path | None) -> Path | None:
    """The kcfg that is given, or else the one that the environment names, if any."""
    name = given or os.environ.get(KCFG_VARIABLE)
    return Path(name) if name else None


def _lowered(text: str) -> str:
    """ASCII letters only, as in C."""
    return text.encode().lower().decode()


def parse_sections(text: str, origin: str) -> Sections:
    sections: Sections = {}
    current = None
    for number, raw in enumerate(text.split("\n"), 1):
        line = re.split("[#;]", raw)[0].strip()
        if line.startswith("[") and line.endswith("]"):
            current = sections.setdefault(name := line[1:-1].strip(), {})
            if re.match(r"qgemm_lut_|tmac$|tmac\.core\.", _lowered(name)) and not re.match(
                r"qgemm_lut_[^A-Z]*$|tmac($|\.core\.)", name
            ):
                raise KcfgError(
                    f"Line {number} of the kcfg {origin} names a section in capitals, which no runtime would find",
                    "Write it in small letters",
                )
        elif current is not None and (pair := re.fullmatch(r"([^=:]*)[=:](.*)", line)):
            key, value = _lowered(pair[1].strip()), pair[2].strip()
            if current.setdefault(key, value) != value:
                raise KcfgError(
                    f"Line {number} of the kcfg {origin} gives {key} a second, different value", "Delete one of the two"
                )
        elif line:
            raise KcfgError(
                f"Line {number} of the kcfg {origin} is neither a [section] nor a key = value in one: {line[:60]!r}",
                "Correct it, or use the kcfg that `tmac pack` wrote",
            )
    return sections


@dataclass(frozen=True)
class Kcfg:
    sections: Sections
    origin: str = ""

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists():
            raise KcfgError(f"The kcfg {path} does not exist", "Correct --kcfg or TMAC_KCFG_FILE, or leave both out")
        kcfg = cls(parse_sections(read_text(path, max_mib=1), str(path)), str(path))
        if (version := kcfg.sections.get("tmac", {}).get("version", VERSION)) != VERSION:
            fix = "Upgrade tmac" if version.isdecimal() else "Write the values of a kcfg plainly, without quotes"
            raise KcfgError(f"The kcfg {path} has version {version}, and this tmac reads {VERSION}", fix)
        if (bits := kcfg.sections.get("tmac", {}).get("table_bits", "8")) not in ("8", "16"):
            raise KcfgError(f"The kcfg {path} gives table_bits as {bits[:20]!r}", "Make it 8 or 16")
        for name, section in kcfg.sections.items():
            for key, value in section.items():
                if remedy := correction(name, key):
                    where = f"{key[:40]} in [{name[:60]}] of the kcfg {path}"
                    raise KcfgError(f"{where} is misspelt or in the wrong section, and would do nothing", remedy)
                is_ours = name == "tmac" or name.startswith(CORE_PREFIX)
                if is_ours and key.startswith(OWNER_KEY) and value not in (OURS, GGML):
                    raise KcfgError(f"The kcfg {path} gives {key[:40]} as {value[:20]!r}", f"Make it {OURS} or {GGML}")
        if not kcfg.layouts() and "tmac" not in kcfg.sections:
            raise KcfgError(f"{path} has no [qgemm_lut_...] or [tmac] section", "Give a kcfg.ini of T-MAC or of tmac")
        return kcfg

    @classmethod
    def chosen(cls, path: Path | None) -> Self | None:
        return cls.read(chosen) if (chosen := kcfg_path(path)) else None

    @classmethod
    def of_layouts(cls, layouts: Iterable[Layout]) -> Self:
        sections: Sections = {}
        for layout in layouts:
            sections.setdefault(_section_name(layout.spec.rows, layout.spec.cols, layout.spec.bits), _section(layout))
        return cls(sections)

    @property
    def has_tilings(self) -> bool:
        return any(map(_SHAPE_SECTION.fullmatch, self.sections))

    def text(self) -> str:
        return "".join(
            f"[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in section.items()) + "\n"
            for name, section in self.sections.items()
        )

    def write(self, path: Path) -> None:
        """A kcfg may be the only record of a tiling or a tuning, so one that holds more is set aside, not lost."""
        if path.exists() and (loss := self._would_lose(path)):
            backup = next(name for n in count(1) if not (name := path.with_name(f"{path.name}.{n}.bak")).exists())
            copy_file(path, backup)
            note(f"The earlier {path} {loss}, and is kept as {backup}")
        write_text(path, self.text())

    def write_unless_covered(self, path: Path) -> None:
        """Leaves alone a file that already has these tilings, and perhaps tuned schedules too."""
        with suppress(InputError):
            if set(self.layouts()) <= set(self.read(path).layouts()):
                return
        self.write(path)

    def _would_lose(self, path: Path) -> str | None:
        """None if all that the file holds is here too, or is the same device's earlier tuning of the same shapes."""
        try:
            old = self.read(path)
            if not set(old.layouts()) <= set(self.layouts()):
                return "describes other tensors"
        except InputError:
            return "is no kcfg that tmac reads"
        device = old.sections.get("tmac", {}).get("device")
        if device not in (None, self.sections.get("tmac", {}).get("device")) or old.sections.keys() - self.sections:
            return "holds another device's tuning"
        has_other_keys = any(keys.keys() - self.sections[name] for name, keys in old.sections.items())
        return (
            "holds other shapes, settings or comments"
            if has_other_keys or re.search("[#;]", read_text(path, 1))
            else None
        )

    def sections_of_layouts(self) -> dict[str, Layout]:
        matches = [match for name in self.sections if (match := _SHAPE_SECTION.fullmatch(name))]
        return {x[0]: self._layout(x[0], int(x[2]) // int(x[4]), int(x[3]), int(x[4])) for x in matches}

    def layouts(self) -> list[Layout]:
        return list(self.sections_of_layouts().values())

    def layout_for(self, rows: int, cols: int, bits: int) -> Layout:
        for threads in THREAD_TAGS:
            if (name := _section_name(rows, cols, bits, threads)) in self.sections:
                return self._layout(name, rows, cols, bits)
        raise KcfgError(
            f"The kcfg {self.origin} is for another model: it has no section for {rows} x {cols} at {bits} bits",
            "Use this model's own kcfg",
        )

    def check_fits(self, specs: Iterable[WeightSpec]) -> None:
        """A kcfg has one section per shape, so it need only match one of the tensors that share a shape. One that
        holds only tuning fits any model. T-MAC's sections say nothing of levels."""
        known = dict.fromkeys(replace(spec, levels=Levels.EVEN) for spec in specs if self.has_tilings)
        for spec in known:
            described = self.layout_for(spec.rows, spec.cols, spec.bits).spec
            if described not in known:
                raise KcfgError(
                    f"The kcfg {self.origin} is for another model: it describes {described}, and this one has {spec}",
                    "Use this model's own kcfg",
                )

    def check_tiling(self, layouts: Iterable[Layout]) -> None:
        """For T-MAC's runtime, which takes the tiling from the kcfg and cannot see the file's own."""
        for layout in layouts:
            if (stated := self.layout_for(layout.spec.rows, layout.spec.cols, layout.spec.bits)) != layout:
                raise KcfgError(
                    f"The kcfg {self.origin} gives {layout.spec} bm {stated.bm} and kfactor {stated.kfactor}, and the "
                    f"file has {layout.bm} and {layout.kfactor}, so this llama-cli would write gibberish",
                    "Pack the model again with `tmac pack --kcfg`",
                )

    def _count(self, section: str, key: str) -> int:
        value = self.sections[section].get(key)
        # A leading zero is refused: T-MAC's runtime reads it as octal and its converter as decimal.
        if value is None or not re.fullmatch(r"[1-9][0-9]{0,8}", value):
            raise KcfgError(
                f"{key} in [{section}] of the kcfg {self.origin} is {'missing' if value is None else repr(value)}",
                "Make it a positive whole number with no leading zero",
            )
        return int(value)

    def _layout(self, name: str, rows: int, cols: int, bits: int) -> Layout:
        bm, kfactor, group, floats = (self._count(name, key) for key in ("bm", "kfactor", "group_size", "scales_size"))
        try:
            spec = WeightSpec(rows=rows, cols=cols, bits=bits, group_size=0 if floats == 1 else group, zeros=False)
            layout = Layout(replace(spec, zeros=floats == 2 * spec.float_count), bm, kfactor)
        except InputError as error:
            raise KcfgError(f"In [{name}] of the kcfg {self.origin}: {error.cause}", error.fix) from None
        for key in ("scales_size", "n_tile_num", "simd_n_in", "simd_n_out"):
            if key in self.sections[name] and str(self._count(name, key)) != (expected := _section(layout)[key]):
                raise KcfgError(
                    f"{key} in [{name}] of the kcfg {self.origin} does not fit the other values, which give {expected}",
                    "Use the kcfg that the model was packed with",
                )
        return layout
