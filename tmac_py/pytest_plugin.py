"""The `tmac_device` fixture, which `pytest --tmac-device DEVICE` points at a device."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from tmac_py.base.errors import TmacError

if TYPE_CHECKING:
    from tmac_py.bench.speed import Speed
    from tmac_py.validation.report import Report

__all__ = ["TmacDevice"]
_PATHS = ("kcfg", "program", "llama_src", "output")
_SYNONYMS = {"llama_cli": "program", "llama_args": "arguments"}
_REPEATS = 3
_tests_under_way: list[pytest.FixtureRequest] = []


@dataclass(frozen=True)
class TmacDevice:
    name: str

    def validate(self, model: str | os.PathLike[str], **options: Any) -> "Report":
        """Fails the test with the cause and the fix of any fault. The options are those of `tmac validate`."""
        __tracebackhide__ = True
        from tmac_py.validation.settings import Settings
        from tmac_py.validation.validate import validate

        options = {_SYNONYMS.get(key, key): value for key, value in options.items()}
        options |= {key: Path(options[key]) for key in _PATHS if options.get(key)}
        options["lib_dirs"] = [Path(folder) for folder in options.get("lib_dirs", ())]
        try:
            report = validate(Settings(model=os.fspath(model), device=self.name, **options))
        except TmacError as error:
            failure = str(error)
        else:
            for warning in report.warnings:
                warnings.warn(warning, stacklevel=2)
            if report.passed:
                return report
            failure = str(report)
        pytest.fail(failure, pytrace=False)

    def bench(self, model: str | os.PathLike[str], **options: Any) -> "Speed":
        """Gives pytest-benchmark the time of the model's quantized layers divided by that of llama.cpp's own kernels.

        The options are those of `tmac_py.research.speed`. A test may call it once.
        """
        __tracebackhide__ = True
        from tmac_py.bench.regression import record_ratio
        from tmac_py.bench.speed import speed

        if not _tests_under_way or not _tests_under_way[-1].config.pluginmanager.hasplugin("benchmark"):
            pytest.fail("tmac_device.bench needs a running test, and `pip install pytest-benchmark`.", pytrace=False)
        benchmark, runs = _tests_under_way[-1].getfixturevalue("benchmark"), []

        def measure() -> float:
            runs.append(speed(os.fspath(model), device=self.name, **options))
            return 1 / runs[-1].speedup

        try:
            record_ratio(benchmark, measure, _REPEATS)
        except TmacError as error:
            failure = str(error)
        else:
            middle = sorted(runs, key=lambda run: run.speedup)[len(runs) // 2]
            facts = ("speedup", "baseline", "time_us", "baseline_time_us", "emulated")
            benchmark.extra_info.update({name: getattr(middle, name) for name in facts})
            if middle.emulated:
                warnings.warn(f"{self.name} is emulated, so this is no measure of speed", stacklevel=2)
            return middle
        pytest.fail(failure, pytrace=False)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("tmac").addoption(
        "--tmac-device",
        action="append",
        metavar="DEVICE",
        help="host (the default), android[:SERIAL], ssh:HOST or qemu:CPU; repeat it to run each test on several",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    names = metafunc.config.getoption("--tmac-device") or []
    if "tmac_device" in metafunc.fixturenames:
        metafunc.fixturenames.append("_tmac_test")
        if len(names) > 1:
            metafunc.parametrize("tmac_device", names, indirect=True, scope="session")


@pytest.fixture
def _tmac_test(request: pytest.FixtureRequest) -> Iterator[None]:
    """`tmac_device` lasts for the session, and `bench` needs a fixture of the test that calls it."""
    _tests_under_way.append(request)
    yield
    _tests_under_way.pop()


@pytest.fixture(scope="session")
def tmac_device(request: pytest.FixtureRequest) -> TmacDevice:
    """The device of --tmac-device. If it is missing, `validate` fails the test; nothing is skipped."""
    return TmacDevice(getattr(request, "param", None) or (request.config.getoption("--tmac-device") or ["host"])[0])
