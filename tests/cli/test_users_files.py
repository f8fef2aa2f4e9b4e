"""Only the file that -o names is ever replaced, and no copy is more readable than its source."""

import json
import shutil

import pytest

from tests.support import tmac, tmac_error
from tests.support.stock import as_float16, quantized
from tmac_py.convert.options import PackOptions
from tmac_py.formats.model_file import open_gguf
from tmac_py.model.argument import identify
from tmac_py.packing.runnable import runnable_model
from tmac_py.validation.compare import reference_model

OTHER_DEVICE = "[tmac]\nversion = 1\n[tmac.core.41-d0b-4]\nisa = neon-dotprod\ndecode.m128_k128_q4_0 = dot.r8.t1.u1\n"


@pytest.fixture(scope="module")
def stock(square, tmp_path_factory):
    copy = shutil.copy(square, tmp_path_factory.mktemp("stock") / "model.gguf")
    return quantized(as_float16(open_gguf(copy)), "Q4_0", "--allow-requantize")


@pytest.mark.slow
def test_another_devices_tuning_is_set_aside(stock, tmp_path):
    (tmp_path / "kcfg.ini").write_text(OTHER_DEVICE)
    assert "is kept as" in tmac("tune", stock, "--budget", 0.001, cwd=tmp_path).stderr
    tmac("tune", stock, "--budget", 0.001, cwd=tmp_path)
    assert [path.read_text() for path in tmp_path.glob("*.bak")] == [OTHER_DEVICE]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("deploy MODEL --folder", "run.sh"),
        ("deploy MODEL --folder", "kcfg.ini"),
        pytest.param("library --target host -o", "examples/CMakeLists.txt", marks=pytest.mark.slow),
        ("validate MODEL -n 2 -o", "report.json"),
    ],
)
def test_a_folder_takes_tmacs_files_again_and_keeps_the_users(square, tmp_path, command, name):
    arguments, own = [*(square if x == "MODEL" else x for x in command.split()), tmp_path], tmp_path / name
    own.parent.mkdir(exist_ok=True)
    own.write_text("mine")
    assert name in tmac_error(*arguments) and own.read_text() == "mine"
    own.unlink()
    tmac(*arguments)
    tmac(*arguments)
    own.write_text(edited := own.read_text() + "\n")
    assert name in tmac_error(*arguments) and own.read_text() == edited


def test_bringup_asks_before_its_long_work(square, tmp_path):
    (tmp_path / "report.txt").write_text("mine")
    assert "Step" not in tmac_error("bringup", square, "-o", tmp_path) and len(list(tmp_path.iterdir())) == 1


def test_a_phones_folder_is_kept_alike_and_a_private_model_stays_private_there(phone, square, tmp_path):
    (model := shutil.copy(square, tmp_path / "model.gguf")).chmod(0o600)
    arguments = "deploy", model, "--device", "android", "--folder", "/data/local/tmp/app"
    for _ in range(2):
        tmac(*arguments)
    assert {x.stat().st_mode & 0o077 for x in phone.machine.path("/data").rglob("*.gguf") if not x.is_symlink()} == {0}
    (script := phone.machine.path("/data/local/tmp/app/run.sh")).write_text("mine")
    assert "run.sh" in tmac_error(*arguments) and script.read_text() == "mine"


def test_copies_of_a_private_model_are_private(tiny_checkpoint, trained, tmp_path):
    checkpoint, floats = (shutil.copytree(x, tmp_path / x.name) for x in (tiny_checkpoint, trained))
    for folder in (checkpoint, floats):
        (folder / "model.safetensors").chmod(0o600)
    tmac("pack", checkpoint, "-o", packed := tmp_path / "packed.gguf")
    tmac("export", packed, "-o", exported := tmp_path / "exported.gguf")
    tmac("deploy", packed, "--folder", tmp_path / "deployed")
    tmac("quantize", floats, "--method", "rtn", "--bits", 4, "-o", tmp_path / "quantized")
    copies = [packed, exported, tmp_path / "deployed/packed.gguf", tmp_path / "quantized/model.safetensors"]
    copies += [
        runnable_model(identify(checkpoint), None, PackOptions()).path,
        reference_model(open_gguf(packed)).parent,
    ]
    assert [path for path in copies if path.stat().st_mode & 0o077] == []
    assert (tmp_path / "deployed/llama-cli").stat().st_mode & 0o005 == 0o005


def test_a_stored_manifest_of_version_1_is_read(square, tmp_path):
    (tmp_path / "run.sh").write_text("an earlier script")
    files = {"run.sh": ["f571c8dbe60ee397861176b5d008fa83480a5f14e9509b2a27ec5cb4c1872231"]}
    (tmp_path / ".tmac-manifest.json").write_text(json.dumps({"version": 1, "files": files}))
    tmac("deploy", square, "--folder", tmp_path)
    assert "llama-cli" in (tmp_path / "run.sh").read_text()
