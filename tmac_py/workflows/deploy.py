"""`tmac deploy`: a folder on the device that runs the model without tmac."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tmac_py.base.errors import InputError
from tmac_py.base.files import check_apart
from tmac_py.base.manifest import MANIFEST
from tmac_py.devices.local import Host
from tmac_py.formats.kcfg import KCFG_VARIABLE, kcfg_path
from tmac_py.formats.kcfg_tuning import kcfg_of
from tmac_py.formats.split import files_beside
from tmac_py.llama_run.core_placement import is_tuned_for
from tmac_py.llama_run.flags import SERVER_ENVIRONMENT, Word
from tmac_py.workflows.setup import Choices, set_up

SCRIPT, _KCFG = "run.sh", "kcfg.ini"
_PROGRAMS = ("llama-cli", "llama-server", "llama-bench")
_SCRIPT_TEXT = """#!{shell}
# {script} [FLAG]...        converses; with `-p TEXT -st`, it answers once
# {script} serve [FLAG]...  serves the OpenAI API on 127.0.0.1:8080
# {script} bench [FLAG]...  measures the speed
# The flags are llama.cpp's, and win over those below. This folder needs nothing else, and may be copied or moved.
here=$(cd "$(dirname "$0")" && pwd) || exit
export {variable}="$here/{kcfg}"
export TMAC_WEIGHT_CACHE="${{TMAC_WEIGHT_CACHE:-beside}}"
case "$1" in
serve) shift; export {server_variables}; exec "$here/llama-server" {serve} "$@" ;;
bench) shift; exec "$here/llama-bench" {bench} "$@" ;;
*) exec "$here/llama-cli" {chat} "$@" ;;
esac
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class Deployment:
    """Its fields are the keys of `tmac deploy --json`."""

    device: str
    folder: str
    files: list[str]
    script: str
    command: list[str]
    """That starts the script from this machine."""
    tuned: bool


def _names(files: Sequence[Path], model: Path, model_name: str) -> dict[Path, str]:
    names = {file: model_name if file == model else file.name for file in files}
    taken = [*names.values(), SCRIPT, _KCFG, MANIFEST, *_PROGRAMS]
    if twice := next((name for name in taken if taken.count(name) > 1), None):
        raise InputError(f"Two files of the deployment would be called {twice}", "Rename one of them")
    return names


def deploy(choices: Choices, folder: str | None) -> Deployment:
    setup, flags = set_up(choices, serves=True), choices.flags
    device, model = setup.device, setup.model
    # llama-bench would split a name at its commas.
    name = re.sub(r"[^\w.+-]+", "-", choices.model.name)
    usual_folder = device.deployment_folder(f"tmac-{name}")
    folder = folder or usual_folder
    setup.check_memory(flags.context_for(model))
    with TemporaryDirectory(prefix="tmac-") as temporary:
        scratch = Path(temporary)
        modes: dict[str, list[Word]] = {
            "chat": flags.for_chat(model),
            "serve": [*flags.for_server(model, scratch), *flags.passed_words],
            "bench": ["-m", model.path, *(["-t", str(flags.threads)] if flags.threads else [])],
        }
        needed = [x for words in modes.values() for word in words if isinstance(word, Path) for x in files_beside(word)]
        names = _names(needed, model.path, f"{name}.gguf" if len(model.files) == 1 else model.path.name)
        lines = {
            mode: " ".join(f'"$here"/{shlex.quote(names[x])}' if isinstance(x, Path) else shlex.quote(x) for x in words)
            for mode, words in modes.items()
        }
        shell = "/system/bin/sh" if device.description.is_android else "/bin/sh"
        lines["server_variables"] = " ".join(map("=".join, SERVER_ENVIRONMENT.items()))
        text = _SCRIPT_TEXT.format(shell=shell, script=SCRIPT, variable=KCFG_VARIABLE, kcfg=_KCFG, **lines)
        (scratch / SCRIPT).write_text(text, "utf-8")
        (scratch / SCRIPT).chmod(0o755)
        kcfg_of(setup.tuning, setup.tilings).write(scratch / _KCFG)
        files = {name: file for file, name in names.items()} | {name: setup.program(name) for name in _PROGRAMS}
        files |= {name: scratch / name for name in (_KCFG, SCRIPT)}  # the script last, when all that it needs is there
        if isinstance(device, Host):
            check_apart([Path(folder, _KCFG)], [kcfg_path(choices.kcfg)])
        device.install(files, folder)
    script = f"{folder.rstrip('/')}/{SCRIPT}"
    return Deployment(
        device=device.name,
        folder=folder,
        files=[*files, MANIFEST],
        script=script,
        command=device.way_to_start(script),
        tuned=is_tuned_for(setup.tuning, device.description),
    )
