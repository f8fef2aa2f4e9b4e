import json
import platform
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.support import compile_c, tmac
from tests.support.packing import changed, pack
from tests.support.programs import llama_programs
from tmac_py.base.errors import Fault
from tmac_py.validation.compare import Step, judge
from tmac_py.validation.settings import Settings
from tmac_py.validation.validate import validate

PROMPT = 'it\'s "so"  $(reboot) `id` <|im_start|>\\n\n日本語 -p {{ x }} /exit\n'
PROMPTS = [
    f"{task} {topic}"
    for task in ("Explain", "Write a poem about", "List 3 facts on", "Translate into French:")
    for topic in ("the sea.", "2 + 2 = 4", "def f(x): return x", "東京の天気", "Größe und Gewicht")
]


def test_passes_20_times_of_20_and_pushes_the_large_files_once(phone, tiny, tmp_path):
    settings = Settings(model=str(tiny), device="android", tokens=8, output=tmp_path)
    reports = [validate(replace(settings, prompt=prompt)) for prompt in PROMPTS]
    assert [str(report) for report in reports if not report.passed] == []
    assert len(reports) == 20 and reports[0].emulated and reports[0].tokens_per_second
    assert phone.received.count(tiny.stat().st_size) == 1 and not phone.machine.processes()


@pytest.mark.parametrize("device", ["android", "old android", "real android", "ssh:board"])
def test_awkward_prompts_and_paths(request, machines, tiny, tmp_path, device):
    machine = machines()
    if device == "ssh:board":
        request.getfixturevalue("sshd")(machine)
    elif device.startswith("real"):
        request.getfixturevalue("real_adbd")(machine)
    else:
        request.getfixturevalue("adb").attach(machine, is_old=device.startswith("old"))
    model = shutil.copy(tiny, tmp_path / "a 'b\" $(c) <|d|>\né 模型.gguf")
    command = ["validate", model, "--device", device.split()[-1], "-p", PROMPT, "-o", tmp_path / "out"]
    report = json.loads(tmac(*command, "--llama-arg=-v", "--json").stdout)
    read_by_the_model = f'"prompt":{json.dumps("<s> " + PROMPT, ensure_ascii=False)}'
    assert report["passed"] and read_by_the_model in (tmp_path / "out/run.log").read_text()


@pytest.mark.parametrize("bits", [2, 4])
def test_real_models_pass_on_the_host(request, hub_model, tmp_path, bits):
    model = [hub_model, "--bits", 4] if bits == 4 else [request.getfixturevalue("real_2_bit")]
    text = tmac("validate", *model, "-o", tmp_path, "--junit", tmp_path / "mine.xml").stdout
    assert "211 of 211 tensors" in text and "tokens/s (measured)" in text and "PASSED on host" in text
    assert "agree with transformers, on host" in text
    assert ElementTree.parse(tmp_path / "mine.xml").getroot().get("failures") == "0"


def test_degenerate_text_is_a_loud_warning_even_if_the_reference_agrees(tiny_checkpoint, tmp_path):
    output = np.zeros((400, 128), "f2")
    output[300], output[301] = 1, -1
    embedding = np.ones((400, 128), "f2") * 100
    tensors = {"lm_head.weight": output, "model.embed_tokens.weight": embedding}
    model, _ = pack(changed(tiny_checkpoint, tmp_path / "stuck", tensors=tensors))
    text = tmac("validate", model.path, "-n", 64, "-o", tmp_path).stdout
    assert "WARNING: The text is degenerate" in text and "PASSED on host, WITH 2 WARNINGS" in text


def test_a_users_older_build_with_a_library_of_its_own(sshd, tiny, tmp_path):
    """llama-completion has the flags and the output of the llama-cli that T-MAC builds."""
    sshd()
    target, real = f"{platform.machine()}-linux-gnu", llama_programs() / "llama-completion"
    for folder in ("bin", "lib"):
        (tmp_path / folder).mkdir()
    (tmp_path / "own.c").write_text(f'#include <unistd.h>\nint start(char **a) {{ return execv("{real}", a); }}')
    (tmp_path / "main.c").write_text("int start(char **); int main(int n, char **a) { return start(a); }")
    compile_c(tmp_path / "own.c", tmp_path / "libown.so", target, "-shared")
    compile_c(tmp_path / "main.c", tmp_path / "llama-cli", target, "-L.", "-lown")
    program = (tmp_path / "llama-cli").rename(tmp_path / "bin/llama-cli")
    (tmp_path / "libown.so").rename(tmp_path / "lib/libown.so")
    command = ["validate", tiny, "--device", "ssh:board", "--llama-cli", program, "-p", PROMPT, "-o", tmp_path / "out"]
    assert "with 1 libraries of its own" in tmac(*command).stdout
    assert "TMAC_KCFG_FILE=" in (log := (tmp_path / "out/run.log").read_text()) and "--no-display-prompt" in log


def test_the_plugin_runs_a_test_on_each_device(phone, tiny, pytester):
    pytester.makepyfile(f"def test_model(tmac_device):\n    assert tmac_device.validate({str(tiny)!r}, tokens=4).text")
    pytester.runpytest_subprocess("--tmac-device", "host", "--tmac-device", "android").assert_outcomes(passed=2)


@pytest.mark.parametrize(
    ("gaps", "kind"),
    [([0, 0.4, 0, 0.3], None), ([0, 0, 1.5, 0], "wrong-text"), ([0.6] * 8, "wrong-text"), ([9, 8, 0, 7], "gibberish")],
)
def test_near_ties_are_tolerated_but_not_many(gaps, kind):
    steps = [Step(gap, str(index), "best") for index, gap in enumerate(gaps)]
    if kind is None:
        assert "2 as near-ties" in judge(steps, 0, "text")
        return
    with pytest.raises(Fault) as fault:
        judge(steps, 0, "text")
    assert fault.value.kind == kind
