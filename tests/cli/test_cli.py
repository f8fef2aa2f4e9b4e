import json
import platform
import subprocess
import sys

import pytest

from tests.support import ROOT, require, tmac, tmac_command, tmac_error


def test_help_imports_nothing_heavy():
    imported = tmac("--help", env={"PYTHONPROFILEIMPORTTIME": 1}).stderr
    assert "click" in imported and not any(f" {name}\n" in imported for name in ("tvm", "torch", "numpy", "numba"))


def test_the_public_names():
    import tmac_py

    assert tmac_py.__all__ == [
        *("Linear", "QuantizedWeight", "TmacError", "add_to_llama_cpp", "from_pretrained", "intn"),
        *("load_checkpoint", "matmul", "reference", "research", "save_checkpoint"),
    ]
    assert all(getattr(tmac_py, name) for name in tmac_py.__all__)


def test_inspect_reads_all_three_kinds(tiny, tiny_checkpoint):
    kinds = {"quantized checkpoint": tiny_checkpoint, "INT_N GGUF": tiny, "kcfg": tiny.with_suffix(".kcfg.ini")}
    for kind, path in kinds.items():
        summary = json.loads(tmac("inspect", path, "--json").stdout)
        shapes = {(row["rows"], row["cols"], row["bits"], row["group_size"], row["zeros"]) for row in summary["shapes"]}
        assert shapes == {(*shape, 2, 64, True) for shape in ((128, 128), (64, 128), (256, 128), (128, 256))}
        assert summary["kind"] == kind and f"kind: {kind}" in tmac("inspect", path).stdout


def test_streamed_text_equals_the_final_text_and_chat_commands_are_only_text(tiny):
    for prompt in ("/exit", "two\nlines \\n " + "long " * 200):
        text = json.loads(tmac("run", tiny, "-p", prompt, "-n", 12, "--json").stdout)["text"]
        assert text and tmac("run", tiny, "-p", prompt, "-n", 12).stdout == text + "\n"


def test_a_prompt_longer_than_the_context(tiny):
    assert "longer than the model's context" in tmac_error("run", tiny, "-p", "é" * 5000, status=1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["inspect", "absent.gguf"], "absent.gguf does not exist"),
        (["inspect", ROOT / "LICENSE"], "Line 1 of the kcfg"),
        (["inspect", ROOT / "tuning"], "holds no .safetensors"),
        (["pack", ".", "-o", "/absent/model.gguf"], "/absent is not a folder"),
        (["pack", ".", "-o", "."], "is not a plain file"),
        (["run", "llama-2-7b-2bit", "-p", "a"], "has shapes but no weights"),
        (["run", ".", "-p", ""], "The prompt is empty"),
        (["build", "--device", "phone"], "'phone' is not a device"),
        (["build", "--device", "ssh:-oProxyCommand=x"], "is not a host name"),
        (["tune", "llama-9"], "llama-2-7b-2bit, llama-2-7b-4bit"),
        (["bench", "--threads", "256"], "each thread needs its own"),
        (["bench", "hf-bitnet-3b", "--baseline", "q2_k"], "q2_k needs a multiple of 256 columns"),
        (["bench", "--baseline", "torch_int4"], "for 4-bit weights"),
        (["bench", "--plot", "a.txt"], "names no kind of picture"),
        (["doctor", "absent.log"], "absent.log is missing"),
        (["doctor", ROOT / "LICENSE", "--soc", "Z80"], "SM8650 (8 Gen 3)"),
        (["validate", ROOT / "LICENSE", "--runner", "genie"], "as --program"),
        (["validate", "absent.gguf"], "absent.gguf does not exist"),
    ],
    ids=str,
)
def test_bad_input(arguments, words, tmp_path):
    assert words in tmac_error(*arguments, cwd=tmp_path)


def test_an_unknown_qemu_cpu():
    require("qemu-aarch64")
    assert "cortex-a53" in tmac_error("build", "--device", "qemu:pentium")


def test_a_machine_with_neither_instruction_set(tiny, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)  # it would force NumPy past what the emulated CPU has
    require("unshare")
    (tmp_path / "cpuinfo").write_text("processor : 0\nflags : sse2\n")
    script = f'mount --bind {tmp_path}/cpuinfo /proc/cpuinfo && exec "$@"'
    command = ["unshare", "-Urm", "sh", "-c", script, "sh", *tmac_command("run", tiny, "-p", "a")]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 1 and "The kernels need x86-64 with AVX2 or 64-bit ARM with NEON" in result.stderr
    if platform.machine() == "x86_64":  # here /proc/cpuinfo promises AVX2, and the CPU does not have it
        require("qemu-x86_64")
        program = "import tmac_py as t; t.matmul([1.0] * 32, t.QuantizedWeight([[1] * 32], [[1.0]], None, 2))"
        result = subprocess.run(
            ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", program], capture_output=True, cwd=ROOT
        )
        assert result.returncode == 1 and b"This CPU lacks AVX2" in result.stderr
