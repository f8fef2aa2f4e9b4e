import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tests.support import ROOT, tmac
from tmac_py.base import cache, digests, files, pruning
from tmac_py.base.digests import digest_file
from tmac_py.convert.options import PackOptions
from tmac_py.formats.model_file import open_model
from tmac_py.model.argument import identify
from tmac_py.packing import runnable
from tmac_py.packing.runnable import runnable_model
from tmac_py.validation.compare import reference_model

DAY = 86400


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TMAC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entry(name, days_ago=0):
    folder = cache.entry(name, lambda folder: (folder / "file").write_bytes(bytes(1 << 20)))
    os.utime(folder, (0, time.time() - days_ago * DAY))
    return folder


def test_a_large_file_is_read_again_only_after_a_change(own_cache, tmp_path, monkeypatch):
    path, reads = tmp_path / "large", []
    monkeypatch.setattr(digests, "sha256", lambda x: (reads.append(x), files.sha256(x))[1])
    path.write_bytes(bytes(2 << 20))
    first = digest_file(path)
    assert not own_cache.exists()  # so soon after a write, its times prove nothing
    monkeypatch.setattr(digests, "_SETTLED_SECONDS", -1)
    assert digest_file(path) == digest_file(path) == first and len(reads) == 2
    times = path.stat().st_atime_ns, path.stat().st_mtime_ns
    time.sleep(0.02)
    path.write_bytes(b"\1" * (2 << 20))
    os.utime(path, ns=times)
    assert digest_file(path) != first


def test_a_second_write_through_a_mapping_changes_the_digest(own_cache, tmp_path):
    mapped = np.memmap(path := tmp_path / "large", mode="w+", shape=2 << 20)
    mapped[0] = 1
    time.sleep(2.1)
    first = digest_file(path)
    mapped[0] = 2
    assert digest_file(path) == files.sha256(path) != first


def test_touching_or_moving_a_model_remakes_nothing_and_changing_it_does(tiny, tiny_checkpoint, tmp_path):
    def packed(folder):
        return runnable_model(identify(folder), None, PackOptions()).path

    copy = shutil.copytree(tiny_checkpoint, tmp_path / tiny_checkpoint.name, copy_function=shutil.copyfile)
    (copy / "notes.gguf").touch()
    assert packed(copy) == packed(tiny_checkpoint)
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"rms_norm_eps": 1e-4}))
    assert packed(copy) != packed(tiny_checkpoint)

    model = Path(shutil.copyfile(tiny, tmp_path / "model.gguf"))
    assert reference_model(open_model(model)) == reference_model(open_model(tiny))
    model.write_bytes(model.read_bytes()[:-4] + bytes(4))
    assert reference_model(open_model(model)) != reference_model(open_model(tiny))


def test_the_packed_models_key_covers_every_module_that_packing_runs(tiny_checkpoint, tmp_path):
    script = """
import sys
from pathlib import Path
from tmac_py.convert.from_checkpoint import Checkpoint, PackOptions, converted, write_int_n
from tmac_py.witness.from_conversion import witness_of_conversion
with converted(checkpoint := Checkpoint(Path(sys.argv[1])), "name", PackOptions(), None, None) as parts:
    witness_of_conversion(checkpoint, parts)
    write_int_n(Path(sys.argv[2]), parts.metadata, parts.tensors, parts.layouts)
print(*(module.__file__ for name, module in sys.modules.items() if name.startswith("tmac_py.")), sep="\\n")
"""
    command = [sys.executable, "-c", script, tiny_checkpoint, tmp_path / "out.gguf"]
    loaded = set(
        map(Path, subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout.splitlines())
    )
    keyed = set(digests.code_behind(*runnable._PACKING_CODE))
    assert {path for path in loaded if path.name != "__init__.py"} <= keyed
    assert {"columns.py", "weights.py", "nearest.py"} <= {path.name for path in keyed}
    assert not any(path.parent.name in ("cli", "tuner", "codegen") for path in keyed)


def test_shows_and_prunes_only_its_own(own_cache):
    old, used_again, recent = (
        entry("models/" + "a" * 16, 40),
        entry("models/" + "b" * 16, 40),
        entry("programs/x-" + "c" * 16, 3),
    )
    cache.entry(f"models/{used_again.name}", None)
    left = own_cache / f"models/{'d' * 16}.partial"
    with cache.locked(left.with_suffix("")):
        left.mkdir()
    names = "models/mine", f"models/{'e' * 16}", "reports/mine", "reports/20250314-093000-baseline", "zig", "other"
    strangers = [own_cache / name / "file" for name in names]
    for path in strangers:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path.parent, (0, 0))

    assert f"3.0 MiB in {own_cache}" in tmac("cache").stdout
    assert len(json.loads(tmac("cache", "--json").stdout)["entries"]) == 4
    assert "Would remove 2 entries, 1.0 MiB" in tmac("cache", "prune", "--dry-run").stdout and old.exists()
    tmac("cache", "prune")
    assert [path.exists() for path in (old, cache.lock_file(old), left, used_again, recent)] == [0, 0, 0, 1, 1]
    tmac("cache", "prune", "--older-than", 2)
    assert used_again.exists() and not recent.exists()
    with cache.locked(used_again):
        assert "another tmac is working on" in tmac("cache", "prune", "--all").stdout and used_again.exists()
    tmac("cache", "prune", "--all")
    assert not used_again.exists() and all(path.exists() for path in strangers)


def test_an_absent_cache_is_empty(own_cache):
    assert "0.0 MiB" in tmac("cache").stdout and "Removed 0" in tmac("cache", "prune").stdout and not own_cache.exists()


def test_every_kind_of_entry_that_the_code_makes_is_listed():
    source = "".join(path.read_text() for path in (ROOT / "tmac_py").rglob("*.py"))
    made = set(re.findall(r'(?:entry\(\s*|name = )f"([\w.]+)/', source)) | set(
        re.findall(r'root\(\) / "(\w+)"', source)
    )
    assert made == set(pruning._KINDS)
