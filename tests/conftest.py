import os
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest
from hypothesis import HealthCheck, settings

from tests.support import HUB_MODEL, fork_server, require, shared, tmac, unavailable
from tests.support.machine import Machine
from tests.support.models import tiny_model, trained_model
from tests.support.real_adbd import RealAdbd
from tests.support.servers import OTHER_PHONES, AdbServer, Sshd
from tests.support.stock import quantized, real_float16
from tmac_py import TmacError
from tmac_py.base import cache
from tmac_py.devices.local import Host, Qemu
from tmac_py.model.argument import identify
from tmac_py.values.instructions import Instruction
from tmac_py.values.isa import ISAS

WITHOUT_LLAMA_CPP = ("base", "kernels", "reference")
SLOW_FIXTURES = {"machines", "qemu_with_sme2", "hub_model"}
"""Of stand-in devices, emulators and real models."""

pytest_plugins = ["pytester"]
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
for name in ("TMAC_KCFG_FILE", *OTHER_PHONES):
    os.environ.pop(name, None)
os.environ["TMAC_CACHE_DIR"] = str(cache.root())  # pytester moves HOME, and everything would be built again
if "PYTEST_XDIST_WORKER" in os.environ:  # with the other workers on the cores, torch's spinning threads would crawl
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=sys.platform == "linux")  # macOS's libraries do not survive a fork
def forks():
    with fork_server.serving() as os.environ[fork_server.ADDRESS]:
        fork_server.fork_the_converter()
        yield


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny") / "checkpoint"
    tiny_model(folder)
    return folder


@pytest.fixture(scope="session")
def tiny(tiny_checkpoint):
    """A packed 2-bit Llama with 14 INT_N tensors. Its kcfg is `tiny.with_suffix(".kcfg.ini")`."""
    tmac("pack", tiny_checkpoint, "-o", tiny_checkpoint.parent / "tiny.gguf")
    return tiny_checkpoint.parent / "tiny.gguf"


@pytest.fixture(scope="session")
def square(tmp_path_factory):
    """A model with one shape, which is quick to tune."""
    folder = tmp_path_factory.mktemp("square")
    tiny_model(folder / "checkpoint", intermediate_size=128, num_key_value_heads=4)
    tmac("pack", folder / "checkpoint", "-o", folder / "model.gguf", "--output-type", "f16")
    return folder / "model.gguf"


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A float Llama of three blocks. `trained / "text.txt"` is what it has learnt from."""
    return trained_model(tmp_path_factory.mktemp("trained") / "model")


@pytest.fixture(scope="session")
def hub_model():
    try:
        identify(HUB_MODEL)
    except TmacError as error:
        unavailable(str(error))
    return HUB_MODEL


@pytest.fixture(scope="session")
def real_q4_0(hub_model, tmp_path_factory):
    return quantized(real_float16(hub_model, tmp_path_factory.mktemp("real")), "Q4_0", "--allow-requantize")


@pytest.fixture(scope="session")
def real_2_bit(tmp_path_factory, hub_model):
    folder = tmp_path_factory.mktemp("real")
    subprocess.run([sys.executable, shared("checkpoints/assemble.py"), folder / "checkpoint"], check=True)
    tmac("pack", folder / "checkpoint", "-o", folder / "model.gguf")
    return folder / "model.gguf"


@pytest.fixture(params=list(ISAS))
def isa_and_device(request):
    """Each instruction set on the oldest CPU that should run it."""
    isa, host = ISAS[request.param], Host()
    if isa.arch == "aarch64":
        require("qemu-aarch64")
        return isa, Qemu({"neon": "cortex-a53", "neon-dotprod": "cortex-a76", "neon-i8mm": "max"}[isa.name])
    return isa, host if isa.needs <= host.description.cpu.features else _emulated_x86(isa)


@pytest.fixture
def qemu_with_sme2(tmp_path, monkeypatch):
    """Debian's is too old. This takes its place for every device that the test opens."""
    if not (program := os.environ.get("TMAC_TEST_NEW_QEMU")):
        unavailable("TMAC_TEST_NEW_QEMU names no qemu-aarch64 of version 10.1 or later")
    (folder := tmp_path / "new-qemu").mkdir()
    (folder / "qemu-aarch64").symlink_to(program)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def _emulated_x86(isa):
    require("qemu-x86_64")
    device = Host()
    device.launcher = lambda: ["qemu-x86_64", "-cpu", "Haswell-noTSX"]
    return device


def _isa_of(item):
    return getattr(getattr(item, "callspec", None), "params", {}).get("isa_and_device")


def _mark_needs(item):
    if isa := _isa_of(item):
        item.add_marker(ISAS[isa].symbol)
    is_emulated = (isa and ISAS[isa].arch == "aarch64") or "qemu" in item.name
    if is_emulated or SLOW_FIXTURES.intersection(item.fixturenames) or item.get_closest_marker("conda"):
        item.add_marker("slow")
    if item.path.parent.name not in WITHOUT_LLAMA_CPP:
        item.add_marker("llama_cpp")


@pytest.hookimpl(tryfirst=True)  # before -m is applied
def pytest_collection_modifyitems(config, items):
    """qemu has no VNNI, so those kernels are tested only on a CPU that has it. Nor are conda-forge's programs at hand
    for ARM."""
    host = Host().description
    with_vnni = (isa for isa in ISAS.values() if isa.byte_dot is Instruction.VPDPBUSD)
    lacked = {isa.name for isa in with_vnni if not isa.needs <= host.cpu.features}

    def is_absent(item):
        return _isa_of(item) in lacked or (item.get_closest_marker("conda") and host.arch != "x86_64")

    for item in items:
        _mark_needs(item)
    config.hook.pytest_deselected(items=list(filter(is_absent, items)))
    items[:] = [item for item in items if not is_absent(item)]


@pytest.fixture
def machines(tmp_path_factory):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(closing(Machine(tmp_path_factory.mktemp("machine"), **options)))


@pytest.fixture
def adb(tmp_path_factory, monkeypatch, machines):
    with closing(AdbServer(tmp_path_factory.mktemp("adb"))) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def phone(adb, machines):
    """The daemon of one attached big.LITTLE phone."""
    return adb.attach(machines())


@pytest.fixture
def real_adbd(tmp_path_factory, monkeypatch, machines):
    with ExitStack() as stack:

        def start(machine):
            daemon = stack.enter_context(closing(RealAdbd(machine, tmp_path_factory.mktemp("adb"))))
            for name, value in daemon.environment.items():
                monkeypatch.setenv(name, value)

        yield start


@pytest.fixture
def sshd(tmp_path_factory, monkeypatch, machines):
    with ExitStack() as stack:

        def start(machine=None):
            server = stack.enter_context(closing(Sshd(tmp_path_factory.mktemp("ssh"), machine)))
            monkeypatch.setenv("PATH", server.environment["PATH"])

        yield start
