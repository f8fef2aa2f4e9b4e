"""Where and how hard a benchmark runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tmac_py.devices.base import Command, Device
from tmac_py.devices.process import Outcome
from tmac_py.diagnosis.logs import diagnose
from tmac_py.intn.kcfg import Kcfg

_MIN_COLD_BYTES = 256 << 20  # phones do not report their system-level cache
_SECONDS = 3 * 3600


@dataclass(frozen=True, slots=True, kw_only=True)
class Setting:
    device: Device
    cpus: Sequence[int]
    """One thread runs on each."""
    kcfg: Kcfg | None = None
    rounds: int | None = None
    """None leaves it to each kind of benchmark."""

    @property
    def is_emulated(self) -> bool:
        return self.device.description.is_emulated

    def cold_bytes(self, tokens: int) -> int:
        """The weights that one sample passes over. With many tokens, where the weights come from no longer matters."""
        if self.is_emulated:
            return 1 << 16
        return max(_MIN_COLD_BYTES, 8 * self.device.description.cache_bytes) // max(1, tokens // 4)

    def round_count(self, usual: int) -> int:
        return self.rounds or (1 if self.is_emulated else usual)

    def run(self, arguments: Sequence[object], name: str, with_kcfg: bool = True) -> Outcome:
        def launch(environment: Mapping[str, str]) -> Outcome:
            return self.device.run(Command(list(map(str, arguments)), _SECONDS, environment, self.cpus))

        if self.kcfg and with_kcfg:
            with self.device.holding({"kcfg.ini": self.kcfg.text().encode()}) as paths:
                outcome = launch({"TMAC_KCFG_FILE": paths["kcfg.ini"]})
        else:
            outcome = launch({})
        if outcome.status != 0:
            raise diagnose(outcome, name)
        return outcome
