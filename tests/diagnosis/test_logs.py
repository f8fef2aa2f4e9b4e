import io
import json
import subprocess
import tracemalloc

import pytest

from tests.support import ROOT, shared, shared_files, tmac, tmac_command
from tmac_py.diagnosis.backend import check_backend
from tmac_py.diagnosis.doctor import examine
from tmac_py.diagnosis.logs import read_log

# For each public log: the kinds found, and words of expected.tsv's cause.
FIELD = {
    "tmac-android-segv": (["segfault-loading"], "read-only mapping", "--no-mmap"),
    "qnn-npu-init-failed": (["qnn-libraries", "qnn-types"], "libQnnHtp*.so", "no quantized types"),
    "qnn-not-on-npu": (["fallback"], "weights on CPU", "KV cache on qnn-gpu", "compute buffers on CPU"),
    "genie-5005": (["qnn-5005", "literal-newline", "prompt-template"], "CREATE_FROM_BINARY", "another chip"),
    "genie-1009": (["qnn-1009", "literal-newline"], "LOADING_BINARIES", "SDK is old"),
    "genie-4000-14003": (["qnn-4000"], "CANNOT_INITIALIZE", "part 3", "DSP is out of memory"),
    "executorch-kv-width": (["gibberish"], "get_kv_io_bit_width", "decoder model"),
    "executorch-eval-mode": (["eval-mode"], "KV-only export", "--eval_mode 0"),
    "sigill-march": (["illegal-instruction"], "armv8.7a"),
    "missing-libomp": (["missing-library"], "libomp.so", "LD_LIBRARY_PATH"),
    "truncated-gguf": (["truncated-model"], "is truncated"),
    "interactive-hang": (["hang"], "-no-cnv", "stdin"),
    "repeated-token": (["gibberish"], "another layout"),
    "adb-unauthorized": (["unauthorized"], "adb key"),
    "healthy-run": ([],),
}
T_MAC, DONE = "ggml-tmac.cpp:38: ggml_tmac_init\n", "\nllama_perf_context_print: total time = 9.1 ms / 4 tokens"
OWN = [
    ("segfault-loading", T_MAC + "..zsh: bus error  ./llama-cli"),
    ("kcfg", T_MAC + "$ llama-cli --no-mmap\n..Segmentation fault (core dumped)"),
    ("kcfg", T_MAC + "..Failed to find kcfg. Abort transforming\nAborted"),
    ("kcfg", "Check failed: Please set TMAC_KCFG_FILE\nterminate called"),
    ("kcfg", "ggml.c:12: GGML_ASSERT(ne0 % n_tile_num == 0) failed"),
    ("kcfg", T_MAC + "llama_new_context\nFloating point exception"),
    ("missing-kernel", "Check failed: ret == 0 (-1 vs. 0) : error calling preprocessor (m=8192)"),
    ("kernels-unused", "model ftype = INT_N\nHi" + " the" * 20),
    ("gibberish", T_MAC + "Hello" + "是的" * 30 + DONE),
    ("gibberish", "Final estimate: PPL = nan +/- nan"),
    ("vocabulary", "n_vocab = 32001\n[1]51234.1,[2]48811.9,"),
    ("foreign-model", "tensor 'blk.0' of type 36 (TYPE_IQ4_NL_4_4 REMOVED, use IQ4_NL)\nerror: failed to load model"),
    ("foreign-model", "Error: invalid file magic"),
    ("illegal-instruction", "Illegal instruction (core dumped)"),
    ("illegal-instruction", "process exited with code 132"),
    ("truncated-model", "....Bus error"),
    ("out-of-memory", "llm_load_tensors: CPU buffer size = 7000 MiB\n......Killed "),
    ("out-of-memory", "lowmemorykiller: Kill 'llama-cli' (123), uid 2000"),
    ("missing-library", "./a: error while loading shared libraries: libggml.so: cannot open shared object file"),
    ("missing-library", 'CANNOT LINK EXECUTABLE "./a": cannot locate symbol "_ZTV" referenced by "b.so"'),
    ("cannot-execute", "/system/bin/sh: ./a: can't execute: Permission denied"),
    ("wrong-abi", "/system/bin/sh: ./a: not executable: 64-bit ELF file"),
    ("wrong-abi", "/system/bin/sh: ./a: No such file or directory"),
    (
        "page-size",
        'CANNOT LINK EXECUTABLE "a": program alignment (4096) cannot be smaller than system page size (16384)',
    ),
    ("tls-alignment", 'error: "./a": executable\'s TLS segment is underaligned: alignment is 8\nAborted'),
    ("hang", "loaded\n\n> "),
    ("pinning", "$ adb shell /data/local/tmp/llama-bench -C 0xf0 -m a" + DONE),
    ("fallback", "$ llama-cli -ngl 99\nwarning: not compiled with GPU offload support" + DONE),
    ("offline", "adb: device offline"),
    ("no-device", "adb: device 'R5C' not found"),
    ("no-permissions", "adb: insufficient permissions for device"),
    ("several-devices", "adb: more than one device/emulator"),
    ("arguments", "adb: -s requires an argument"),
    ("arguments", "/system/bin/sh: syntax error: unexpected '|'"),
    ("disk-full", "adb: error: failed to copy 'a' to 'b': remote No space left on device\n1 file pushed"),
    ("qnn-5005", "[ERROR] QnnDsp: Failed to create context from binary with err 0x138d"),
    ("qnn-5005", "QnnDsp <E> Request feature arch with value 75 unsupported\ncontext index = 0 : err 5005"),
    ("qnn-1008", '[ERROR] "Failed to create device: 1008"\n[ERROR] "Device Creation failure"'),
    ("qnn-6033", "QnnGraph_execute failed. Error 6033"),
    ("qnn-14003", '[ERROR] "Failed to free device: 14003"'),
    ("genie-config", "Missing QnnHtp field: pos-id-dim"),
    ("runner-mismatch", "E 00:00:01.1 executorch:method.cpp:1] Backend QnnBackend is not registered."),
    ("decoder-model", "F 00:00:00.1 executorch:runner.cpp:1] assert failed (false): Unsupported Decoder Model"),
    ("prompt-too-long", "sequence length exceeded - please increase the seq_len value"),
    ("crash", "llama_new_context\nSegmentation fault"),
    ("unknown", "main: llama backend init\nstatus 3"),
    ("unknown", "main: error: the flux capacitor is cold"),
    (None, "[ERROR] PrepareLib isn't loaded\n" + "=" * 80 + "\n" + "█" * 40 + "\n" + "." * 99),
    (None, "main: interactive mode on.\n> Who was killed?\nAn error: none was Killed there." + DONE),
    (None, 'llama_model_loader: - kv 3: tokens arr[str,9] = ["pad"' + ', "pad"' * 30),
    (None, ""),
]
ROUTINE = "".join(
    f"12-25 10:00:{i % 60:02}.{i:03}  1234  1301 I ActivityManager: Start proc {i * 7919}:com.app{i}/u0a{i} for it\n"
    f"llama_model_loader: - tensor {i:4}: blk.{i}.attn_q.weight           f16      [  4096,  4096,     1,     1 ]\n"
    f"[alloc_rpcmem, {i}]: failed to allocate rpc memory, size: 2048 MB\n{'.' * (i % 90)}\n"
    for i in range(1000)
)


def each_line(form):
    return lambda text: "\n".join(form.format(line) for line in text.split("\n")).encode()


DRESSES = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "colour": each_line("\x1b[0;31m{}\x1b[0m"),
    "logcat": each_line("12-25 10:00:00.123  4321  4321 E llama   : {}"),
    "brief logcat": each_line("I/llama( 4321): {}"),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "routine": lambda text: (ROUTINE + text + "\n" + ROUTINE).encode(),
}


def findings(tmp_path, content):
    (tmp_path / "run.log").write_bytes(content)
    return examine([tmp_path / "run.log"], None, None, None, None).findings


@pytest.mark.parametrize("dress", DRESSES)
@pytest.mark.parametrize("path", shared_files("field/logs/*.log"))
def test_public_logs(path, dress, tmp_path):
    (kinds, *words), found = FIELD[path.stem], findings(tmp_path, DRESSES[dress](path.read_text()))
    assert [x.kind for x in found] == kinds and all(word in repr(found) for word in words), found


GGUF_LOGS = {
    "bonsai_old_q2_0": ("foreign-model", "groups of 128"),
    "v_cache_without_flash": ("arguments", "-fa"),
    "embedding_batch": ("batch-too-small", "-ub and -b"),
    "split_joined_by_cat": ("model", "llama-gguf-split --merge"),
    "ollama_blob": ("foreign-model", "made for llama.cpp"),
}


@pytest.mark.parametrize("path", shared_files("cases/gguf-logs/*.log"))
def test_logs_of_stock_files(path, tmp_path):
    (kind, words), (found,) = GGUF_LOGS[path.stem], findings(tmp_path, path.read_bytes())
    assert found.kind == kind and words in repr(found.causes[0])


def test_a_guess_is_not_confirmed(tmp_path):
    (found,) = findings(tmp_path, b"llama_model_load: error loading model: unknown model architecture: 'new'")
    assert {cause.certainty for cause in found.causes} == {"inferred"}


def test_where_no_rule_fits_the_first_error_is_cited(tmp_path):
    text = "main: loading\nload_grammar: failed to parse rule 3\nmain: error: unable to start\nerror: exiting"
    (found,) = findings(tmp_path, text.encode())
    assert (found.kind, found.line) == ("unknown", 2) and "rule 3" in found.evidence


def test_the_5005_report_with_its_two_configs():
    files = [shared(f"field/logs/genie-5005.{end}") for end in ("log", "dialog.json", "htp.json")]
    found = json.loads(tmac("doctor", *files, "--json", status=1).stdout)["findings"]
    assert [x["kind"] for x in found] == ["qnn-5005", "literal-newline", "soc-id", "prompt-template"]
    assert "57 for SM8650" in found[2]["causes"][0]["fix"] and "n-vocab is 152064" in found[3]["summary"]


@pytest.mark.parametrize("dress", DRESSES)
@pytest.mark.parametrize(("kind", "text"), OWN, ids=[f"{i} {kind}" for i, (kind, _) in enumerate(OWN)])
def test_each_kind_of_failure(kind, text, dress, tmp_path):
    found = findings(tmp_path, DRESSES[dress](text))
    assert [x.kind for x in found] == [kind] * bool(kind), found
    assert all(bool(x.causes) == (kind not in ("unknown", "crash", "qnn-6033")) for x in found)


def test_100_mb_in_bounded_memory(tmp_path):
    with (tmp_path / "big.log").open("w") as log:
        log.writelines([ROUTINE] * 180 + [T_MAC, "..Segmentation fault\n"] + [ROUTINE] * 180)
    tracemalloc.start()
    (found,) = examine([tmp_path / "big.log"], None, None, None, None).findings
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.kind, found.line) == ("segfault-loading", 180 * 4000 + 2)
    assert peak < 64 << 20 and (tmp_path / "big.log").stat().st_size > 1e8


@pytest.mark.parametrize(
    ("expected", "is_met"), [("npu", True), ("HTP0", True), ("gpu", False), ("cpu", False), ("tmac", False)]
)
def test_the_expected_backend(expected, is_met):
    text = b"load_tensors: CPU model buffer size = 90 MiB\nload_tensors: HTP0 model buffer size = 900 MiB\n"
    log = read_log(io.BytesIO(text + b"llama_context: OpenCL compute buffer size = 0.00 MiB\n"), "log")
    assert (not check_backend(log, expected)) == is_met


def test_stdin_and_control_codes():
    result = subprocess.run(tmac_command("doctor"), input=b"\x07\xff error: odd", capture_output=True, cwd=ROOT)
    assert result.returncode == 1 and b"stdin:1: \\x07" in result.stdout and b"cause: unknown" in result.stdout
