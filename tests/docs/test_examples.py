"""Runs each page's `console` and `python` blocks in order, with a tiny model in place of the real one."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support import HUB_MODEL, ROOT, require, tmac
from tests.support.manual import PAGES, code_blocks, transcript
from tests.support.models import ENGLISH
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.llama_run.llama_quantize import float16_file

pytestmark = pytest.mark.slow

ANSWER = "The capital of France is Paris."
FAILED_RUN = 'CANNOT LINK EXECUTABLE "./llama-cli": library "libomp.so" not found: needed by main executable\n'
# extending.md's blocks are edits of the source, which tests/kernels/test_extending.py makes.
WITH_EXAMPLES = [x for x in PAGES if re.search("```(console|python)", x.read_text()) and x.name != "extending.md"]


def words(text):
    """Those that stay the same for any model and machine: no numbers, names or paths."""
    return {word for word in re.split(r"[\s,:;()]+|\.(?=\s|$)", text) if word.isalpha() and word.islower()}


def check_shown(shown, result):
    printed = result.stdout + result.stderr
    assert words(shown) <= words(printed), f"The manual shows\n{shown}\nand the command printed\n{printed}"


@pytest.fixture
def readers_files(trained, square):
    """What makes each file that the manual takes its reader to have."""

    def packed(*options):
        return lambda path: tmac("pack", trained, "-o", path, "--rounding", "stock", *options)

    return {
        "model.gguf": packed("--bits", 4),
        "Q4_K_M.gguf": packed("--bits", 4),
        "Q2_K.gguf": packed("--bits", 2, "--output-type", "q4_0"),
        "F16.gguf": lambda path: shutil.copy(float16_file(Checkpoint(trained)), path),
        "w4": lambda path: tmac("quantize", trained, "-o", path, "--bits", 4, "--method", "rtn"),
        "my-2bit-checkpoint": lambda path: shutil.copytree(square.with_name("checkpoint"), path),
        "valid.txt": lambda path: path.write_text(ENGLISH * 4),
        "test.txt": lambda path: path.write_text(ENGLISH),
        "run.log": lambda path: path.write_text(FAILED_RUN),
    }


def run_python(code, folder):
    (script := folder / "test_example.py").write_text(code)
    runner = ["-m", "pytest"] * ("def test_" in code)
    result = subprocess.run([sys.executable, *runner, script], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run_and_print_what_is_shown(page, readers_files, trained, request, tmp_path):
    text = page.read_text().replace(HUB_MODEL, str(trained)).replace(ANSWER, "")
    commands = [x for language, code in code_blocks(text) if language == "console" for x in transcript(code)]
    # llama-cpp-python would take minutes to compile; tests/integration/check_llama_cpp_python.py covers it.
    script = "".join(code for language, code in code_blocks(text) if language == "python" and "llama_cpp" not in code)
    mentioned = " ".join([*(command for command, _ in commands), script])
    for name, make in readers_files.items():
        if re.search(rf'[ "]{re.escape(name)}\b', mentioned):
            make(tmp_path / name)
    if "--device android" in mentioned:
        request.getfixturevalue("phone")
    if "llama-completion" in mentioned:
        require("llama-completion")
    for command, shown in commands:
        check_shown(shown, tmac(*shlex.split(command)[1:], cwd=tmp_path, status=int("FAULT" in shown)))
    if script:
        run_python(script, tmp_path)


def test_the_readmes_first_example_on_the_real_model(hub_model):
    first = next(code for language, code in code_blocks((ROOT / "README.md").read_text()) if language == "console")
    ((command, shown),) = transcript(first)
    check_shown(shown, result := tmac(*shlex.split(command)[1:]))
    assert ANSWER in shown and result.stdout.strip() == ANSWER and "180 of 180 Q4_0" in result.stderr
