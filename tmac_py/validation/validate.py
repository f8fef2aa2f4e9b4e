"""The checks of `tmac validate`, in order. The first that fails ends the run."""

import secrets
import time
from datetime import datetime
from pathlib import Path

from tmac_py.base import cache, files
from tmac_py.base.errors import InputError, TmacError
from tmac_py.base.manifest import check_replaceable
from tmac_py.base.permissions import narrow_mode
from tmac_py.devices.environment import warn_of_unused_variables
from tmac_py.devices.select import check_device_name
from tmac_py.diagnosis.target import Target
from tmac_py.formats.gguf_kind import check_generates
from tmac_py.formats.kcfg import kcfg_path
from tmac_py.llama_run.prompt import check_prompt
from tmac_py.model.argument import CheckpointFiles, GgufFile, identify
from tmac_py.validation.llama import Llama
from tmac_py.validation.report import CHECKS, REPORT_FILES, Check, Report
from tmac_py.validation.settings import Settings
from tmac_py.validation.vendor import ExecuTorch, Genie

_VENDORS: dict[str, type[Genie | ExecuTorch]] = {"genie": Genie, "executorch": ExecuTorch}
_RUNNERS = ("llama", *_VENDORS)


def _check_generates(model: GgufFile) -> None:
    try:
        container = model.container
    except InputError:  # which the `model` check reports
        return
    check_generates(container)


def _check_usage(settings: Settings) -> None:
    """Mistakes in the arguments are the caller's, and no finding about the device."""
    check_device_name(settings.device)
    check_prompt(settings.prompt)
    if settings.runner not in _RUNNERS:
        raise InputError(f"{settings.runner!r} is no runner", f"Use one of {', '.join(_RUNNERS)}")
    if settings.runner != "llama" and not (settings.program and Path(settings.model).is_file()):
        raise InputError(
            f"tmac has no {settings.runner} runner or model of its own",
            "Give your Genie dialog config or .pte as MODEL, and genie-t2t-run or qnn_llama_runner as --program",
        )
    if settings.program and not settings.program.is_file():
        raise InputError(f"{settings.program} is not a file", "Give the path of the program on this machine")
    if settings.soc:
        Target.of_soc(settings.soc)


def _source(settings: Settings) -> CheckpointFiles | None:
    if not settings.source:
        return None
    if settings.runner == "llama" and isinstance(source := identify(settings.source), CheckpointFiles):
        return source
    raise InputError("--source takes the checkpoint that a GGUF was packed from", "Give its folder or its hub id")


def _report_folder(wanted: Path | None) -> Path:
    if wanted is None:
        folder = cache.entry(f"reports/{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(4)}", lambda _: None)
        narrow_mode(folder, 0o700)  # the log holds the prompt and the answer
        return folder
    if wanted.exists() and not wanted.is_dir():
        raise InputError(f"{wanted} is not a folder", "Give a folder for the reports")
    check_replaceable(wanted, REPORT_FILES)
    wanted.mkdir(parents=True, exist_ok=True)
    return wanted


def validate(settings: Settings, junit: Path | None = None) -> Report:
    _check_usage(settings)
    source, model = _source(settings), identify(settings.model) if settings.runner == "llama" else None
    outputs = [settings.output / name for name in REPORT_FILES] if settings.output else []
    inputs = [*(model.files if model else [Path(settings.model)]), *(source.files if source else [])]
    files.check_apart([*outputs, junit], [*inputs, settings.program, kcfg_path(settings.kcfg)])
    if isinstance(model, GgufFile):
        _check_generates(model)
    warn_of_unused_variables()
    report = Report(model=settings.model, device=settings.device, folder=_report_folder(settings.output))
    validation = Llama(settings, report, model, source) if model else _VENDORS[settings.runner](settings, report)
    for name in CHECKS:
        started = time.monotonic()
        try:
            detail = getattr(validation, name)()
        except TmacError as error:
            seconds = time.monotonic() - started
            kind = error.kind or name
            report.checks.append(Check(name=name, seconds=seconds, kind=kind, cause=error.cause, fix=error.fix))
            break
        report.checks.append(Check(name=name, seconds=time.monotonic() - started, detail=detail))
    report.save()
    if junit:
        files.write_text(junit, report.as_junit())
    return report
