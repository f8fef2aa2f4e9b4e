import pytest
from tabulate import tabulate

_ROWS = pytest.StashKey[list[dict[str, object]]]()


@pytest.fixture
def record(request, benchmark):
    """Keeps a row of results for the closing table and for --benchmark-json."""

    def keep(row):
        benchmark.extra_info.update(row)
        request.config.stash.setdefault(_ROWS, []).append(row)

    return keep


def pytest_terminal_summary(terminalreporter, config):
    rows = config.stash.get(_ROWS, [])
    for columns in dict.fromkeys(tuple(row) for row in rows):
        terminalreporter.write_line("\n" + tabulate([row for row in rows if tuple(row) == columns], "keys"))
