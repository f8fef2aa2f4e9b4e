"""The one way in which a program on a device gets its tuning."""

from collections.abc import Iterator
from contextlib import contextmanager

from tmac_py.devices.base import Device
from tmac_py.formats.kcfg import KCFG_VARIABLE, Kcfg
from tmac_py.formats.kcfg_tuning import kcfg_of
from tmac_py.values.tuning import UNTUNED, Tuning


@contextmanager
def holding_tuning(device: Device, tuning: Tuning, tilings: Kcfg | None = None) -> Iterator[dict[str, str]]:
    """Yields the environment for the program. `tilings` is for a file or a runtime that does not know them itself."""
    if tuning == UNTUNED and tilings is None:
        yield {}
        return
    with device.holding({"kcfg.ini": kcfg_of(tuning, tilings).text().encode()}) as paths:
        yield {KCFG_VARIABLE: paths["kcfg.ini"]}
