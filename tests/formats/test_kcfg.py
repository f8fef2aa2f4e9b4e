"""A kcfg in Python and in llama.cpp's programs."""

import os
import subprocess

import pytest

from tests.support import shared_files
from tests.support.logits import as_t_mac_wrote_it
from tests.support.programs import llama_programs
from tmac_py import TmacError
from tmac_py.formats.kcfg import Kcfg
from tmac_py.model.presets import Preset
from tmac_py.values.layout import Layout
from tmac_py.values.specs import WeightSpec


@pytest.mark.parametrize("path", shared_files("golden/kcfg/*.ini") + shared_files("golden/gguf/*.ini"))
def test_writes_t_macs_files_again_from_their_layouts(path):
    kcfg = Kcfg.read(path)
    assert Kcfg.of_layouts(kcfg.layouts()).text().strip() == path.read_text().strip()
    if path.stem.startswith("aarch64-"):
        assert [layout.spec for layout in kcfg.layouts()] == Preset(path.stem.removeprefix("aarch64-")).specs()


def load_in_c(model, kcfg):
    command = [
        llama_programs() / "llama-completion",
        "-m",
        model,
        "-p",
        "a",
        "-n",
        "1",
        "-c",
        "64",
        "--fit",
        "off",
    ]
    environment = {**os.environ, "TMAC_KCFG_FILE": str(kcfg)}
    return subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)


SPELLINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "comments": lambda text: "# tuned on Tuesday\n" + text.replace("\n", " ; why\n"),
    "indented": lambda text: text.replace("\n", "\n\t ").replace(" = ", "="),
    "colons and capitals": lambda text: text.replace(" = ", ": ").replace("bm", "BM"),
    "another thread tag": lambda text: text.replace("_t1_", "_t8_"),
    "no-break spaces": lambda text: text.replace(" ", "\u00a0").replace("]", "]\u00a0"),
    "said twice": lambda text: text + text.rstrip(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_reads_it_as_people_save_it(tiny, tmp_path, spelling):
    original, path = tiny.with_suffix(".kcfg.ini"), tmp_path / "kcfg.ini"
    path.write_bytes(SPELLINGS[spelling](original.read_text()).encode())
    assert Kcfg.read(path).layouts() == Kcfg.read(original).layouts()
    assert "14 of 14 INT_N tensors" in load_in_c(tiny, path).stderr


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("bm = 128", "bm = 0128", "bm in ["),
        ("bm = 128", "bm = 128.0", "bm in ["),
        ("bm = 128", "bm = 96", "does not tile"),
        ("bm = 128", "bm = 128\nbm = 256", "a second, different value"),
        ("bm = 128", "bm 128", "is neither a [section] nor a key = value"),
        ("kfactor = 16\n", "", "kfactor in ["),
        ("scales_size = 512", "scales_size = 500", "scales_size in ["),
        ("[qgemm", "[tmac]\nversion = 2\n[qgemm", "has version 2"),
        ("[qgemm", "[TMAC]\ntable_bits = 16\n[qgemm", "names a section in capitals"),
    ],
)
def test_refuses_what_is_wrong_or_ambiguous(tiny, tmp_path, old, new, words):
    path = tmp_path / "kcfg.ini"
    path.write_text(tiny.with_suffix(".kcfg.ini").read_text().replace(old, new, 1))
    with pytest.raises(TmacError) as error:
        Kcfg.read(path)
    result = load_in_c(as_t_mac_wrote_it(tiny, tmp_path / "old.gguf"), path)
    assert words in str(error.value) and words in result.stderr and result.returncode == 1
    assert words in load_in_c(tiny, path).stderr  # a file that describes itself may go on, but not in silence


def test_python_reads_utf_16_and_c_says_that_it_cannot(tiny, tmp_path):
    original, path = tiny.with_suffix(".kcfg.ini"), tmp_path / "kcfg.ini"
    path.write_text(original.read_text(), encoding="utf-16")
    assert Kcfg.read(path).layouts() == Kcfg.read(original).layouts()
    assert "is not UTF-8 text" in load_in_c(tiny, path).stderr


def test_a_kcfg_with_other_tilings_is_never_overwritten_without_a_copy(tmp_path):
    spec, path = WeightSpec(rows=128, cols=128, bits=2, group_size=64, zeros=True), tmp_path / "kcfg.ini"
    first, second = (Kcfg.of_layouts([Layout(spec, bm, 16)]) for bm in (128, 256))
    for kcfg in (first, first, second):
        kcfg.write(path)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
        "kcfg.ini": second.text(),
        "kcfg.ini.1.bak": first.text(),
    }


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("[tmac]\ntable-bits = 16", "Write table_bits, in"),
        ("[tmac]\nkernels.q40 = ggml", "as in kernels.q4_0"),
        ("[tmac]\n[tmac.core.41-d05-2]\ntable_bits = 16", r"Write table_bits, in \[tmac\]"),
        ("[tmac]\n[t-mac]\nthreads = 2", "Name the section"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(tiny, tmp_path, text, fix):
    (path := tmp_path / "kcfg.ini").write_text(f"{text}\nnote = any other key is one\n")
    with pytest.raises(TmacError, match=fix):
        Kcfg.read(path)
    result = load_in_c(tiny, path)
    assert result.returncode and "is misspelt or in the wrong section" in result.stderr
