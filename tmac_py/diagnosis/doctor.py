"""Sorts the files that `tmac doctor` is given by their contents, and checks each in the light of the others."""

import io
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tmac_py.base.errors import InputError, TmacError
from tmac_py.base.files import first_bytes
from tmac_py.diagnosis import genie
from tmac_py.diagnosis.backend import check_backend
from tmac_py.diagnosis.command import CommandLine
from tmac_py.diagnosis.executable import check_executable
from tmac_py.diagnosis.executorch import check_pte
from tmac_py.diagnosis.findings import Finding, finding
from tmac_py.diagnosis.genie_config import EXTENSIONS, Config
from tmac_py.diagnosis.int_n import check_kcfg
from tmac_py.diagnosis.log_scan import log_text
from tmac_py.diagnosis.logs import Log, read_log
from tmac_py.diagnosis.model import check_weights
from tmac_py.diagnosis.pte import MAGIC, read_pte
from tmac_py.diagnosis.target import Target
from tmac_py.formats.gguf_kind import companion_kind, convertible_name, convertible_type, generates_text, read_model
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import RUNTIME_BYTES, ModelFile, open_gguf
from tmac_py.formats.split import read_whole
from tmac_py.values.layout import Layout

STDIN = Path("-")
Probe = Callable[[ModelFile], None]
"""Runs a model that cannot be judged by reading it, and raises at a fault."""
_BY_SUFFIX = {".gguf": "gguf", ".pte": "pte", ".json": "config", ".ini": "kcfg"}


@dataclass(slots=True)
class Diagnosis:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was read, and what could not be checked."""
    is_conclusive: bool = True
    """Not if a log stops before its run does."""


def _kind(path: Path) -> str:
    if path == STDIN or path.is_fifo():
        return "log"
    if not path.is_file():
        raise InputError(f"{path} is {'a folder' if path.is_dir() else 'missing'}", "Give files, or - for stdin")
    start = first_bytes(path, 4096)
    if kind := {b"GGUF": "gguf", b"\x7fELF": "program"}.get(start[:4], "pte" if start[4:8] == MAGIC else None):
        return kind
    if kind := _BY_SUFFIX.get(path.suffix.lower()):
        return kind
    text = "".join(log_text(io.BytesIO(start)))
    if set(start) == {0} or text.count("\0") > len(text) // 20:
        raise InputError(f"{path} is no log, GGUF, ELF program, .pte or config", "Give one of those; unpack an archive")
    is_kcfg, is_config = re.match(r"\s*\[(qgemm_lut_|tmac\])", text), re.match(r'\s*\{\s*"(dialog|devices)"', text)
    return "kcfg" if is_kcfg else "config" if is_config else "log"


class _Examination:
    def __init__(self, target: Target | None, command: str | None) -> None:
        self.target, self.result = target, Diagnosis()
        self.found, self.notes = self.result.findings, self.result.notes
        self.command = CommandLine.parse(command or "")
        self.command_source = "--command"

    def log(self, path: Path, expected_backend: str | None) -> None:
        if path == STDIN:
            log = read_log(sys.stdin.buffer, "stdin")
        else:
            with path.open("rb") as stream:
                log = read_log(stream, str(path))
        found = log.findings()
        if not any(x.is_fatal for x in found):
            found += check_backend(log, expected_backend, self.command)
        if not found and not log.marked("finished"):
            self.notes.append(f"{log.source} shows no error, and no finished run either; a crash can leave no line")
            self.result.is_conclusive = False
        elif not found and (hit := log.survived()):
            self.notes.append(f"The run finished in spite of {log.source}:{hit.line}: {hit.text[:200].rstrip('.')}")
        self.found += found
        self._take_command(log)

    def _take_command(self, log: Log) -> None:
        if self.command.words:
            return
        commands = [CommandLine.parse(hit.groups[0]) for hit in log.marked("command")]
        runs = [x for x in commands if any(map(x.runs, ("genie-t2t-run", "qnn_llama_runner", "llama_main")))]
        self.command, self.command_source = (runs or [self.command])[-1], log.source
        if not runs and (modes := log.marked("eval_mode")):
            self.command = CommandLine(["--eval_mode", modes[0].groups[0]])

    def _model(self, path: Path, kcfg: Kcfg | None, probe: Probe | None, is_alone: bool) -> ModelFile | None:
        if not is_alone and (companion := companion_kind(read_whole(path))):
            self.notes.append(f"{path} is {companion[0]}")
            self.notes += check_weights(open_gguf(path))
            return None
        if (convertible := convertible_type(container := read_model(path))) is not None:
            self.notes += check_weights(ModelFile(container, {}))
            name = convertible_name(convertible)
            self.notes.append(f"{path} is in {name}, which stock llama.cpp refuses; tmac's commands convert it")
            return None
        self.notes += check_weights(model := open_gguf(path, kcfg))
        if kcfg and not any(layout.inputs for layout in model.layouts.values()):
            kcfg.check_tiling(x for x in model.layouts.values() if x.spec in [y.spec for y in kcfg.layouts()])
        if probe:
            probe(model)
        if not generates_text(container):
            self.notes.append(f"{path} is a model for embedding or reranking, and does not generate text")
        return model

    def models(self, models: Sequence[Path], kcfgs: Sequence[Path], probe: Probe | None) -> list[Layout]:
        if models and len(kcfgs) > 1:
            raise InputError("There is more than one kcfg for the model", "Give one at a time")
        kcfg, layouts = None, list[Layout]()
        for path in kcfgs:
            try:
                self.found += check_kcfg(kcfg := Kcfg.read(path))
            except InputError as error:
                self.found.append(Finding.of_error(error, path, "kcfg"))
                return []
        for path in models:
            try:
                model = self._model(path, kcfg, probe, is_alone=len(models) == 1)
            except TmacError as error:
                self.found.append(Finding.of_error(error, path, "model"))
                continue
            layouts += dict.fromkeys(model.layouts.values()) if model else ()
            available = self.target.available_memory if self.target else None
            if model and available is not None and (needed := model.memory_bytes(0) + RUNTIME_BYTES) > available:
                summary = f"{path} needs over {needed >> 20} MiB of memory, and {available >> 20} are available"
                self.found.append(finding("low-memory", path, summary, "Close other apps, or use a smaller model"))
        return layouts

    def genie(self, paths: Sequence[Path]) -> None:
        configs = list(map(Config.read, paths))
        dialogs, htps = ([x for x in configs if x.is_dialog == wanted] for wanted in (True, False))
        htps = htps or [Config.read(x) for dialog in dialogs for x in dialog.files(EXTENSIONS) if x.is_file()]
        for htp in htps:
            self.found += genie.check_htp(htp, self.target)
        for dialog in dialogs:
            self.found += genie.check_dialog(dialog, htps[0] if htps else None, self.target)
            self.found += genie.check_prompt(dialog, self.command, dialog.path)
            if not genie.has_bundle(dialog):
                self.notes.append(f"The binaries and libraries are not beside {dialog.path}, so were not checked")
        if not dialogs and self.command.runs("genie-t2t-run"):
            self.found += genie.check_prompt(None, self.command, self.command_source)
        if configs and not (self.target and self.target.soc):
            self.notes.append("The chip is not known, so nothing was compared with it; pass --soc or --device")

    def pte(self, path: Path, kv_bits: int | None) -> None:
        try:
            program = read_pte(path)
        except InputError as error:
            self.found.append(Finding.of_error(error, path, "model"))
            return
        methods = ", ".join(f"{x} = {program.constants[x]}" if x in program.constants else x for x in program.methods)
        self.notes.append(f"{path} has {methods}; delegates: {', '.join(sorted(program.delegates)) or 'none'}")
        if not self.command.words:
            self.notes.append("The runner's settings are not known; pass --command, or a log that shows it")
        self.found += check_pte(path, program, self.command, kv_bits)


def examine(
    paths: Sequence[Path],
    target: Target | None,
    command: str | None,
    kv_bits: int | None,
    expected_backend: str | None,
    probe: Probe | None = None,
) -> Diagnosis:
    kinds = {path: _kind(path) for path in paths}
    exam = _Examination(target, command)

    def given(kind: str) -> list[Path]:
        return [path for path in kinds if kinds[path] == kind]

    for path in given("log"):
        exam.log(path, expected_backend)
    layouts = exam.models(given("gguf"), given("kcfg"), probe)
    for path in given("program"):
        exam.found += check_executable(path, target, layouts)
        if target is None:
            exam.notes.append(f"{path} was not compared with a device; pass --device or --soc")
    exam.genie(given("config"))
    for path in given("pte"):
        exam.pte(path, kv_bits)
    exam.found.sort(key=lambda found: not found.is_fatal)
    return exam.result
