"""Hub ids. GGUFs come from a stand-in for the hub's client."""

from fnmatch import fnmatch

import huggingface_hub
import pytest

from tmac_py import TmacError
from tmac_py.model.argument import GgufFile, identify
from tmac_py.model.hub import HubId, choose_gguf, download

FILES = [
    *("README.md", "Tiny-Q4_0.gguf", "Tiny-Q4_K_M.gguf", "Tiny-Q4_K_S.gguf", "Tiny-Q2_0.gguf", "Tiny-TQ2_0.gguf"),
    *("Tiny-UD-Q2_K_XL.gguf", "mmproj-F16.gguf", "Tiny.f16.gguf", "Tiny-Q1_0-g128.gguf", "odd[1].gguf"),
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


def test_only_the_chosen_parts_are_fetched_and_then_serve_offline(tmp_path, monkeypatch):
    def snapshot(_, revision, allow_patterns=(), **options):
        for name in (name for name in FILES if any(fnmatch(name, pattern) for pattern in allow_patterns)):
            (tmp_path / revision / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / revision / name).touch()
        return tmp_path / revision

    def offline(*_, **options):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    for listing in (lambda *_, **options: FILES, offline):
        monkeypatch.setattr(huggingface_hub, "list_repo_files", listing)
        download.cache_clear()
        assert identify("a/b@v1:q8_0") == GgufFile(tmp_path / "v1" / FILES[-2])
        assert identify("a/b@v1:odd[1].gguf").path.is_file()
    assert len(list(tmp_path.rglob("*.gguf"))) == 3


def test_a_revision_of_a_real_checkpoint(hub_model):
    latest = identify(hub_model)
    assert identify(f"{hub_model}@{latest.path.name}") == latest
    with pytest.raises(TmacError, match="did not serve it at no-such-branch"):
        identify(f"{hub_model}@no-such-branch")
    with pytest.raises(TmacError, match="has no GGUF files"):
        identify(f"{hub_model}:Q4_0")
