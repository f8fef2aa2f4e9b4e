"""Hub ids. The hub's real client fetches GGUFs from a hub on loopback."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import tmac, tmac_error
from tests.support.hub import Hub
from tests.support.stock import as_float16, split
from tmac_py import TmacError
from tmac_py.formats.model_file import open_gguf
from tmac_py.model.argument import identify
from tmac_py.model.hub import HubId, choose_gguf

FILES = [
    *("README.md", "Tiny-Q4_0.gguf", "Tiny-Q4_K_M.gguf", "Tiny-Q4_K_S.gguf", "Tiny-Q2_0.gguf", "Tiny-TQ2_0.gguf"),
    *("Tiny-UD-Q2_K_XL.gguf", "mmproj-F16.gguf", "Tiny.f16.gguf", "Tiny-Q1_0-g128.gguf", "odd[1].gguf"),
    *("mtp-Tiny-Q4_0.gguf", "dflash-Tiny-Q4_0.gguf", "drafts/eagle3-Tiny-Q2_0.gguf", "dspark-Tiny-F16.gguf"),
    *("Q8_0/Tiny-Q8_0-00001-of-00002.gguf", "Q8_0/Tiny-Q8_0-00002-of-00002.gguf"),
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a/b", ("a/b", None, None)),
        ("a/b.c@refs/pr/3", ("a/b.c", "refs/pr/3", None)),
        ("a/b@v1:Q4_0", ("a/b", "v1", "Q4_0")),
        ("a/b:sub/x.gguf@v1", ("a/b", "v1", "sub/x.gguf")),
        *((text, None) for text in ("models/missing.gguf", "a/b/c", "a/b@", "a/b:", "a/b@x:y@z", "/a/b")),
    ],
)
def test_parsing(text, expected):
    assert HubId.parse(text) == (expected and HubId(*expected))


@pytest.mark.parametrize(
    ("choice", "file"),
    [
        *(("q4_0", "Tiny-Q4_0.gguf"), ("Q2_0", "Tiny-Q2_0.gguf"), ("F16", "Tiny.f16.gguf")),
        *(("Q2_K_XL", "Tiny-UD-Q2_K_XL.gguf"), ("Q1_0", "Tiny-Q1_0-g128.gguf"), ("Tiny-TQ2_0.gguf",) * 2),
        *((choice, FILES[-2]) for choice in ("Q8_0", "Tiny-Q8_0-00002-of-00002.gguf")),
    ],
)
def test_a_file_by_its_name_or_type(choice, file):
    assert choose_gguf(HubId("a/b", None, choice), FILES) == file


@pytest.mark.parametrize(("choice", "cause"), [("Q4_K", "no GGUFs that fit Q4_K"), (None, "has 10 GGUFs")])
def test_no_guess_is_made(choice, cause):
    with pytest.raises(TmacError, match=f"{cause}.*Tiny-Q4_K_M.gguf"):
        choose_gguf(HubId("a/b", None, choice), FILES)


@pytest.fixture
def hub(tiny, tiny_checkpoint, tmp_path):
    parts = split(as_float16(open_gguf(Path(shutil.copy(tiny, tmp_path)))), tmp_path / "parts", 15)
    ggufs = dict(zip(FILES[-2:], parts, strict=True)) | dict.fromkeys(("Tiny-Q2_0.gguf", "odd[1].gguf"), tiny)
    checkpoint = {path.name: path for path in tiny_checkpoint.iterdir()}
    with closing(Hub({"a/gguf": ggufs, "a/checkpoint": checkpoint}, tmp_path / "hub")) as server:
        yield server


@pytest.mark.slow
def test_only_what_is_chosen_is_fetched_and_it_then_runs_without_the_hub(hub):
    def summary(model, **variables):
        return json.loads(tmac("inspect", model, "--json", env=hub.environment | variables).stdout)

    models = "a/gguf:q8_0", "a/gguf:odd[1].gguf", "a/checkpoint"
    online = list(map(summary, models))
    assert len(list(hub.cache.rglob("*.gguf"))) == 3
    assert [summary(model, HF_HUB_OFFLINE=1) for model in models] == online
    hub.refusal = 403
    assert list(map(summary, models)) == online
    hub.close()
    answer = tmac("run", models[1], "-p", "a", "-n", 2, env=hub.environment)
    assert summary(models[0]) == online[0] and answer.stdout and "Retrying" not in answer.stderr
    assert "did not serve it" in tmac_error("inspect", "a/gguf:Q2_0", env=hub.environment)
    next(hub.cache.rglob("*00002-of-00002.gguf")).unlink()
    assert "did not serve it" in tmac_error("inspect", models[0], env=hub.environment)


def test_a_revision_of_a_real_checkpoint(hub_model):
    latest = identify(hub_model)
    assert identify(f"{hub_model}@{latest.path.name}") == latest
    with pytest.raises(TmacError, match="did not serve it at no-such-branch"):
        identify(f"{hub_model}@no-such-branch")
    with pytest.raises(TmacError, match="has no GGUF files"):
        identify(f"{hub_model}:Q4_0")
