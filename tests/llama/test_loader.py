"""llama.cpp's programs by themselves, without the checks that `tmac` makes first."""

import json
import os
import platform
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from gguf import GGUFValue, GGUFValueType

from tests.support import require, tmac, tmac_error
from tests.support.logits import as_t_mac_wrote_it, mean_kl, predictions, rewritten
from tests.support.machine import BIG, LITTLE
from tests.support.models import ENGLISH
from tests.support.programs import llama_programs
from tmac_py.base.files import sha256
from tmac_py.codegen.families import checked_kernel, search_space
from tmac_py.codegen.kernel_set import kernels_for_any_model
from tmac_py.compiler.host import host_isa
from tmac_py.devices.local import Host
from tmac_py.formats.container import PendingTensor, write_container
from tmac_py.formats.dequantized import write_dequantized
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.kcfg_tuning import kcfg_of
from tmac_py.formats.model_file import describing, open_model
from tmac_py.values.isa import AVX2, NEON_DOTPROD
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.tuning import Tuning


def cli_log(model, kcfg, status, launcher=(), isa=None):
    command = [*launcher, llama_programs(isa) / "llama-cli", "-m", model, "-p", "a", "-n", "4", "-st"]
    environment = {**os.environ, "TMAC_KCFG_FILE": str(kcfg)}
    result = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert result.returncode == status and ("Generation:" in result.stdout) == (status == 0), result
    return result.stderr


def refusal(model, kcfg="", **options):
    return cli_log(model, kcfg, 1, **options)


def test_logits_agree_on_every_instruction_set(tiny, tmp_path, isa_and_device):
    isa, device = isa_and_device
    if isa.arch == "x86_64" != platform.machine():
        isa, device = host_isa(), Host()  # llama.cpp for x86 is no use on an ARM machine, and is not built there
    write_dequantized(open_model(tiny), tmp_path / "float.gguf")
    _, found, log = predictions(device, tiny, ENGLISH, isa=isa)
    assert f"14 of 14 INT_N tensors are on the lookup-table kernels ({isa.name}," in log
    assert abs(mean_kl(predictions(Host(), tmp_path / "float.gguf", ENGLISH)[1], found)) <= 0.01


@pytest.mark.parametrize(
    "flags", [["--no-repack"], ["--load-mode", "none"], ["--check-tensors"], ["-ot", ".*=CPU"], ["-t", "1"]], ids=str
)
def test_no_option_takes_tensors_off_the_kernels_or_writes_to_the_file(tiny, flags):
    """--no-repack leaves the output layer to ggml, which rounds as we do only in short batches."""
    before, short = sha256(tiny), ["-ub", 8]
    _, found, log = predictions(Host(), tiny, ENGLISH, flags=[*short, *flags])
    assert "14 of 14 INT_N tensors" in log and sha256(tiny) == before
    np.testing.assert_allclose(found, predictions(Host(), tiny, ENGLISH, flags=short)[1], atol=0.01)


def test_a_file_of_t_macs_runs_with_its_kcfg(tiny, tmp_path):
    old, kcfg = as_t_mac_wrote_it(tiny, tmp_path / "old.gguf"), tiny.with_suffix(".kcfg.ini")
    _, found, log = predictions(Host(), old, ENGLISH, environment={"TMAC_KCFG_FILE": str(kcfg)})
    np.testing.assert_array_equal(found, predictions(Host(), tiny, ENGLISH)[1])
    assert "taken from the kcfg on trust" in log
    assert "Set TMAC_KCFG_FILE" in refusal(old)


@pytest.mark.parametrize("size", [0, 10, 3000, 100_000, -40])
def test_a_truncated_file(tiny, tmp_path, size):
    cut = tmp_path / "cut.gguf"
    cut.write_bytes(tiny.read_bytes()[:size])
    for message in (refusal(cut), tmac_error("run", cut, "-p", "a")):
        assert "is truncated" in message and "Copy it again" in message


@pytest.mark.parametrize("change", [{"rows": 1024}, {"group_size": 128}, {"zeros": False}], ids=str)
@pytest.mark.parametrize("by_t_mac", [False, True])
def test_a_kcfg_for_another_model(tiny, tmp_path, change, by_t_mac):
    kcfg, model = tmp_path / "other.ini", as_t_mac_wrote_it(tiny, tmp_path / "old.gguf") if by_t_mac else tiny
    Kcfg.of_layouts(replace(x, spec=replace(x.spec, **change)) for x in open_model(tiny).layouts.values()).write(kcfg)
    run = tmac("run", model, "-p", "a", "-n", 2, env={"TMAC_KCFG_FILE": kcfg}, status=2 * by_t_mac)
    for message in (cli_log(model, kcfg, int(by_t_mac)), run.stderr):
        assert "is for another model" in message and "Use " in message
        assert ("tmac: error" in message) == by_t_mac  # a file that describes itself can do without


def test_cores_that_would_prefill_by_different_methods_are_refused(phone, tiny, tmp_path):
    kcfg, key = tmp_path / "kcfg.ini", f"prefill.{open_model(tiny).specs[0].name}"
    schedules = {BIG: "direct.r8.t2.u1.p0", LITTLE: "dot.r8.t4.u1.p0"}
    cores = {f"tmac.core.{core}": {"isa": "neon-dotprod", key: schedule} for core, schedule in schedules.items()}
    Kcfg(Kcfg.read(tiny.with_suffix(".kcfg.ini")).sections | cores).write(kcfg)
    message = tmac_error("run", tiny, "-p", "a", "--device", "android", "--kcfg", kcfg, status=1)
    assert "all cores must prefill by one family of kernels" in message


def test_16_bit_tables(tiny, tmp_path):
    path, wide_tables = tmp_path / "kcfg.ini", Tuning(table_bits=16)
    kcfg_of(wide_tables).write(path)
    assert "and 16-bit tables. Build it in" in refusal(tiny, path)
    assert "14 with 16-bit tables" in tmac("run", tiny, "--raw", "-p", "a", "-n", 2, "--table-bits", 16).stderr
    write_dequantized(open_model(tiny), tmp_path / "float.gguf")
    program = llama_programs(host_isa(), wide_tables) / "llama-perplexity"
    exactly = {"environment": {"TMAC_KCFG_FILE": str(path)}, "program": program}  # for the output layer of both
    expected, wide = (predictions(Host(), model, ENGLISH, **exactly)[1] for model in (tmp_path / "float.gguf", tiny))
    narrow = predictions(Host(), tiny, ENGLISH)[1]
    assert np.square(wide - expected).mean() < np.square(narrow - expected).mean() / 10
    path.write_text("[tmac]\ntable_bits = 12")
    assert "Make it 8 or 16" in refusal(tiny, path) and "Make it 8 or 16" in tmac_error("inspect", path)


def test_a_missing_schedule_gives_way_to_the_default_except_in_validation(tiny, tmp_path):
    kcfg, spec = tmp_path / "kcfg.ini", open_model(tiny).specs[0]
    section = {"isa": host_isa().name, f"decode.{spec.name}": "magic.r32.t1.u1.p0"}
    cores = {f"tmac.core.{core_id}": section for core_id in Host().description.cpu.core_types}
    Kcfg(Kcfg.read(tiny.with_suffix(".kcfg.ini")).sections | cores).write(kcfg)
    assert "warning: missing kernel" in (message := cli_log(tiny, kcfg, 0)) and "tmac build --kcfg" in message
    assert "warning: Missing kernel" in tmac("run", tiny, "-p", "a", "-n", 2, "--kcfg", kcfg).stderr
    assert "Missing kernel" in tmac("validate", tiny, "--kcfg", kcfg, "-o", tmp_path, status=1).stdout


def test_validation_fails_a_build_that_lacks_a_tuned_schedule(tiny, tmp_path):
    kcfg, spec, isa = tmp_path / "kcfg.ini", open_model(tiny).specs[0], host_isa()
    linked = kernels_for_any_model(isa, Tuning()).kernels
    format, key = KernelFormat.of(spec), f"decode.{spec.name}"
    absent = next(x for x in search_space(isa, format, "decode") if checked_kernel(isa, format, x) not in linked)
    cores = {f"tmac.core.{core}": {"isa": isa.name, key: str(absent)} for core in Host().description.cpu.core_types}
    Kcfg({"tmac": {}} | cores).write(kcfg)
    flags = ["--kcfg", kcfg, "--llama-cli", llama_programs() / "llama-cli", "-o", tmp_path, "--json"]
    assert json.loads(tmac("validate", tiny, *flags, status=1).stdout)["kind"] == "missing-kernel"


def test_groups_that_no_kernel_takes(tiny, tmp_path):
    def sixteens(layout):
        return replace(layout, spec=replace(layout.spec, group_size=16, zeros=False), kfactor=4)

    model = open_model(tiny)
    layouts = {name: sixteens(layout) for name, layout in model.layouts.items()}
    sizes = {name: layout.nbytes for name, layout in layouts.items()}
    tensors = [
        PendingTensor(x.name, x.shape, x.type_id, sizes[x.name], lambda x=x: [np.zeros(sizes[x.name], "u1")])
        if x.name in sizes
        else model.unchanged(x)
        for x in model.container.tensors
    ]
    write_container(tmp_path / "g16.gguf", describing(model.container.metadata, layouts), tensors, "")
    for message in (refusal(tmp_path / "g16.gguf"), tmac_error("run", tmp_path / "g16.gguf", "-p", "a")):
        assert "issing kernel: groups of 16" in message and "32, 64 or 128" in message


def test_a_newer_format_and_damaged_scales(tiny, tmp_path):
    newer = {"tmac.format_version": GGUFValue(4, GGUFValueType.UINT32)}
    assert "Upgrade tmac" in refusal(rewritten(tiny, tmp_path / "new.gguf", metadata=lambda fields: fields | newer))
    damaged = tmp_path / "nan.gguf"
    damaged.write_bytes(tiny.read_bytes()[:-64] + b"\xff" * 64)
    assert "is infinite or NaN" in refusal(damaged)
    assert "are infinite or NaN" in tmac_error("run", damaged, "-p", "a")


@pytest.mark.slow
def test_a_cpu_without_the_features(tiny):
    require("qemu-aarch64", "qemu-x86_64")
    message = refusal(tiny, launcher=["qemu-aarch64", "-cpu", "cortex-a53"], isa=NEON_DOTPROD)
    assert "this CPU lacks dotprod" in message and "Run `tmac build` for this device" in message
    if platform.machine() == "x86_64":
        assert "this CPU lacks AVX2" in refusal(tiny, launcher=["qemu-x86_64", "-cpu", "Nehalem"], isa=AVX2)
