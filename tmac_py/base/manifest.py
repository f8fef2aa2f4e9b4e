"""A folder that tmac fills may hold the user's files too. Its manifest tells which ones tmac wrote, and may replace."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tmac_py.base.digests import digest_file
from tmac_py.base.errors import InputError
from tmac_py.base.files import copy_file, read_text, replacing, write_text

MANIFEST, _VERSION = ".tmac-manifest.json", 1
Digests = Mapping[str, str]
"""Of files' contents, by their names in the folder."""


def _recorded(manifest: str, folder: object) -> dict[str, list[str]]:
    try:
        content: Any = json.loads(manifest) if manifest.strip() else {"version": _VERSION, "files": {}}
        if content["version"] == _VERSION:
            return {name: list(digests) for name, digests in content["files"].items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise InputError(f"{folder}/{MANIFEST} is damaged, or is a later tmac's", "Upgrade tmac, or choose another folder")


def next_manifest(manifest: str, folder: object, present: Digests, coming: Digests) -> str:
    """Refuses to replace a file that tmac did not write. The result is written before the files, and knows both their
    old and their new contents, so an interruption leaves none that looks like the user's."""
    recorded = _recorded(manifest, folder)
    if others := [name for name, found in present.items() if found not in (*recorded.get(name, ()), coming.get(name))]:
        raise InputError(
            f"{folder} holds {', '.join(others[:4])}{' and more' * (len(others) > 4)}, which would be overwritten, and "
            "which tmac has no record of writing as they are now",
            "Choose another folder, or move or delete those files",
        )
    known = {name: sorted({digest, present.get(name, digest)}) for name, digest in coming.items()}
    return json.dumps({"version": _VERSION, "files": recorded | known}, indent=1) + "\n"


def _next_in(folder: Path, names: Iterable[str], coming: Digests) -> str:
    present = {name: digest_file(folder / name) for name in names if (folder / name).is_file()}
    manifest = read_text(folder / MANIFEST, max_mib=1) if (folder / MANIFEST).exists() else ""
    return next_manifest(manifest, folder, present, coming)


def check_replaceable(folder: Path, names: Iterable[str]) -> None:
    """For a command to ask before its long work."""
    _next_in(folder, names, {})


def fill_folder(folder: Path, files: Mapping[str, bytes | Path]) -> None:
    """In their order. A Path is copied."""
    coming = {
        name: digest_file(x) if isinstance(x, Path) else hashlib.sha256(x).hexdigest() for name, x in files.items()
    }
    manifest = _next_in(folder, files, coming)
    folder.mkdir(parents=True, exist_ok=True)
    write_text(folder / MANIFEST, manifest)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            copy_file(content, folder / name)
        else:
            with replacing(folder / name) as temporary:
                temporary.write_bytes(content)
