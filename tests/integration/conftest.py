from pathlib import Path

import pytest

from tests.support import tmac


@pytest.fixture(scope="session")
def plugin():
    return Path(tmac("plugin").stdout.splitlines()[-1])
