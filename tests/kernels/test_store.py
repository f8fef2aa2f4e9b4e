"""The cache of repacked weights. Every run also compares what it ends with against a plain repacking."""

import os
import shutil
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support import require
from tests.support.machine import PROPERTIES
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.compiler import objects, programs, toolchain
from tmac_py.compiler.host import host_isa
from tmac_py.devices.local import Qemu
from tmac_py.values.isa import NEON, NEON_DOTPROD
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.scale_format import SYMMETRIC

WRITTEN, MAPPED, IN_MEMORY = "have been written to", "weights are mapped from", "stay in memory"
FORMAT = KernelFormat(4, 32, SYMMETRIC)


def without_bytes(kernels):
    """The other layouts have the same size."""
    return replace(kernels, defaults=tuple(x for x in kernels.defaults if x.kernels[0].schedule.layout != "bytes"))


def link(isas, folder):
    inputs = [*objects.INCLUDES, f"-I{programs.SOURCES}", Path(__file__).with_name("store_user.c")]
    inputs += objects.kernel_objects([without_bytes(kernels_for(isa, [FORMAT])) for isa in isas], folder)
    inputs += objects.runtime_objects(isas[0], for_program=True)
    return toolchain.link(toolchain.static_target(isas[0]), inputs, folder / "store_user")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return link([host_isa()], tmp_path_factory.mktemp("store"))


@pytest.fixture
def model(tmp_path):
    (tmp_path / "models").mkdir()
    np.random.default_rng(0).integers(0, 64, 3 * 256 * 32 * 18, np.uint8).tofile(path := tmp_path / "models/my model")
    return path


def cache_of(model):
    return model.with_name(f"{model.name}.repacked")


def load(program, model, setting="beside", plan="", launcher=()):
    result = subprocess.run([*launcher, program, model, setting, plan], capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
    return result.stdout


def waiting_writer(program, model):
    process = subprocess.Popen(
        [program, model, "beside", "wait"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    assert process.stdout.readline() == "waiting\n"
    return process


def change_byte(path, at):
    """In place, and with its time of modification put back."""
    before = path.stat()
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, at % before.st_size)[0] ^ 1]), at % before.st_size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_it_is_written_once_beside_the_model_or_in_a_folder(program, model, tmp_path):
    assert load(program, model, "off") == load(program, model, "") == "\n" and not cache_of(model).exists()
    assert WRITTEN in load(program, model) and f"{MAPPED} {cache_of(model)}" in load(program, model)
    assert set(model.parent.iterdir()) == {model, cache_of(model)}
    (namesake := tmp_path / model.name).write_bytes(model.read_bytes()[::-1])
    for expected in (WRITTEN, MAPPED):
        assert all(expected in load(program, own, tmp_path / "new folder") for own in (model, namesake))


def test_the_models_content_decides_and_not_its_times(program, model):
    time.sleep(3.1)  # until its times count as settled, and can spare a reading
    load(program, model)
    stamped = cache_of(model).read_bytes()
    assert any(stamped[40:48]) and MAPPED in load(program, model)
    change_byte(model, -5)
    assert WRITTEN in load(program, model)
    model.write_bytes(model.read_bytes())
    assert MAPPED in load(program, model)


def test_a_second_write_through_a_mapping_shows(program, model):
    """The page is dirty already, so the system would move no time for it."""
    mapped = np.memmap(model, mode="r+")
    mapped[-5] ^= 1
    time.sleep(3.1)
    load(program, model)
    mapped[-5] ^= 1
    mapped.flush()
    assert WRITTEN in load(program, model)


def test_it_is_private_and_its_settings_have_any_case(program, model, tmp_path, monkeypatch):
    monkeypatch.chdir(model.parent)
    assert {load(program, model, word) for word in ("OFF", "Off ", "false", "0")} == {"\n"}
    assert list(model.parent.iterdir()) == [model] and WRITTEN in load(program, model, "BESIDE")
    load(program, model, folder := tmp_path / "folder")
    assert [x.stat().st_mode & 0o077 for x in (cache_of(model), folder, *folder.iterdir())] == [0, 0, 0]


@pytest.mark.parametrize("is_android", [True, False])
def test_android_maps_a_large_model_though_it_has_huge_pages(program, machines, is_android):
    sysfs = {"/sys/kernel/mm/transparent_hugepage/enabled": "always [madvise] never"}
    machine = machines(sysfs=sysfs, properties=PROPERTIES if is_android else {})
    shutil.copy(program, machine.path("/data/program"))
    machine.path("/data/model").write_bytes(bytes(3 * 40960 * 32 * 18))
    script = "LD_PRELOAD= /data/program /data/model '' ''"
    said = subprocess.run([*machine.shell, script], capture_output=True, text=True, check=True).stdout
    assert (WRITTEN in said) == machine.path("/data/model.repacked").exists() == is_android


@pytest.mark.parametrize("at", [0, 8, 16, 24, 32, 5000, -2000], ids=lambda at: f"byte {at}")
def test_a_damaged_one_is_rebuilt(program, model, at):
    load(program, model)
    change_byte(cache_of(model), at)
    assert WRITTEN in load(program, model) and MAPPED in load(program, model)


@pytest.mark.parametrize("kind", ["truncated", "empty", "zeros", "pipe", "link"])
def test_a_torn_or_foreign_one_is_rebuilt(program, model, kind):
    load(program, model)
    path, content = cache_of(model), model.read_bytes()
    whole = path.read_bytes()
    path.unlink()
    makers = {
        "truncated": lambda: path.write_bytes(whole[:-4096]),
        "empty": path.touch,
        "zeros": lambda: path.write_bytes(whole[:200].ljust(len(whole), b"\0")),
        "pipe": lambda: os.mkfifo(path),
        "link": lambda: path.symlink_to(model),
    }
    makers[kind]()
    assert WRITTEN in load(program, model) and model.read_bytes() == content


def test_another_layout_of_the_same_size_is_rebuilt(model, tmp_path):
    require("qemu-aarch64")
    program, sizes = link([NEON_DOTPROD, NEON], tmp_path), set()
    for cpu, expected in (("cortex-a76", WRITTEN), ("max", MAPPED), ("cortex-a53", WRITTEN)):
        assert expected in load(program, model, launcher=Qemu(cpu).launcher())
        sizes.add(cache_of(model).stat().st_size)
    assert len(sizes) == 1


def test_a_killed_writer_leaves_nothing_that_is_used_or_that_stays(program, model):
    with waiting_writer(program, model) as writer:
        writer.kill()
    assert not cache_of(model).exists() and len(list(model.parent.iterdir())) == 2
    assert WRITTEN in load(program, model) and set(model.parent.iterdir()) == {model, cache_of(model)}


def test_of_two_writers_the_second_does_without(program, model):
    with waiting_writer(program, model) as first:
        said = load(program, model)
        assert IN_MEMORY in said and "another process is writing it" in said
        assert WRITTEN in first.communicate("\n")[0] and first.returncode == 0
    assert MAPPED in load(program, model)


def test_a_disk_that_fails_midway(program, model):
    assert IN_MEMORY in load(program, model, plan="fail") and list(model.parent.iterdir()) == [model]
    load(program, model)
    change_byte(model, -5)  # so that two matrices come from the old file
    assert IN_MEMORY in load(program, model, plan="fail") and WRITTEN in load(program, model)


def test_a_read_only_folder(program, model):
    require("setpriv")
    without_privilege = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []
    for expected in ("Permission denied", MAPPED):
        for path in (model.parent, *model.parent.iterdir()):
            path.chmod(0o555)
        assert expected in load(program, model, launcher=without_privilege)
        model.parent.chmod(0o755)
        load(program, model)
