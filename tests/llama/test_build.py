import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT, tmac, tmac_error
from tests.support.servers import wait_until
from tmac_py import TmacError
from tmac_py.base.digests import digest_stats
from tmac_py.llama_build import overlay
from tmac_py.llama_build.source import llama_source, unpack


@pytest.mark.slow
def test_prints_a_folder_of_programs_that_run(tiny):
    folder = Path(tmac("build").stdout.splitlines()[-1])
    for program in ("llama-cli", "llama-perplexity", "llama-server"):
        assert "f5e6915c2" in subprocess.run([folder / program, "--version"], capture_output=True, text=True).stderr
    bench = subprocess.run(
        [folder / "llama-bench", "-m", tiny, "-p", "8", "-n", "4", "-o", "json"], capture_output=True
    )
    assert [row["model_type"].split()[-1] for row in json.loads(bench.stdout)] == ["INT_N", "INT_N"]


def test_a_checkout_that_the_overlay_does_not_fit(tmp_path):
    for name in overlay.patched_files(llama_source()):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(llama_source() / name, tmp_path / name)
    reader = tmp_path / "ggml/src/gguf.cpp"
    reader.write_text(reader.read_text().replace("// read the tensor info", ""))
    message = tmac_error("build", "--llama-src", tmp_path)
    assert "gguf.cpp should hold the anchor '// read the tensor info' once" in message
    assert "is not a checkout" in tmac_error("build", "--llama-src", tmp_path / "src")


def test_laying_out_again_touches_nothing_and_never_the_source(tmp_path):
    source_before = digest_stats(overlay.source_files(llama_source()))
    overlay.lay_out(llama_source(), tmp_path)
    before = digest_stats(tmp_path.rglob("*"))
    (tmp_path / "llama.cpp/src/models/stale.cpp").touch()
    overlay.lay_out(llama_source(), tmp_path)
    assert digest_stats(tmp_path.rglob("*")) == before
    assert digest_stats(overlay.source_files(llama_source())) == source_before


def test_an_archive_with_another_hash_is_not_unpacked(tmp_path):
    (tmp_path / "source.tar.gz").write_bytes(b"other")
    with pytest.raises(TmacError, match="does not have the pinned SHA-256"):
        unpack(tmp_path / "source.tar.gz", tmp_path)


MAKER = """
import sys
from tmac_py.base import cache
def make(folder):
    (folder / sys.argv[1]).touch()
    sys.stdin.readline()
print(*sorted(file.name for file in cache.entry("thing", make).iterdir()))
"""


def test_a_killed_build_leaves_nothing_and_two_at_once_build_once(tmp_path):
    def start(name):
        environment = {**os.environ, "TMAC_CACHE_DIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([sys.executable, "-c", MAKER, name], env=environment, text=True, **pipes)

    with start("killed") as killed:
        wait_until((tmp_path / "thing.partial/killed").exists)
        killed.kill()
    assert not (tmp_path / "thing").exists()
    first = start("first")
    wait_until((tmp_path / "thing.partial/first").exists)
    second = start("second")
    assert "Waiting for another tmac" in second.stderr.readline()
    assert [process.communicate("\n")[0] for process in (first, second)] == ["first\n", "first\n"]


@pytest.mark.slow
def test_a_wheel_runs_outside_the_checkout(tiny, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert {path.name.split("-")[0] for path in (tmp_path / "site").iterdir()} == {"tmac_py"}
    elsewhere = {"env": {"PYTHONPATH": tmp_path / "site"}, "cwd": tmp_path}
    assert tmac("build", **elsewhere).stdout == tmac("build").stdout  # the key covers every native source
    assert tmac("run", tiny, "-p", "a", "-n", 8, **elsewhere).stdout == tmac("run", tiny, "-p", "a", "-n", 8).stdout
    assert "11008" in tmac("inspect", "llama-2-7b-2bit", **elsewhere).stdout
