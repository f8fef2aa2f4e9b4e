"""Genie and ExecuTorch on a stand-in phone. For lack of the vendors' SDKs, scripts check arguments and replay logs."""

import json
import shlex
import shutil

import pytest

from tests.support import tmac
from tests.support.bundles import PTE, edit, genie_bundle
from tests.support.machine import PROPERTIES
from tmac_py.formats.dequantized import write_dequantized
from tmac_py.formats.model_file import open_model

GENIE = """
for file in $(grep -o '"/data/[^"]*"' "$2" | tr -d '"'); do [ -f "$file" ] || exit 9; done
[ -f "${ADSP_LIBRARY_PATH##*;}/libQnnHtpV75Skel.so" ] || exit 8
echo '[WARN]  "Unable to initialize logging in backend extensions."'
echo "[PROMPT]: $(cat "$4")"
"""
EXECUTORCH = """
for argument; do case "$argument" in --*_path=*) [ -f "${argument#*=}" ] || exit 9;; esac; done
echo "I 00:00:00.004 executorch:runner.cpp:148] eval mode=1" >&2
"""


@pytest.fixture
def validate(adb, machines, tmp_path):
    phone = adb.attach(machines(properties=PROPERTIES | {"ro.soc.model": "SM8650", "ro.build.version.release": "15"}))

    def run(model, runner, script, kind, *flags):
        (tmp_path / "runner").write_text(f"#!/system/bin/sh{script}")
        command = ["validate", model, "--device", "android", "--runner", runner, "--program", tmp_path / "runner"]
        report = json.loads(tmac(*command, *flags, "-o", tmp_path / "out", "--json", status=int(bool(kind))).stdout)
        assert report["kind"] == kind and not phone.machine.processes(), report
        return report, (tmp_path / "out/run.log").read_text()

    return run


def says(text):
    return f"echo {shlex.quote(text)}\n"


def test_genie(validate, tmp_path):
    dialog = genie_bundle(tmp_path / "bundle")
    good = GENIE + says("[BEGIN]: An error: Segmentation fault.[END]\n[KPIS]:\nToken Generation Rate: 12.5 toks/sec")
    report, log = validate(dialog, "genie", good, None, "--expect-backend", "npu", "-p", "a 'b' $(c)")
    assert (report["text"], report["tokens_per_second"]) == ("An error: Segmentation fault.", 12.5)
    assert "user<|end_header_id|>\n\na 'b' $(c)<|eot_id|>" in log
    validate(dialog, "genie", good, "fallback", "--expect-backend", "gpu")
    validate(dialog, "genie", good, "prompt-template", "-p", "<|im_start|>user")
    validate(dialog, "genie", GENIE + says("[BEGIN]:" + " ha" * 40 + "[END]"), "gibberish")
    validate(dialog, "genie", GENIE, "no-output")
    error = says('[ERROR] "Could not create context from binary for context index = 1 : err 1002"')
    assert "DSP is out of memory" in validate(dialog, "genie", "\n" + error, "qnn-1002")[0]["cause"]
    edit(dialog.with_name("htp.json"), "v75", "v79")
    assert not validate(dialog, "genie", good, "dsp-arch")[1]


def test_executorch(validate, tmp_path):
    def writes(text):
        return EXECUTORCH + f'echo "${{5#*=}} {text}" > "${{3#*=}}"\n'

    model = shutil.copy(PTE, tmp_path / "model.pte")
    validate(model, "executorch", writes("Blue."), "model")
    (tmp_path / "tokenizer.json").write_text("{}")
    report, log = validate(model, "executorch", writes("Blue."), None, "--expect-backend", "cpu")
    assert report["text"] == "Blue." and "--eval_mode=1" in log and "--decoder_model_version=qwen2_5" in log
    assert "slow" in validate(model, "executorch", writes("Blue."), None, "--arg=--eval_mode=0")[0]["warnings"][0]
    validate(model, "executorch", writes("Blue."), "fallback", "--expect-backend", "npu")
    validate(model, "executorch", writes("Blue."), "decoder-model", "--arg=--decoder_model_version=llama3")
    assert "KV cache" in validate(model, "executorch", writes("Nigeria " * 20), "gibberish")[0]["cause"]
    missing = says("E 00:00:00.9 executorch:method.cpp:1] Backend QnnBackend is not registered.")
    validate(model, "executorch", EXECUTORCH + missing, "runner-mismatch")


def test_llama_cli_on_another_backend_than_expected(tiny, tmp_path):
    write_dequantized(open_model(tiny), stock := tmp_path / "stock.gguf")
    for model, backend in ((stock, "cpu"), (tiny, "tmac")):
        assert "PASSED" in tmac("validate", model, "--expect-backend", backend, "-n", 4, "-o", tmp_path).stdout
    text = tmac("validate", stock, "--expect-backend", "npu", "-n", 4, "-o", tmp_path, status=1).stdout
    assert "the NPU did not run the model; the log puts the weights on CPU" in text
