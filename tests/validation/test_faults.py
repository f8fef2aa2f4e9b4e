"""Each fault is injected into a stand-in phone, and must be named by `tmac validate` and by the pytest plugin."""

import json
import os
import shlex
import signal
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.support import compile_c, tmac
from tests.support.logits import as_t_mac_wrote_it, rewritten
from tests.support.programs import llama_programs
from tests.support.servers import wait_until
from tmac_py.formats.dequantized import write_dequantized
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import open_model
from tmac_py.values.isa import NEON_DOTPROD

FAULTS = {}


def fault(kind, words):
    return lambda inject: FAULTS.setdefault(inject.__name__, (inject, kind, words))


@dataclass
class Scene:
    adb: object
    machines: object
    model: Path
    folder: Path
    options: dict = field(default_factory=dict)
    phones: list = field(default_factory=list)
    during_run: object = None

    def phone(self, disk="2g", **options):
        self.phones.append(self.adb.attach(self.machines(disk=disk), **options))
        return self.phones[-1]

    def faulty_cli(self, name, target="aarch64-linux-musl", *flags):
        source = Path(__file__).with_name("faulty_cli.c")
        self.options["llama_cli"] = compile_c(source, self.folder / "llama-cli", target, f'-DFAULT="{name}"', *flags)

    def cli_that_reads(self, other_model):
        """The real llama-cli, which in truth computes with other weights."""
        machine, wrapper = self.phone().machine, self.folder / "llama-cli"
        for file in (llama_programs(NEON_DOTPROD) / "llama-cli", other_model):
            machine.path(f"/data/{file.name}").write_bytes(file.read_bytes())
        machine.path("/data/llama-cli").chmod(0o755)
        wrapper.write_text(f'#!/system/bin/sh\nexec /data/llama-cli "$@" -m /data/{shlex.quote(other_model.name)}\n')
        self.options["llama_cli"] = wrapper

    def watch(self):
        def generating():
            return next((pid for pid, words in self.phones[0].machine.processes().items() if is_cli(words)), None)

        def is_cli(words):
            return {"-m", "--temp"} <= set(words) and not any("tmac-launch" in word for word in words)

        if self.during_run:
            threading.Thread(target=lambda: self.during_run(wait_until(generating, 600)), daemon=True).start()


@fault("segfault-loading", "writes into the read-only mapping")
def segfault_while_loading(scene):
    scene.phone()
    scene.faulty_cli("write-to-mapping")


@fault("segfault-loading", "died of SIGSEGV")
def old_adbd_that_hides_the_status(scene):
    scene.phone(is_old=True)
    assert scene.adb.adb("shell", "exit 3").returncode == 0
    scene.faulty_cli("write-to-mapping")


@fault("illegal-instruction", "instructions that this CPU lacks")
def illegal_instruction(scene):
    scene.phone()
    scene.faulty_cli("i8mm")


@fault("out-of-memory", "killed (SIGKILL)")
def killed_for_memory(scene):
    scene.phone()
    scene.during_run = lambda pid: os.kill(pid, signal.SIGKILL)  # as the low-memory killer does


@fault("low-memory", "has 20 in all")
def too_little_memory_to_start(scene):
    scene.phone().machine.set_memory(available=10 << 20, total=20 << 20)


@fault("hang", "waiting for input")
def hang(scene):
    scene.phone()
    scene.faulty_cli("wait")
    scene.options["timeout"] = 3


@fault("gibberish", "exited with 0")
def gibberish(scene):
    scene.cli_that_reads(rewritten(scene.model, scene.folder / "other.gguf", layouts=lambda x: replace(x, kfactor=8)))


@fault("wrong-text", "plausible but wrong")
def plausible_but_wrong(scene):
    model, content = open_model(scene.model), bytearray(scene.model.read_bytes())
    info = next(info for info in model.container.tensors if info.name == "blk.1.ffn_down.weight")
    spec = model.layouts[info.name].spec
    np.frombuffer(content, "<f4", spec.float_count, info.offset + spec.code_bytes)[:] *= 0.2
    (scene.folder / "other.gguf").write_bytes(content)
    scene.cli_that_reads(scene.folder / "other.gguf")


@fault("kernels-unused", "were not used")
def kernels_not_used(scene):
    write_dequantized(open_model(scene.model), scene.folder / "float.gguf")
    scene.cli_that_reads(scene.folder / "float.gguf")


@fault("kcfg", "the kcfg that gives its layout is missing")
def missing_kcfg(scene):
    scene.phone()
    scene.model = as_t_mac_wrote_it(scene.model, scene.folder / "old.gguf")


@fault("kcfg", "is for another model")
def kcfg_of_another_model(scene):
    scene.phone()
    layouts = open_model(scene.model).layouts.values()
    scene.options["kcfg"] = scene.folder / "kcfg.ini"
    Kcfg.of_layouts(replace(x, spec=replace(x.spec, rows=1024)) for x in layouts).write(scene.options["kcfg"])


@fault("kcfg", "is for another device")
def kcfg_of_another_phone(scene):
    scene.phone()
    own, scene.options["kcfg"] = Kcfg.read(scene.model.with_suffix(".kcfg.ini")), scene.folder / "kcfg.ini"
    Kcfg(own.sections | {"tmac.core.41-d82-0": {"isa": "neon-dotprod"}}).write(scene.options["kcfg"])


@fault("truncated-push", "arrived truncated")
def truncated_push(scene):
    scene.phone().truncate_over = 100_000


@fault("disk-full", "is full")
def full_disk(scene):
    scene.phone(disk="1m")


@fault("missing-library", "libomp.so")
def missing_shared_library(scene):
    scene.phone().machine.write("/system/lib64/libc.so", "")
    (scene.folder / "omp.c").write_text("int omp;")
    library = compile_c(scene.folder / "omp.c", scene.folder / "libomp.so", "aarch64-linux-musl", "-shared")
    linking = ["-dynamic", "-Wl,--dynamic-linker=/system/bin/linker64", "-Wl,--no-as-needed", "-L.", "-lomp"]
    scene.faulty_cli("none", "aarch64-linux-musl", *linking)
    library.unlink()


@fault("wrong-abi", "is built for x86_64")
def host_binary(scene):
    scene.phone()
    scene.faulty_cli("none", "x86_64-linux-musl")


@fault("link-lost", "was lost while llama-cli ran")
def link_lost(scene):
    phone = scene.phone()
    scene.during_run = lambda _: phone.unplug()


@fault("no-device", "No device is attached")
def no_device(scene):
    assert "\tdevice" not in scene.adb.adb("devices").stdout


@fault("several-devices", "More than one device")
def two_devices(scene):
    scene.phone(), scene.phone()


@fault("unauthorized", "has not accepted")
def unauthorized(scene):
    scene.phone(is_authorized=False)


@pytest.mark.parametrize("name", FAULTS)
def test_is_named_by_the_command_and_by_the_plugin(adb, machines, tiny, tmp_path, pytester, name):
    (inject, kind, words), scene = FAULTS[name], Scene(adb, machines, tiny, tmp_path)
    inject(scene)
    flags = [word for key, value in scene.options.items() for word in (f"--{key.replace('_', '-')}", value)]
    scene.watch()
    result = tmac("validate", scene.model, "--device", "android", *flags, "-o", tmp_path / "out", "--json", status=1)
    report = json.loads(result.stdout)
    assert report["kind"] == kind and words in report["cause"] and report["fix"], report
    assert ElementTree.parse(tmp_path / "out/junit.xml").find("testcase/failure").get("type") == kind
    assert report["cause"] in (tmp_path / "out/report.txt").read_text()

    for phone in scene.phones:
        wait_until(lambda phone=phone: not phone.machine.processes(), 30)
        if not phone.is_plugged:
            adb.plug_in(phone)
    options = {key: str(value) if isinstance(value, Path) else value for key, value in scene.options.items()}
    options["output"] = str(tmp_path / "plugin")
    pytester.makepyfile(f"def test_model(tmac_device):\n    tmac_device.validate({str(scene.model)!r}, **{options!r})")
    scene.watch()
    outcome = pytester.runpytest_subprocess("--tmac-device", "android")
    outcome.assert_outcomes(failed=1)
    assert words in outcome.stdout.str() and f"fix: {report['fix']}" in outcome.stdout.str()
