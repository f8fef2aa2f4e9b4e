"""Models, kcfgs, programs and configs, each with one thing wrong."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from gguf import GGUFValue, GGUFValueType

from tests.support import compile_c, tmac
from tests.support.bundles import PTE, edit, genie_bundle
from tests.support.logits import as_t_mac_wrote_it
from tests.support.machine import PROPERTIES
from tests.support.weights import trained_weight
from tmac_py import QuantizedWeight
from tmac_py.diagnosis.doctor import examine
from tmac_py.diagnosis.pte import read_pte
from tmac_py.diagnosis.target import Target
from tmac_py.formats.container import PendingTensor, write_container
from tmac_py.formats.kcfg import Kcfg
from tmac_py.intn.tensor import pack_weight
from tmac_py.values.layout import Layout
from tmac_py.values.weights import spec_of

LLAMA_3 = 'genie-t2t-run -p "<|start_header_id|>user<|end_header_id|>Hi<|eot_id|>"'


def doctor(*files, soc=None, command=None, kv_bits=None):
    found = examine(files, soc and Target.of_soc(soc), command, kv_bits, None).findings
    return [f"{x.kind}: {x.summary}. {x.causes[0].fix}" for x in found]


def test_a_sound_model_has_no_fault(tiny, tmp_path):
    kcfg = tiny.with_suffix(".kcfg.ini")
    assert doctor(tiny) == doctor(tiny, kcfg) == doctor(kcfg, as_t_mac_wrote_it(tiny, tmp_path / "old.gguf")) == []
    assert "its layout is missing" in doctor(tmp_path / "old.gguf")[0]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("_t1_", "_t2_", "never looks for"),
        ("lut_scales_size = 2", "lut_scales_size = 1", "tables would overlap"),
        ("n_tile_num = 2\n", "", "lacks n_tile_num"),
        ("n_tile_num = 2", "n_tile_num = 3", "does not fit the other values"),
        ("m128_k128", "m1024_k128", "does not fit the other values"),
        (
            "kfactor = 16\ngroup_size = 64\nlut_scales_size = 4",
            "kfactor = 8\ngroup_size = 64\nlut_scales_size = 8",
            "would write gibberish",
        ),
        ("[qgemm_lut_t1_int8_m128", "[QGEMM_lut_t1_int8_m128", "in capitals"),
    ],
)
def test_a_kcfg_that_t_mac_would_stumble_over(tiny, tmp_path, old, new, words):
    edit(kcfg := shutil.copy(tiny.with_suffix(".kcfg.ini"), tmp_path / "kcfg.ini"), old, new)
    assert words in doctor(tiny, kcfg)[0]


def test_sections_that_t_mac_confuses(tmp_path):
    spec = spec_of(trained_weight(np.random.default_rng(0), 128, 128, 2, 64))
    layouts = [Layout(spec, 128, 16), Layout(replace(spec, rows=256), 128, 8), Layout(replace(spec, bits=4), 256, 8)]
    Kcfg.of_layouts(layouts).write(tmp_path / "kcfg.ini")
    first, second = doctor(tmp_path / "kcfg.ini")
    assert "share bm but not kfactor" in first and "converter cannot tell" in second


def t_mac_file(folder, weight, packed_as, stated, type_id=37, file_type=38):
    metadata = {"general.architecture": GGUFValue("llama", GGUFValueType.STRING)}
    metadata["general.file_type"] = GGUFValue(file_type, GGUFValueType.UINT32)
    tensor = PendingTensor(
        "blk.0.attn_q.weight", weight.shape, type_id, packed_as.nbytes, lambda: [pack_weight(weight, packed_as)]
    )
    write_container(folder / "old.gguf", metadata, [tensor], "")
    (folder / "kcfg.ini").write_text(Kcfg.of_layouts([stated]).text())
    return folder / "old.gguf", folder / "kcfg.ini"


def test_what_only_the_weights_can_tell(tmp_path):
    weight = trained_weight(np.random.default_rng(0), 256, 512, 2, 128)
    layout = Layout(spec_of(weight), 256, 16)
    assert doctor(*t_mac_file(tmp_path, weight, layout, layout)) == []
    for stated in (replace(layout, bm=128), replace(layout, kfactor=8)):
        assert "was packed with bm 256 and kfactor 16" in doctor(*t_mac_file(tmp_path, weight, layout, stated))[0]
    shifted = QuantizedWeight(weight.codes, weight.scales, weight.zero_points + 1, 2)
    assert "a whole step off centre" in doctor(*t_mac_file(tmp_path, shifted, layout, layout))[0]
    assert "BitNet's fork" in doctor(*t_mac_file(tmp_path, weight, layout, layout, 37, 39))[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "target", "flags", "words"),
    [
        ('puts("tmac.format_version");', "aarch64-linux-musl", [], None),
        ('puts("");', "aarch64-linux-musl", [], "has no lookup-table kernels"),
        ('puts("ggml_tmac_init eb07ecf0");', "aarch64-linux-musl", [], "--no-mmap"),
        ('puts("ggml_tmac_init qgemm_lut_t1_int8_m256_k4096_n1_b2");', "aarch64-linux-musl", [], "Missing kernel"),
        ('__asm__(".inst 0x2518e3e0");', "aarch64-linux-musl", [], "has SVE instructions"),
        ('puts("libQnnHtp.so");', "aarch64-linux-musl", [], "libQnnHtpV75Stub.so"),
        ('puts("");', "aarch64-linux-gnu", [], "needs the loader /lib/ld-linux-aarch64.so.1"),
        ('puts("");', "x86_64-linux-musl", [], "is built for x86_64"),
    ],
)
def test_programs(tiny, tmp_path, body, target, flags, words):
    (tmp_path / "main.c").write_text(f"#include <stdio.h>\nint main(void) {{ {body} }}")
    found = doctor(compile_c(tmp_path / "main.c", tmp_path / "llama-cli", target, *flags), tiny, soc="8 gen 3")
    assert words in found[0] if words else found == []


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("htp.json", "v75", "v73", "dsp-arch: dsp_arch in"),
        ("htp.json", "57", "43", "the SoC id 43 of SM8550"),
        ("htp.json", '"soc_model": 57, ', "", "has no SoC id"),
        (
            "dialog.json",
            '"part_1_of_2.bin", "part_2_of_2.bin"',
            '"part_2_of_2.bin", "part_1_of_2.bin"',
            "parts [2, 1] of 2",
        ),
        ("dialog.json", ', "part_2_of_2.bin"', "", "parts [1] of 2"),
        ("dialog.json", "0xc", "0x103", "selects cores [0, 1, 8]"),
        ("part_1_of_2.bin", "2.37", "2.40", "from QNN 2.40.0, and the libraries from 2.37.0"),
        ("libQnnHtpV75Skel.so", "2.37", "2.28", "releases 2.28.0 and 2.37.0"),
        ("tokenizer.json", "eot_id", "other", "tokenizer.json has no such token"),
        ("libQnnHtpV75Skel.so", None, None, "needs libQnnHtpV75Skel.so"),
        ("part_2_of_2.bin", None, None, "part_2_of_2.bin, not found"),
    ],
)
def test_genie_bundles(tmp_path, name, old, new, words):
    dialog = genie_bundle(tmp_path)
    assert doctor(dialog, soc="SM8650P", command=LLAMA_3) == []
    edit(tmp_path / name, old, new) if old else (tmp_path / name).unlink()
    (found,) = doctor(dialog, soc="SM8650P", command=LLAMA_3)
    assert words in found


def test_genie_against_a_phone_that_is_too_small(adb, machines, tmp_path):
    machine = machines(properties=PROPERTIES | {"ro.soc.model": "SM8450", "ro.build.version.release": "13"})
    adb.attach(machine)
    edit(dialog := genie_bundle(tmp_path), "2048", "4096")
    found = json.loads(tmac("doctor", dialog, "--device", "android", "--json", status=1).stdout)["findings"]
    for words in ("(8 Gen 1) has v69", "libQnnHtpV69Skel.so", "needs HTP v73", "has 13", "meant for 16 GB"):
        assert any(words in x["summary"] for x in found), words


def test_reads_what_executorch_wrote(tmp_path):
    program = read_pte(PTE)
    constants = {"get_kv_io_bit_width": 8, "get_vocab_size": 151936, "get_max_seq_len": 512, "get_bos_id": 0}
    assert program.constants == constants | {"get_use_kv_cache": True, "get_logits_scale": 0.5}
    assert set(program.methods) == {"kv_forward", "prefill_forward", *program.constants}
    assert program.delegates == {"XnnpackBackend"}
    (tmp_path / "cut.pte").write_bytes(PTE.read_bytes()[:-20])
    assert "is truncated" in doctor(tmp_path / "cut.pte")[0]


@pytest.mark.parametrize(
    ("flags", "kv_bits", "renamed", "words"),
    [
        ("--decoder_model_version qwen3", 8, None, None),
        ("--decoder_model_version qwen3", 16, None, "has 8 bits, and the runner takes 16"),
        ("", None, None, "is llama2, the default"),
        ("--decoder_model_version=qwen3-0_6b", None, None, "qwen2_5 or qwen3"),
        ("--decoder_model_version qwen3 --eval_mode 0", None, None, "the first token is slow"),
        ("--decoder_model_version qwen3 --seq_len 1024", None, None, "at most 512 tokens"),
        ("--decoder_model_version qwen3", None, "prefill_forward", "is a KV-only export"),
        ("--decoder_model_version qwen3", None, "kv_forward", "needs kv_forward"),
    ],
)
def test_a_pte_against_its_runner(tmp_path, flags, kv_bits, renamed, words):
    path = shutil.copy(PTE, tmp_path / "model.pte")
    if renamed:
        edit(path, renamed, renamed.upper())
    found = doctor(path, command=f'adb shell "./qnn_llama_runner --prompt Hi {flags}"', kv_bits=kv_bits)
    assert [words in x for x in found] == [True] * bool(words) if words else found == []
