"""Copies llama.cpp into a work tree with the overlay's insertions, touching only the files that differ."""

import re
from collections.abc import Iterator
from pathlib import Path

from tmac_py.base.errors import InputError
from tmac_py.base.files import write_if_changed
from tmac_py.base.resources import KERNELS, read_toml
from tmac_py.llama_build.source import COMMIT, UNUSED_FOLDERS

_OWN_FOLDERS = ("include", "runtime", "ggml", "hosts", "overlay", "programs", "speculation")


def _files_in(own_folder: str) -> list[Path]:
    return [path for path in (KERNELS / own_folder).rglob("*") if path.is_file()]


def own_files() -> list[Path]:
    return [path for name in _OWN_FOLDERS for path in _files_in(name)]


def source_files(source: Path) -> Iterator[Path]:
    """Leaves out hidden folders and the user's own build folders."""
    for top in source.iterdir():
        if top.name.startswith(".") or top.name in UNUSED_FOLDERS or (top / "CMakeCache.txt").exists():
            continue
        paths = top.rglob("*") if top.is_dir() else [top]
        yield from (
            path for path in paths if path.is_file() and not {"__pycache__", "node_modules"} & set(path.parts[-4:])
        )


def patched_files(source: Path, *, for_apps: bool = False) -> dict[str, str]:
    texts: dict[str, str] = {}
    for insertion in read_toml(KERNELS / "overlay/insertions.toml")["insertion"]:
        if for_apps and "only_for" in insertion:
            continue
        name, anchor = insertion["file"], insertion["anchor"]
        if name not in texts:
            texts[name] = (source / name).read_text(encoding="utf-8") if (source / name).is_file() else ""
        text = texts[name]
        matches = list(re.finditer(r"\s+".join(map(re.escape, anchor.split(" "))), text))
        if len(matches) != 1:
            raise InputError(
                f"The overlay does not fit this llama.cpp: {source / name} should hold the anchor {anchor!r} once "
                f"({insertion['why']}), and holds it {len(matches)} times",
                f"Check out llama.cpp {COMMIT}, or leave out --llama-src",
            )
        found = matches[0]
        inserted = insertion.get("before", "") + insertion.get("instead", found[0]) + insertion.get("after", "")
        texts[name] = text[: found.start()] + inserted + text[found.end() :]
    return texts


def _mirror(files: dict[Path, bytes], folder: Path) -> None:
    for relative, content in files.items():
        write_if_changed(folder / relative, content)
    for stale in [path for path in folder.rglob("*") if path.is_file() and path.relative_to(folder) not in files]:
        stale.unlink()


def lay_out(source: Path, tree: Path) -> None:
    patched = {Path(name): text.encode() for name, text in patched_files(source).items()}
    _mirror(
        {path.relative_to(source): path.read_bytes() for path in source_files(source)} | patched, tree / "llama.cpp"
    )
    for name in _OWN_FOLDERS:
        _mirror({path.relative_to(KERNELS / name): path.read_bytes() for path in _files_in(name)}, tree / name)
