from pathlib import Path

import pytest

from tests.support import tmac
from tests.support.stock import quantized, real_float16


@pytest.fixture(scope="session")
def plugin():
    return Path(tmac("plugin").stdout.splitlines()[-1])


@pytest.fixture(scope="session")
def real_q4_0(hub_model, tmp_path_factory):
    return quantized(real_float16(hub_model, tmp_path_factory.mktemp("real")), "Q4_0", "--allow-requantize")
