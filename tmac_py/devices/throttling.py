"""What slows a device down: its heat, its battery and the caps on its clocks. Each measurement records them."""

import re
from dataclasses import dataclass, field

from tmac_py.formats.cpuinfo import SYSFS
from tmac_py.values.cpu import format_cpus

# Android's shell may not read the thermal zones, and other systems have no dumpsys. Every read is optional.
SCRIPT = f"""exec 2>/dev/null
dumpsys battery; dumpsys thermalservice
for z in /sys/class/thermal/thermal_zone*; do read n < $z/type && read v < $z/temp && echo "zone $n $v"; done
for b in /sys/class/power_supply/BAT*; do read v < $b/capacity && read s < $b/status && echo "battery $v $s"; done
for c in {SYSFS}/cpu[0-9]*; do read v < $c/cpufreq/scaling_max_freq && echo "cap ${{c##*cpu}} $v"; done; true"""


@dataclass(frozen=True, slots=True, kw_only=True)
class Throttling:
    """None is what the device does not tell."""

    cpu_celsius: float | None = None
    """Of the hottest sensor."""
    battery_celsius: float | None = None
    battery_percent: int | None = None
    is_plugged_in: bool | None = None
    thermal_status: int | None = None
    """Android's: 0 is cool, and from 1 to 6 it throttles more and more."""
    frequency_caps_khz: dict[str, int] = field(default_factory=dict)
    """By lists of cores."""

    def __str__(self) -> str:
        power = {True: " and plugged in", False: " and unplugged", None: ""}[self.is_plugged_in]
        facts = [
            self.cpu_celsius is not None and f"CPU at {self.cpu_celsius:.0f} °C",
            self.battery_percent is not None and f"battery at {self.battery_percent}%{power}",
            self.battery_celsius is not None and f"battery at {self.battery_celsius:.0f} °C",
            bool(self.thermal_status) and f"thermal status {self.thermal_status}",
            *(f"cores {cpus} capped at {khz / 1e6:.2f} GHz" for cpus, khz in self.frequency_caps_khz.items()),
        ]
        return ", ".join(fact for fact in facts if fact)


def parse_throttling(output: str) -> Throttling:
    def found(pattern: str, text: str = output) -> list[str]:
        return re.findall(pattern, text, re.MULTILINE)

    current = output.rpartition("Current temperatures")[2]  # the cached ones come first, and may be hours old
    heat = [float(x) for x in found(r"Temperature\{mValue=(\d+(?:\.\d+)?), mType=0,", current)]
    heat += [int(x) / 1000 for x in found(r"^zone \S*(?i:cpu|soc|pkg|core)\S* (\d{4,6})$")]
    plugs = [x == "true" for x in found(r"^ +\w+ powered: (\w+)")]
    plugs += [x != "Discharging" for x in found(r"^battery \d+ (.+)")]
    caps: dict[int, list[int]] = {}
    for cpu, khz in re.findall(r"^cap (\d+) (\d+)$", output, re.MULTILINE):
        caps.setdefault(int(khz), []).append(int(cpu))
    return Throttling(
        cpu_celsius=max(heat, default=None),
        battery_celsius=next((int(x) / 10 for x in found(r"^ +temperature: (-?\d+)$")), None),
        battery_percent=next(map(int, found(r"^(?: +level:|battery) (\d+)")), None),
        is_plugged_in=any(plugs) if plugs else None,
        thermal_status=next(map(int, found(r"^Thermal Status: (\d+)")), None),
        frequency_caps_khz={format_cpus(cpus): khz for khz, cpus in caps.items()},
    )
