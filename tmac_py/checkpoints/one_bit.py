"""tmac's own extension of gptq_v2 to 1 bit. docs/formats.md describes it."""

from typing import Any

import numpy as np

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.config import GptqConfig
from tmac_py.checkpoints.gptq import Gptq
from tmac_py.checkpoints.tensor_store import TensorStore
from tmac_py.values.weights import Array

METHOD, VERSION_KEY, VERSION = "tmac", "tmac_version", 1


def check_version(settings: dict[str, Any], *versions: int) -> None:
    if settings.get(VERSION_KEY) not in versions:
        raise InputError(
            f"The checkpoint's {VERSION_KEY} is {settings.get(VERSION_KEY)!r}, and this tmac reads "
            + " and ".join(map(str, versions)),
            "Upgrade tmac",
        )


class OneBitGptq(Gptq):
    bit_widths = (1, *Gptq.bit_widths)

    def __init__(self, store: TensorStore, settings: dict[str, Any]) -> None:
        check_version(settings, VERSION)
        super().__init__(store, GptqConfig(settings | {"checkpoint_format": "gptq_v2"}))
        self.name = "tmac 1-bit GPTQ"

    def _zero_points(self, module: str, rows: int, bits: int) -> Array:
        stored = super()._zero_points(module, rows, bits)
        return stored + np.float32(0.5) if bits == 1 else stored
