"""A Genie bundle against itself, its prompt and its target."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tmac_py.base.files import read_text
from tmac_py.diagnosis.command import CommandLine
from tmac_py.diagnosis.executable import check_htp_libraries, holds
from tmac_py.diagnosis.findings import Finding, finding
from tmac_py.diagnosis.genie_config import BINARIES, TOKENIZER, Config
from tmac_py.diagnosis.model_families import family_of_name, family_of_vocabulary, markers_in
from tmac_py.diagnosis.target import SOCS, Target

_MIN_HTP, _MIN_ANDROID = 73, 15
_GIB = 1 << 30
_BUILD_ID = re.compile(rb"v(2)\.(\d{1,3})\.(\d{1,2})\.\d{6}")


def check_prompt(dialog: Config | None, command: CommandLine, source: object) -> Iterator[Finding]:
    prompt, name = command.option("p", "prompt") or "", command.option("c", "config") or ""
    if dialog and (file := command.option("prompt_file")) and (dialog.path.parent / Path(file).name).is_file():
        prompt = read_text(dialog.path.parent / Path(file).name, max_mib=64)
    size, markers = dialog and dialog.setting("context.n-vocab"), markers_in(prompt)
    family = family_of_vocabulary(size) or family_of_name(Path(name).name)
    tokenizers = [file for file in dialog.files(TOKENIZER) if file.is_file()] if dialog else []
    special = {marker for marker in markers if marker.startswith("<|") or "_turn" in marker}
    if tokenizers and special:
        foreign = [marker for marker in sorted(special) if not holds(tokenizers, re.escape(marker.encode()))]
        reason = f"{tokenizers[0].name} has no such token"
    else:
        foreign = [marker for marker, owner in markers.items() if family and owner != family]
        reason = f"n-vocab is {size}" if family_of_vocabulary(size) else f"the config is named {name}"
    if foreign:
        summary = (
            f"The prompt has {markers[foreign[0]].name}'s template ({foreign[0]}), and the model is "
            f"{family.name if family else 'of another family'} ({reason}); it would load, and then answer poorly"
        )
        fix = f"Use {' and '.join(family.markers[:2])}" if family else "Use the model's own template"
        certainty = "confirmed" if dialog else "inferred"
        yield finding("prompt-template", source, summary, fix, certainty, is_fatal=False)


def _htp_of(config: Config) -> int | None:
    arch = re.fullmatch(r"v(\d{2,3})", str(config.setting("dsp_arch")).strip().lower())
    return int(arch[1]) if arch else None


def check_htp(config: Config, target: Target | None) -> Iterator[Finding]:
    htp, soc, path = _htp_of(config), target.soc if target else None, config.path
    stated = str(config.setting("soc_model") or config.setting("soc_id") or "")
    named = next((known for known in SOCS if str(known.soc_model) == stated), None)
    if not stated:
        fitting = [soc] if soc else [known for known in SOCS if htp and known.htp == htp]
        fix = 'Add "soc_model" beside dsp_arch' + "".join(f", {x.soc_model} for {x}" for x in fitting[:4])
        yield finding("soc-id", path, f"{path} has no SoC id (soc_model), which Genie asks for", fix, is_fatal=False)
    elif soc and stated != str(soc.soc_model):
        summary = f"{path} gives the SoC id {stated}{f' of {named}' if named else ''}, and the chip is {soc}"
        yield finding("soc-id", path, summary, f"Set it to {soc.soc_model}, and use binaries compiled for this chip")
    if (chip := soc or named) and chip.htp and chip.htp != htp:
        summary = f"dsp_arch in {path} is {config.setting('dsp_arch')}, and {chip} has v{chip.htp}"
        yield finding("dsp-arch", path, summary, f"Set it to v{chip.htp}, and use binaries compiled for this chip")


def _check_parts(dialog: Config, is_here: bool) -> Iterator[Finding]:
    files, path = dialog.files(BINARIES), dialog.path
    numbers = [re.search(r"(\d{1,4})_of_(\d{1,4})", file.name) for file in files]
    parts, total = [int(found[1]) for found in numbers if found], max((int(x[2]) for x in numbers if x), default=0)
    if dialog.setting("engine.model.type") != "library" and (not files or parts != list(range(1, total + 1))):
        summary = f"ctx-bins in {path} lists " + (f"parts {parts} of {total}" if files else "no files")
        yield finding("context-binaries", path, summary, "List every part once, in order")
    if is_here and (missing := [file.name for file in files + dialog.files(TOKENIZER) if not file.is_file()]):
        yield finding("context-binaries", path, f"{path} names {', '.join(missing)}, not found", "Copy them beside it")
    size, exported = dialog.setting("context.size"), {int(n) for x in files for n in re.findall(r"cl(\d{3,6})", x.name)}
    if exported and not any(size == length for length in exported):
        summary = f"context.size in {path} is {size}, and the binaries' names say {max(exported)}"
        yield finding("context-size", path, summary, "Set it to the length that they were exported with", "inferred")


def _check_sdk(dialog: Config, folders: Sequence[Path]) -> Iterator[Finding]:
    def release(data: list[bytes]) -> tuple[int, ...]:
        return max((tuple(map(int, found.groups())) for found in map(_BUILD_ID.match, data) if found), default=())

    libraries = [file for folder in folders for file in sorted(folder.glob("libQnnHtp*.so"))]
    releases = {own for file in libraries if (own := release(holds([file], _BUILD_ID)))}
    needed = release(holds([file for file in dialog.files(BINARIES)[:1] if file.is_file()], _BUILD_ID))
    versions = [".".join(map(str, version)) for version in (needed, *sorted(releases))]
    if len(releases) > 1:
        summary = f"The QNN libraries are of releases {' and '.join(versions[1:])}"
        yield finding("qnn-libraries", dialog.path, summary, "Take all of them from one", "reported")
    elif releases and needed > min(releases):
        summary = f"The context binaries are from QNN {versions[0]}, and the libraries from {versions[1]}"
        yield finding("qnn-libraries", dialog.path, summary, "Use libraries at least as new")


def _check_device(dialog: Config, target: Target) -> Iterator[Finding]:
    path, soc = dialog.path, target.soc
    size = sum(file.stat().st_size for file in dialog.files(BINARIES) if file.is_file())
    if soc and (soc.htp or 0) < _MIN_HTP:
        yield finding(
            "unsupported-device", path, f"Genie needs HTP v{_MIN_HTP}, which {soc} predates", "Use a newer chip"
        )
    if target.android_release and target.android_release < _MIN_ANDROID:
        summary = f"Genie asks for Android {_MIN_ANDROID}, and {target.name} has {target.android_release}"
        yield finding("unsupported-device", path, summary, "Update it", is_fatal=False)
    is_large = size > 3.5 * _GIB or dialog.setting("context.size") == 4096
    advised = 16 if is_large else 12 if size > 1.5 * _GIB else 0
    if target.available_memory is not None and size > target.available_memory:
        summary = f"The binaries take {size >> 20} MiB, and {target.name} has {target.available_memory >> 20} available"
        yield finding("low-memory", path, summary, "Close other apps, or use a smaller model")
    elif target.total_memory and target.total_memory < 0.85 * advised * _GIB:  # the kernel keeps part of what is sold
        summary = f"Such a model is meant for {advised} GB, and {target.name} has {target.total_memory / _GIB:.0f}"
        yield finding("low-memory", path, summary, "Use a smaller model or a shorter context", is_fatal=False)
    if soc and soc.laptop and dialog.setting("engine.backend.QnnHtp.use-mmap"):
        yield finding(
            "genie-config",
            path,
            "use-mmap is true, which Windows does not support",
            "There, set it to false",
            is_fatal=False,
        )


def _check_cpu_mask(dialog: Config, target: Target | None) -> Iterator[Finding]:
    if (text := dialog.setting("engine.backend.QnnHtp.cpu-mask")) is None:
        return
    if not (isinstance(text, str) and re.fullmatch(r"(0[xX])?[0-9a-fA-F]{1,16}", text)):
        yield finding("cpu-mask", dialog.path, f"cpu-mask is {text!r}", 'Write it as in "0xe0"')
    elif target and target.cpus:
        chosen = {cpu for cpu in range(64) if int(text, 16) >> cpu & 1}
        fast = target.cpus - target.little_cpus or target.cpus
        if wrong := sorted(chosen - fast):
            summary = f"cpu-mask {text} selects cores {wrong}, which {target.name} lacks or which are its little ones"
            fix = f'Use "{sum(1 << cpu for cpu in sorted(fast)[-len(chosen) :]):#x}"'
            yield finding("cpu-mask", dialog.path, summary, fix, "inferred", is_fatal=False)


def has_bundle(dialog: Config) -> bool:
    """A config may have been copied without its files, and their absence then says nothing."""
    return any(file.is_file() for file in dialog.files(BINARIES)) or any(dialog.path.parent.glob("libQnn*.so"))


def check_dialog(
    dialog: Config, htp: Config | None, target: Target | None, library_folders: Sequence[Path] = ()
) -> Iterator[Finding]:
    """With `library_folders`, the bundle must be whole."""
    is_here, folders = has_bundle(dialog) or bool(library_folders), [dialog.path.parent, *library_folders]
    yield from _check_parts(dialog, is_here)
    if dialog.setting("engine.backend.type") != "QnnHtp":
        return
    if is_here:
        arch = (target.soc.htp if target and target.soc else None) or (_htp_of(htp) if htp else None)
        yield from check_htp_libraries(dialog.path, folders, arch)
        yield from _check_sdk(dialog, folders)
    if target:
        yield from _check_device(dialog, target)
    yield from _check_cpu_mask(dialog, target)
