"""No command loses a file, or leaves one behind."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, require, tmac_command, tmac_error
from tmac_py.base import files
from tmac_py.cli import tmac as group

ONTO_AN_INPUT = [
    "pack ckpt -o ckpt/config.json",
    "pack ckpt -o ckpt/tokenizer.model",
    "pack ckpt/model.safetensors -o link",
    "pack ckpt --kcfg m.kcfg.ini -o m.kcfg.ini",
    "export ckpt -o ckpt/model.safetensors",
    "export m.gguf -o ./ckpt/../m.gguf",
    "tune m.gguf -o m.gguf",
    "tune ckpt -o ckpt/config.json",
    "validate m.gguf --junit m.gguf",
    "validate m.gguf --source ckpt --junit ckpt/config.json",
    "validate m.gguf --llama-cli run.log -o .",
    "eval ckpt --text run.log --plan run.log --average-bits 3",
    "eval ckpt --text run.log --plan ckpt/config.json --average-bits 3",
    "bench m.png --plot m.png",
    "compare m.gguf m.png --text run.log --plot m.png",
    "quantize ckpt --bits 2 -o ckpt",
    "bringup report.txt -o .",
    "plugin --kcfg m.kcfg.ini -o m.kcfg.ini",
    "library --target host --kcfg lib/imports.txt -o .",
    "bringup ckpt --kcfg report.txt -o .",
]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", ONTO_AN_INPUT)
def test_an_output_never_replaces_an_input(tiny, tiny_checkpoint, tmp_path, command):
    shutil.copytree(tiny_checkpoint, tmp_path / "ckpt")
    for name in ("m.gguf", "m.png", "report.txt"):
        shutil.copy(tiny, tmp_path / name)
    shutil.copy(tiny.with_suffix(".kcfg.ini"), tmp_path / "m.kcfg.ini")
    (tmp_path / "lib").mkdir()
    shutil.copy(tmp_path / "m.kcfg.ini", tmp_path / "lib/imports.txt")
    (tmp_path / "run.log").write_text("mine")
    (tmp_path / "link").symlink_to("ckpt/config.json")
    before, said = contents(tmp_path), tmac_error(*command.split(), cwd=tmp_path)
    assert ("already" if "quantize" in command else "would be overwritten") in said and contents(tmp_path) == before


def test_every_command_that_writes_is_tried():
    options = {"--output", "--junit", "--plot"}
    writers = {name for name, x in group.commands.items() if any(options & set(y.opts) for y in x.params)}
    assert writers | {"eval"} == {command.split()[0] for command in ONTO_AN_INPUT}


def test_the_next_write_removes_what_a_killed_one_left_and_spares_a_live_one(tmp_path):
    script = (
        "import sys, pathlib\nfrom tmac_py.base.files import replacing\n"
        "with replacing(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "a.gguf"], **pipes) as writer:
        writer.stdout.readline()
        files.write_text(tmp_path / "b", "")
        assert len(list(tmp_path.glob(".a.gguf.*.partial"))) == 1
        writer.kill()
    files.write_text(tmp_path / "b", "")
    assert [path.name for path in tmp_path.iterdir()] == ["b"]


@pytest.mark.parametrize("size", ["16k", "160k"], ids=["while it quantizes", "while it writes the result"])
def test_quantize_on_a_full_disk(trained, tmp_path, size):
    require("unshare")
    command = tmac_command("quantize", trained, "--method", "rtn", "--bits", 4, "-o", tmp_path / "out")
    mounted = ["unshare", "-Urm", "sh", "-c", f'mount -t tmpfs -o size={size} none "$0" && exec "$@"', tmp_path]
    result = subprocess.run(
        [*mounted, *command], capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)}
    )
    assert result.returncode == 1 and "The disk is full" in result.stderr and "Traceback" not in result.stderr
