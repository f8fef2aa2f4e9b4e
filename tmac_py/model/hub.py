"""Models on the Hugging Face hub: OWNER/NAME, then perhaps @REVISION, then perhaps :FILE or :TYPE for a GGUF."""

import functools
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from tmac_py.base.errors import InputError
from tmac_py.base.progress import note, working
from tmac_py.checkpoints.weight_files import weight_files
from tmac_py.formats.split import part_names

_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?(?::([^:@]+))?(?:@([\w./-]+))?", re.ASCII)
_WANTED = ["*.json", "*.safetensors", "*.jinja", "tokenizer.model", "merges.txt"]
_UNWANTED = ["*/*", "consolidated*", "optimizer*"]  # other exports of the same weights, and training's state
_NO_MODELS = re.compile(r"mmproj|imatrix|(^|/)(mtp|dflash|eagle3|dspark)-", re.IGNORECASE)  # the last are drafts
_FILES_NAMED = 40


@dataclass(frozen=True, slots=True)
class HubId:
    repository: str
    revision: str | None
    choice: str | None

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if not (match := _ID.fullmatch(text)) or match[1].endswith(".gguf") or (match[2] and match[4]):
            return None
        return cls(match[1], match[2] or match[4], match[3])


def choose_gguf(hub_id: HubId, files: Sequence[str]) -> str:
    """The first part of the one model that has this name, or this type at the end of its name or else in it."""
    models = sorted({part_names(file)[0] for file in files if file.endswith(".gguf")})
    if hub_id.choice:
        wanted = part_names(hub_id.choice)[0]
        if named := [x for x in models if x == wanted] or [x for x in models if PurePosixPath(x).name == wanted]:
            return named[0]
    models = [model for model in models if not _NO_MODELS.search(model)]
    word, found = re.escape(hub_id.choice or ""), models
    if word:
        patterns = rf"(^|[-._/]){word}(-\d+-of-\d+)?\.gguf$", rf"(^|[-./]){word}[-./]"
        matching = ([x for x in models if re.search(pattern, x, re.IGNORECASE)] for pattern in patterns)
        found = next(filter(None, matching), [])
    if len(found) == 1:
        return found[0]
    if not models:
        raise InputError(f"{hub_id.repository} has no GGUF files", "Leave out the colon and what follows it")
    what = "GGUFs" + f" that fit {hub_id.choice}" * bool(word)
    raise InputError(
        f"{hub_id.repository} has {len(found) or 'no'} {what}",
        f"Write {hub_id.repository}:FILE or :TYPE, for one of {', '.join((found or models)[:_FILES_NAMED])}",
    )


def _snapshot(hub_id: HubId, patterns: list[str], ignored: list[str] | None = None) -> Path:
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(hub_id.repository, revision=hub_id.revision, allow_patterns=patterns, ignore_patterns=ignored)
    )


def download_config(hub_id: HubId) -> Path | None:
    """Only the config.json, if the hub or its cache has one."""
    from huggingface_hub import hf_hub_download

    with suppress(OSError):
        return Path(hf_hub_download(hub_id.repository, "config.json", revision=hub_id.revision))
    return None


def _listing(hub_id: HubId) -> list[str]:
    """With no connection, the client's own listing would retry for over 20 seconds."""
    from huggingface_hub import model_info

    return [file.rfilename for file in model_info(hub_id.repository, revision=hub_id.revision).siblings or []]


def _gguf(hub_id: HubId, files: Sequence[str]) -> Path:
    first = choose_gguf(hub_id, files)
    return _snapshot(hub_id, [re.sub(r"([*?[])", r"[\1]", name) for name in part_names(first)]) / first


def _download(hub_id: HubId) -> Path:
    if hub_id.choice:
        return _gguf(hub_id, _listing(hub_id))
    if any((folder := _snapshot(hub_id, _WANTED, _UNWANTED)).glob("*.safetensors")):
        return folder
    files = _listing(hub_id)
    if any(x.endswith(".gguf") for x in files) and not any(x.startswith("pytorch_model") for x in files):
        return _gguf(hub_id, files)
    return _snapshot(hub_id, ["*.bin", "*.pt"], _UNWANTED)


def _cached_snapshots(hub_id: HubId) -> list[Path]:
    """That of the revision. After it, if none was named, come earlier ones that are no other branch's or tag's.

    The client's scan_cache_dir would leave out the whole repository after an interrupted download of a newer commit.
    """
    from huggingface_hub import constants

    cached = Path(constants.HF_HUB_CACHE).expanduser() / f"models--{hub_id.repository.replace('/', '--')}"
    refs = {
        x.relative_to(cached / "refs").as_posix(): x.read_text().strip()
        for x in cached.glob("refs/**/*")
        if x.is_file()
    }
    wanted = refs.get(hub_id.revision or "main", hub_id.revision)
    snapshots = sorted(cached.glob("snapshots/*"), key=lambda x: (x.name != wanted, -x.stat().st_mtime))
    return [x for x in snapshots if x.name == wanted or not (hub_id.revision or x.name in refs.values())]


def _whole_model_in(snapshot: Path, hub_id: HubId) -> Path | None:
    """The client gives a file its place there only when all of it has come."""
    with suppress(InputError):
        if (
            not hub_id.choice
            and (snapshot / "config.json").is_file()
            and all(map(Path.is_file, weight_files(snapshot)))
        ):
            return snapshot
    files = [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*.gguf") if path.is_file()]
    with suppress(InputError):
        return snapshot / choose_gguf(hub_id, [x for x in files if set(part_names(x)) <= set(files)])
    return None


@functools.cache
def download(hub_id: HubId) -> Path:
    """A checkpoint's folder, or a GGUF. If the hub does not serve it, it is one that was downloaded before."""
    try:
        with working(f"Downloading {hub_id.repository}"):
            return _download(hub_id)
    except InputError:
        raise
    except Exception as error:  # the client raises its HTTP library's errors too
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
    for snapshot in _cached_snapshots(hub_id):
        if found := _whole_model_in(snapshot, hub_id):
            note(f"The hub did not serve {hub_id.repository}, so this is the copy of its commit {snapshot.name[:8]}.")
            return found
    at = f" at {hub_id.revision}" if hub_id.revision else ""
    raise InputError(
        f"{hub_id.repository} is no folder here, and the hub did not serve it{at} ({reason})",
        "Check the name and the network; a gated model needs `hf auth login`",
    )
