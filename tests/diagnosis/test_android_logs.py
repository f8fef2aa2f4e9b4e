"""llama.cpp's back ends for Android, Termux and ExecuTorch, in the words of their sources, and runs that end well."""

import pytest

from tests.diagnosis.test_logs import DRESSES, findings
from tests.support import shared, shared_files, tmac

# The kind, the line that is cited, and words of expected.tsv's cause.
CASES = {
    "adsp_path_colons": ("dsp-library-path", 1, "semicolons"),
    "hexagon_mapping": ("hexagon-mapping", 10, "whatever memory is free"),
    "html_download": ("not-a-model", 2, "/blob/"),
    "mlock_warning": None,
    "termux_phantom": ("phantom-process", 13, "phantom process killer"),
    "vulkan_device_lost": ("gpu-lost", 6, "above 32"),
    "bitnet_pretokenizer": ("degraded", 4, "tokenizer.ggml.pre"),
    "unknown_architecture": ("old-runtime", 4, "older than the model"),
    "opencl_flash_attention": ("opencl-flash-attention", 12, "-fa off"),
    "executorch_lookahead": ("regex-lookahead", 7, "SUPPORT_REGEX_LOOKAHEAD"),
}
START = "llama_model_loader: loaded meta data with 3 key-value pairs\n"
ON_CPU = START + "load_tensors:   CPU_Mapped model buffer size =   700.00 MiB\n"
DONE = "llama_perf_context_print: total time = 9.1 ms / 4 tokens\n"
ET = "E 00:00:00.1 executorch:file.cpp:12] "
# The line that must be cited starts with a tab.
LOGS = [
    ("hexagon-mapping", "\tggml-hex: HTP0 buffer size 4000000000 exceeds max_vmem 3355443200\nfailed to allocate"),
    ("dsp-library", "\tggml-hex: HTP0 failed to open session : uri file:///libggml-htp-v79.so?htp error 0x80000406"),
    ("hexagon-session", "\tggml-hex: HTP0 failed to enable unsigned PD : error 0x72\nstatus 1"),
    ("hexagon-failure", "\tggml-hex: dspqueue_read failed: 0x0000002e\nAborted"),
    ("backend-unavailable", "\tggml-hex: failed to load libcdsprpc.so: not found\nerror: invalid device: HTP0"),
    ("backend-unavailable", '\terror while handling argument "--device": invalid device: HTP0'),
    ("backend-unavailable", "\tggml_opencl: device does not support FP16\nstatus 1"),
    ("backend-unavailable", "\tggml_vulkan: Error: Vulkan 1.2 required.\nAborted"),
    ("gpu-driver", "\tggml_opencl: kernel compile error:\n\nBC-src-code:1:1: error: no\nstatus 1"),
    ("gpu-driver", "\tggml_opencl: clEnqueueNDRangeKernel(queue) error -54 at a.cpp:1\nGGML_ASSERT(0) failed"),
    ("gpu-driver", "\tggml_vulkan: Compute pipeline creation failed for mul_mat_vec_q4_k_f32_f32_1\nAborted"),
    ("gpu-memory", "\tggml_vulkan: Device memory allocation of size 1073741824 failed.\nunable to allocate buffer"),
    ("gpu-memory", "\talloc_tensor_range: failed to allocate OpenCL buffer of size 2147483648"),
    ("gpu-lost", "\tggml_vulkan: device lost on Vulkan0\nAborted"),
    ("unsupported-operation", "\tggml_vulkan: Error: Missing op: GET_ROWS for q2_0\nAborted"),
    ("not-a-model", "\tgguf_init_from_file_impl: invalid magic characters: 'vers', expected 'GGUF'"),
    ("foreign-model", "\tgguf_init_from_file: invalid magic characters 'tjgg'"),
    ("missing-model", "\tgguf_init_from_file: failed to open GGUF file 'a.gguf' (No such file or directory)"),
    ("old-runtime", "\terror loading model: error loading model vocabulary: unknown pre-tokenizer type: 'tekken'"),
    ("model", "\terror loading model: missing tensor 'output.weight'"),
    ("phantom-process", "\tActivityManager: Killing PhantomProcessRecord {1 2:3:llama-cli/u0a2}: Trimming\nKilled"),
    ("out-of-memory", START + "\tRivers carry water to theKilled"),
    ("system-call", "\tBad system call"),
    ("terminated", START + "\tTerminated"),
    ("crash", START + "\t[Process completed (signal 11) - press Enter]"),
    ("unknown", DONE + "\t[Process completed (code 1) - press Enter]"),
    ("crash", START + DONE + "\tAborted"),
    ("unknown", "\ta: error: the cause\nlibc++abi: terminating due to uncaught exception of type X\nAborted"),
    ("unknown", "warning: failed to mlock 9-byte buffer: Cannot allocate memory\n\tmain: error: odd\nstatus 1"),
    ("crash", START + "\tSegmentation fault\n" + START + DONE),
    ("tokenizer", f"\t{ET}Failed to load tokenizer with tokenizer.json"),
    ("missing-operator", f"\t{ET}kernel 'llama::custom_sdpa.out' not found.\n{ET}Missing operator: [3] llama::x"),
    ("truncated-model", f"\t{ET}File size is too small. Expected file size from extended header is 9"),
    ("foreign-model", f"\t{ET}Program identifier 'abcd' != expected 'ET12'"),
    ("missing-model", "\tE 00:00:00.1 executorch:mmap_data_loader.cpp:70] Failed to open a.pte: No such file (2)"),
    ("runner-mismatch", f"\t{ET}Required metadata method get_max_seq_len not found in model"),
    ("runner-mismatch", f"\t{ET}Init failed for backend XnnpackBackend: 0x1"),
    ("input-shape", f"\t{ET}Attempted to resize a static tensor. Expected shape (1, 1), but received (1, 7)."),
    ("prompt-too-long", f"\t{ET}num_prompt_tokens 200 >= max_context_len 128, Prompt exceeds KV cache capacity"),
    ("out-of-memory", f"\t{ET}Memory allocation failed: 64B requested (adjusted for alignment), 0B available"),
    ("fallback", "~ $ llama-cli -ngl 99\n\tggml_opencl: platform IDs not available.\n" + ON_CPU + DONE),
    ("fallback", "$ llama-cli --device HTP0\n" + ON_CPU.replace("load_t", "\tload_t") + DONE),
    ("fallback", "$ a -ngl 9\n\twarning: no usable GPU found, --gpu-layers option will be ignored\n" + ON_CPU + DONE),
    ("fallback", "$ llama-bench -ngl 99\n\t| llama | 1 GiB | CPU  | tg128 | 9 |\nbuild: f5e6915c2 (1)"),
    ("degraded", "\tn_ctx_seq (8192) > n_ctx_train (2048) -- possible training context overflow\n" + DONE),
    ("degraded", "\tSo now the final prompt starts with 2 BOS tokens. Are you sure?\n" + DONE),
    (None, "ggml_opencl: platform IDs not available.\n" + ON_CPU + DONE),
    (None, "$ llama-cli -ngl 0\nggml_vulkan: No devices found.\n" + ON_CPU + DONE),
    (None, "$ llama-cli -ngl 99\n" + ON_CPU + "load_tensors: HTP0-REPACK model buffer size = 9.0 MiB\n" + DONE),
    (None, START + "graph_reserve: failed to allocate compute buffers, retrying\n" + DONE + "status 0"),
    (None, START + "It printed Segmentation fault, then Aborted, and was Killed\n" + DONE),
]


@pytest.mark.parametrize("dress", DRESSES)
@pytest.mark.parametrize("path", shared_files("cases/logs/*.log"))
def test_shared_cases(path, dress, tmp_path):
    found = findings(tmp_path, DRESSES[dress](path.read_text()))
    if (expected := CASES[path.stem]) is None:
        assert found == []
        return
    assert [x.kind for x in found] == [expected[0]] and expected[2] in repr(found), found
    assert dress == "routine" or found[0].line == expected[1]


def test_no_shared_case_is_left_out():
    rows = shared("cases/logs/expected.tsv").read_text().splitlines()[1:]
    assert {row.partition(".log")[0] for row in rows} == set(CASES)


@pytest.mark.parametrize("dress", ["plain", "cr", "logcat"])
@pytest.mark.parametrize(("kind", "text"), LOGS, ids=[f"{i} {kind}" for i, (kind, _) in enumerate(LOGS)])
def test_each_cause_and_its_first_line(kind, text, dress, tmp_path):
    found = findings(tmp_path, DRESSES[dress](text.replace("\t", "")))
    assert [x.kind for x in found] == [kind] * bool(kind), found
    if "\t" in text:
        assert found[0].line == text.partition("\t")[0].count("\n") + 1, found


def test_a_log_that_only_stops_is_not_called_faultless(tmp_path):
    for text, words in ((ON_CPU, "no sign that the run ended well"), (ON_CPU + DONE, "No fault found")):
        (tmp_path / "run.log").write_text(text)
        assert words in tmac("doctor", tmp_path / "run.log").stdout
