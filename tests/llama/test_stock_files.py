"""Stock GGUFs on the kernels, unconverted. With --no-repack the same file runs on ggml's own kernels."""

import functools
import json
import os
import platform
import re
import shutil
import subprocess

import numpy as np
import pytest
from gguf import GGUFValue, GGUFValueType

from tests.support import require, tmac, tmac_error
from tests.support.families import gptq_model
from tests.support.logits import predictions
from tests.support.models import ENGLISH, tiny_model
from tests.support.packing import pack
from tests.support.programs import llama_programs
from tests.support.stock import (
    all_on_tmac,
    as_float16,
    assert_agrees,
    on_ggml,
    quantized,
    real_float16,
    short_predictions,
    split,
)
from tmac_py import TmacError
from tmac_py.base.files import sha256
from tmac_py.compiler.host import host_isa
from tmac_py.devices.local import Host
from tmac_py.devices.select import open_device
from tmac_py.formats.container import write_container
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.kcfg_tuning import tuning_of
from tmac_py.formats.model_file import open_gguf
from tmac_py.llama_run.kernel_choice import placement_rows
from tmac_py.values.block_types import GGML_TYPES
from tmac_py.witness import stock_gguf as stock_witness

pytestmark = pytest.mark.slow

WIDE = {"hidden_size": 256, "num_hidden_layers": 1, "vocab_size": 403}  # the output layer's last tile is not full
WITH_A_BUILD_EACH = pytest.mark.parametrize(
    "isa_and_device", ["avx2", "avx512", "neon", "neon-dotprod", "neon-i8mm"], indirect=True
)
cached_on_ggml, cached_quantized = functools.cache(on_ggml), functools.cache(quantized)


@pytest.fixture(scope="module")
def float16(tmp_path_factory):
    tiny_model(folder := tmp_path_factory.mktemp("stock") / "model", bits=4, **WIDE)
    return as_float16(pack(folder, no_check=True, output_type="f16", embedding_type="f16")[0])


@pytest.fixture(scope="module")
def wide_experts(tmp_path_factory):
    """Tied, in float16, and wide enough for every type's blocks."""
    sizes = {"hidden_size": 256, "moe_intermediate_size": 256, "num_hidden_layers": 1, "head_dim": 64}
    gptq_model(folder := tmp_path_factory.mktemp("stock") / "model", "qwen3_moe", tie_word_embeddings=True, **sizes)
    return as_float16(pack(folder, no_check=True, output_type="f16")[0])


@pytest.fixture(scope="module")
def experts(tmp_path_factory):
    """Tied, in Q2_0."""
    gptq_model(folder := tmp_path_factory.mktemp("stock") / "model", "qwen3_moe", tie_word_embeddings=True)
    return quantized(as_float16(pack(folder, no_check=True, output_type="f16")[0]), "Q2_0")


@pytest.fixture(scope="module")
def mixed(float16):
    """Q2_0, but for a Q4_0 and an F16 matrix."""
    flags = "--tensor-type", "attn_v=q4_0", "--output-tensor-type", "f16", "--token-embedding-type", "q2_0"
    (copy := float16.with_name("mixed.gguf")).write_bytes(float16.read_bytes())
    return quantized(copy, "Q2_0", *flags)


@pytest.fixture
def target(isa_and_device):
    isa, device = isa_and_device
    isa, device = (host_isa(), Host()) if isa.arch == "x86_64" != platform.machine() else (isa, device)
    return {"isa": isa, "device": device}


@WITH_A_BUILD_EACH
@pytest.mark.parametrize("kind", GGML_TYPES)
def test_logits_agree_with_ggmls_kernels(float16, kind, target, tmp_path):
    path = cached_quantized(float16, kind)
    found, log = short_predictions(path, environment=all_on_tmac(tmp_path), **target)
    assert f"8 of 8 {kind} tensors are on the lookup-table kernels ({target['isa'].name}," in log
    assert "hold 100% of the matrices' bytes" in log
    assert_agrees(cached_on_ggml(path), found)


@WITH_A_BUILD_EACH
def test_the_grid_types_go_to_panels_in_a_prompt(float16, target):
    """The others cannot be made without an importance matrix."""
    found, log = short_predictions(path := cached_quantized(float16, "IQ3_S"), **target)
    assert "the panels ran" in log and "tmac reads the type only in long prompts" in log
    assert_agrees(cached_on_ggml(path), found)


@pytest.mark.parametrize(("kcfg", "flags"), [("kernels.iq3_s = ggml", []), ("", ["-ub", 8]), ("", ["--no-repack"])])
def test_the_grid_types_otherwise_stay_with_ggml(float16, kcfg, flags, tmp_path):
    (tmp_path / "kcfg.ini").write_text(f"[tmac]\n{kcfg}\n")
    options = {"environment": {"TMAC_KCFG_FILE": str(tmp_path / "kcfg.ini")}, "flags": flags}
    assert "the panels ran" not in short_predictions(cached_quantized(float16, "IQ3_S"), **options)[1]


@pytest.mark.parametrize("kind", ["Q4_K", "Q8_0", "IQ3_S"])
def test_experts_in_a_long_prompt(wide_experts, kind):
    """One thread takes each small expert whole, and three share the larger ones."""
    path, long = (
        quantized(wide_experts, kind),
        functools.partial(predictions, Host(), text=ENGLISH, window=256, windows=1),
    )
    _, expected, their_log = long(path, flags=["--no-repack"])
    (_, one, log), (_, three, _) = (long(path, flags=["-t", threads]) for threads in (1, 3))
    assert "scaling ran" in log and "scaling ran" not in their_log and ("the panels ran" in log) == (kind == "IQ3_S")
    np.testing.assert_array_equal(one, three)
    assert_agrees(expected, one, has_experts=True)


@WITH_A_BUILD_EACH
def test_experts_and_a_tied_output_layer(experts, target):
    found, log = short_predictions(experts, **target)
    assert "15 of 15 Q2_0 tensors are on the lookup-table kernels" in log
    assert "2 F32 tensors stay on ggml's kernels (ffn_gate_inp)" in log
    assert_agrees(cached_on_ggml(experts), found, has_experts=True)


@pytest.mark.parametrize("device", ["host", "qemu:cortex-a76"])
def test_experts_with_exact_arithmetic(experts, device):
    require("qemu-aarch64")
    assert "logits agree" in stock_witness.check_stock_file(open_device(device), open_gguf(experts), None)


@pytest.mark.parametrize("kind", [x.name for x in GGML_TYPES.values() if x.bits > 4 or x.levels])
def test_every_type_without_tables_is_exact_in_experts_and_in_a_tied_embedding(wide_experts, kind):
    path = quantized(wide_experts, kind)
    assert f"8 of 8 {kind} tensors are on the lookup-table" in short_predictions(path)[1]
    assert "logits agree" in stock_witness.check_stock_file(Host(), open_gguf(path), None)


def test_a_tied_embedding_is_held_once(experts):
    """Without mapping, llama.cpp says how much each kind of buffer holds."""
    _, log = short_predictions(experts, flags=["-v", "--load-mode", "none"])
    model = open_gguf(experts)
    others = sum(model.nbytes(info) for info in model.container.tensors if info.name not in model.matrices)
    embedding = model.nbytes(next(info for info in model.container.tensors if info.name == "token_embd.weight"))
    held = float(re.search(r"CPU model buffer size = +([\d.]+) MiB", log)[1]) * 2**20
    assert embedding > 2**20 / 100 and held < others + embedding / 2  # the log rounds to a hundredth of a MiB


def test_experts_give_the_same_bits_on_any_number_of_threads(experts):
    one, two = (short_predictions(experts, flags=["-t", threads, "-fa", "off"])[0] for threads in (1, 2))
    np.testing.assert_array_equal(one, two)


def test_a_cache_of_repacked_weights_gives_the_same_bits(experts, tmp_path):
    """Mapped or read, the model is known by its path."""
    (model := tmp_path / "model.gguf").write_bytes(experts.read_bytes())
    expected = short_predictions(model)[0]
    for mode, said in (("none", "have been written to"), ("mmap", f"are mapped from {model}.repacked")):
        found, log = short_predictions(model, environment={"TMAC_WEIGHT_CACHE": "beside"}, flags=["--load-mode", mode])
        assert said in log and np.array_equal(found, expected)


@pytest.mark.parametrize("setting", ["off", "folder"])
def test_mlock_takes_in_the_repacked_weights(mixed, setting, tmp_path):
    """Where nothing may be locked, the attempt shows."""
    require("prlimit", "setpriv")
    without_privilege = ["setpriv", "--bounding-set=-ipc_lock", "--inh-caps=-all"] if os.geteuid() == 0 else []
    command = [
        *without_privilege,
        "prlimit",
        "--memlock=0",
        llama_programs() / "llama-bench",
        "-m",
        mixed,
        "-p",
        "0",
        "-n",
        "1",
    ]
    options = {
        "env": {"TMAC_WEIGHT_CACHE": setting},
        "cwd": tmp_path,
        "capture_output": True,
        "text": True,
        "check": True,
    }
    for mode in ("mlock", "mmap"):
        log = subprocess.run([shutil.which(command[0]), *command[1:], "-lm", mode], **options).stderr
        assert ("of repacked weights cannot be locked" in log) == (mode == "mlock")


def test_rotated_weights(float16, tmp_path):
    model = open_gguf(plain := cached_quantized(float16, "Q2_0"))
    signs = np.random.default_rng(0).choice([-1, 1], 256).tolist()
    keys = {
        **{"version": GGUFValue(1, GGUFValueType.UINT32), "block_size": GGUFValue(64, GGUFValueType.UINT32)},
        "transform": GGUFValue("normalized-sylvester-walsh-hadamard", GGUFValueType.STRING),
        "axis": GGUFValue("input-last-dimension", GGUFValueType.STRING),
        "sign_mode": GGUFValue("explicit", GGUFValueType.STRING),
        "sign_widths": GGUFValue([256], GGUFValueType.ARRAY, GGUFValueType.INT32),
        "sign_values": GGUFValue(signs, GGUFValueType.ARRAY, GGUFValueType.INT32),
        "weight_names": GGUFValue(list(model.matrices), GGUFValueType.ARRAY, GGUFValueType.STRING),
    }
    metadata = model.container.metadata | {f"prism.hadamard.{key}": value for key, value in keys.items()}
    write_container(
        path := tmp_path / "rotated.gguf", metadata, list(map(model.unchanged, model.container.tensors)), ""
    )
    found, log = short_predictions(path)
    assert "8 of 8 Q2_0 tensors are on the lookup-table kernels" in log
    assert_agrees(on_ggml(path), found)
    assert np.abs(found - cached_on_ggml(plain)).mean() > 1  # the rotation is not ignored
    assert "logits agree" in stock_witness.check_stock_file(Host(), open_gguf(path), None)


@pytest.mark.parametrize("device", ["host", "qemu:cortex-a76"])
@pytest.mark.parametrize(
    ("kcfg", "owners"),
    [
        ("", {}),
        ("kernels = ggml\nkernels.q4_0 = tmac", {"Q4_0": {"tmac"}, "Q2_0": {"ggml"}}),
        ("[tmac.core.{core}]\nisa = {isa}\nkernels.m128_k256_q2_0 = ggml", {"Q2_0": {"tmac", "ggml"}}),
        ("[tmac.core.41-fff-0]\nisa = {isa}\nkernels.m128_k256_q2_0 = ggml", {"Q2_0": {"tmac"}}),
    ],
    ids=["default", "stated", "measured", "measured elsewhere"],
)
def test_inspect_foresees_what_the_log_says(mixed, device, kcfg, owners, tmp_path):
    require("qemu-aarch64")
    described = (device := open_device(device)).description
    core = next(iter(described.cpu.core_types))
    (path := tmp_path / "kcfg.ini").write_text("[tmac]\n" + kcfg.format(core=core, isa=described.isa.name))
    rows = placement_rows(open_gguf(mixed), described, tuning_of(Kcfg.read(path)))
    _, log = short_predictions(mixed, device, environment={"TMAC_KCFG_FILE": str(path)})
    logged = {(kind, "tmac", int(n)) for n, kind in re.findall(r"(\d+) of \d+ (\w+) tensors are on the lookup", log)}
    logged |= {(kind, "ggml", int(n)) for n, kind in re.findall(r"(\d+) (\w+) tensors? stays? on ggml's", log)}
    assert logged == {(row["type"], row["kernels"], row["tensors"]) for row in rows}
    assert any("in place" in row["why"] for row in rows) == ("except in decoding" in log)
    share = sum(row["percent_of_bytes"] for row in rows if row["kernels"] == "tmac")
    assert int(re.search(r"hold (\d+)% of", log)[1]) == pytest.approx(share, abs=0.7)
    for kind, expected in (owners | {"F16": {"ggml"}}).items():
        assert {row["kernels"] for row in rows if row["type"] == kind} == expected


def test_a_q2_0_kcfg_from_before_types_had_names_still_applies(mixed, tmp_path):
    tmac("tune", mixed, "--budget", 0.001, "-o", kcfg := tmp_path / "kcfg.ini")
    text = kcfg.read_text()
    assert "decode.m256_k256_q2_0 = " in text
    kcfg.write_text(text.replace("_q2_0 =", "_b2_g64_z0 ="))
    assert "6 with tuned schedules" in tmac("run", mixed, "-p", "a", "-n", 2, "--kcfg", kcfg).stderr


def test_the_tuner_gives_each_shape_to_the_faster_kernels(float16, tmp_path):
    model = open_gguf(cached_quantized(float16, "Q2_0"))
    one_shape = [model.unchanged(info) for info in model.container.tensors if info.role == "attn_q"]
    write_container(path := tmp_path / "one.gguf", model.container.metadata, one_shape, "")
    (found,) = json.loads(tmac("tune", path, "--budget", 6, "-o", tmp_path / "kcfg.ini", "--json").stdout)
    (contest,), (core, *_) = found["over_ggml"], tuning_of(Kcfg.read(tmp_path / "kcfg.ini")).cores
    assert core.owners == (("kernels.m256_k256_q2_0", "tmac" if contest["speedup"] > 1 else "ggml"),)


def test_the_commands_take_it_as_it_is(mixed, tmp_path):
    before, answer = sha256(mixed), tmac("run", mixed, "-p", "a name", "-n", 8, "--json")
    summary = json.loads(tmac("inspect", mixed, "--json").stdout)
    assert json.loads(answer.stdout)["kernel_tensors"] == summary["kernel_tensors"] >= 6
    assert "1 F16 tensor stays on ggml's kernels (output)" in answer.stderr and sha256(mixed) == before
    rows = json.loads(tmac("bench", mixed, "--device", "qemu:cortex-a76", "-t", 1, "--json").stdout)
    assert sorted(row["baseline"] for row in rows) == ["q2_0", "q2_0", "q4_0"]
    (row,) = json.loads(tmac("bench", mixed, "--whole-model", "--tokens", 1, "--rounds", 1, "-t", 1, "--json").stdout)
    assert row["baseline"] == "q2_0" and row["baseline_bytes"] == pytest.approx(row["bytes"], rel=0.01)
    for command in ("pack", "export"):
        assert "holds no INT_N tensors" in tmac_error(command, mixed, "-o", tmp_path / "out.gguf")
    assert "already packed" in tmac_error("run", mixed, "-p", "a", "--bits", 4)


def test_a_file_with_nothing_for_the_kernels_runs_and_says_so(float16, tmp_path):
    answer = tmac("run", path := quantized(float16, "IQ3_S"), "-p", "a name", "-n", 4, "--json")
    assert json.loads(answer.stdout)["kernel_tensors"] == 0 and "at llama.cpp's own speed" in answer.stderr
    assert "none, as expected" in tmac("validate", path, "-n", 4, "-o", tmp_path).stdout
    assert "has a type that the kernels read" in tmac_error("tune", path, "-o", tmp_path / "kcfg.ini")


def test_a_split_file_on_a_phone(mixed, phone, tmp_path):
    first, second, *_ = parts = split(mixed, tmp_path / "parts", 5)
    assert open_gguf(second).files == parts and open_gguf(second).matrices == open_gguf(mixed).matrices
    said = tmac("validate", second, "--device", "android", "-n", 4, "-o", tmp_path / "report").stdout
    assert " of 7 tensors" in said and "logits agree with ggml's own reading" in said
    deployed = json.loads(tmac("deploy", first, "--device", "android", "--json").stdout)
    assert {part.name for part in parts} < set(deployed["files"])

    second.write_bytes(second.read_bytes()[:-100])
    assert f"{second} is truncated" in tmac_error("inspect", first)
    second.unlink()
    assert f"{second.name}, a part of the model, is not beside" in tmac_error("run", first, "-p", "a")
    assert "its name does not say so" in tmac_error("inspect", first.rename(tmp_path / "renamed.gguf"))


def test_the_check_against_ggml_fails_if_the_device_reads_other_weights(mixed, tmp_path, monkeypatch):
    model, content = open_gguf(mixed), bytearray(mixed.read_bytes())
    info = next(info for info in model.container.tensors if info.role == "ffn_down")
    np.frombuffer(content, "<f2", model.nbytes(info) // 2, info.offset)[::9] *= 1.1  # its scales
    (tmp_path / "other.gguf").write_bytes(content)
    device = Host()
    monkeypatch.setattr(
        device, "push", lambda files: [str(tmp_path / "other.gguf" if x == mixed else x) for x in files]
    )
    with pytest.raises(TmacError, match="not those of ggml's reading of the file"):
        stock_witness.check_stock_file(device, model, None)


def test_the_reference_of_validation_stays_off_the_kernels(mixed, tmp_path):
    (tmp_path / "text").write_text("a")
    command = [llama_programs() / "tmac-score", mixed, tmp_path / "text", tmp_path / "text", "1", "1"]
    assert "lookup-table" not in subprocess.run(command, check=True, capture_output=True, text=True).stderr


def test_damage_is_named(mixed, tmp_path):
    content, damaged = bytearray(mixed.read_bytes()), tmp_path / "damaged.gguf"
    damaged.write_bytes(content[:-40])
    assert "is truncated" in tmac_error("run", damaged, "-p", "a")
    info = next(info for info in open_gguf(mixed).container.tensors if info.role == "attn_q")
    content[info.offset : info.offset + 2] = np.float16(np.nan).tobytes()
    damaged.write_bytes(content)
    assert f"Some values of {info.name} are infinite or NaN" in tmac_error("run", damaged, "-p", "a")
    unchecked = tmac_error("run", damaged, "-p", "a", "--no-check", status=1)
    assert f"In {info.name}, a scale near row 0 is infinite or NaN" in unchecked


def test_a_real_model_from_llama_cpps_own_converter_and_quantizer(hub_model, tmp_path):
    float16 = real_float16(hub_model, tmp_path)
    # Few of its matrices have a width that K types fit, so its Q4_K_M is mostly Q5_0 and Q8_0.
    for kind in ("Q4_0", "Q4_K_M"):
        path = quantized(float16, kind, "--allow-requantize")
        said = tmac("validate", path, "-n", 16, "-t", 1, "-o", tmp_path / kind, env=all_on_tmac(tmp_path)).stdout
        assert "211 of 211 tensors" in said and "100% of the bytes" in said
        assert "logits agree with ggml's own reading" in said
