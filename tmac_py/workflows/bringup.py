"""`tmac bringup`: from a checkpoint to a model that is tuned, validated and measured on a device."""

from dataclasses import dataclass
from pathlib import Path

from tmac_py.base import files
from tmac_py.base.errors import InputError, TmacError
from tmac_py.base.manifest import check_replaceable, fill_folder
from tmac_py.base.progress import note
from tmac_py.bench.benchmark import bench_shapes
from tmac_py.bench.served import bench_served
from tmac_py.bench.settings import bench_settings
from tmac_py.convert.options import PackOptions
from tmac_py.devices.select import open_device
from tmac_py.formats.gguf_kind import check_generates
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import open_gguf
from tmac_py.model.argument import GgufFile, identify
from tmac_py.packing.rounding import with_usual_rounding
from tmac_py.packing.runnable import runnable_model
from tmac_py.validation.report import REPORT_FILES as VALIDATION_FILES
from tmac_py.validation.settings import Settings
from tmac_py.validation.validate import validate
from tmac_py.workflows.field_report import REPORT_FILES, FieldReport
from tmac_py.workflows.tune import summary_of, tune_devices

_TOKEN_COUNTS, _VALIDATION = (1, 64), "validation"


@dataclass(frozen=True, slots=True, kw_only=True)
class BroughtUp:
    model: Path
    kcfg: Path
    report: FieldReport
    failure: TmacError | None


def _measure(report: FieldReport, model: GgufFile, kcfg: Path, budget: float, tilings: Path | None) -> None:
    device, plain = report.device.name, PackOptions()
    note(f"Step 2 of 4: tuning on {device}")
    results, failures = tune_devices(model, [device], kcfg, budget, plain, tilings)
    if failures:
        raise failures[0]
    report.tuning = summary_of(results[0])

    note(f"Step 3 of 4: validating on {device}")
    report.validation = validate(
        Settings(model=model.argument, device=device, kcfg=kcfg, output=kcfg.parent / _VALIDATION)
    )
    note(str(report.validation))
    if fault := report.validation.fault:
        error = TmacError(str(fault.cause), str(fault.fix))
        error.kind = fault.kind
        raise error

    note(f"Step 4 of 4: measuring on {device}")
    tuned = Kcfg.read(kcfg)
    for threads in dict.fromkeys([len(results[0].cpus) or None, 1]):
        conditions = bench_settings(device, tuned, None, threads, None)
        report.rows += bench_shapes(conditions, model, tuned, plain, _TOKEN_COUNTS, ())
    conditions = bench_settings(device, tuned, None, None, rounds=1)
    report.served = bench_served(conditions, open_gguf(model.path, tuned), tuned, is_emulated=report.is_emulated)


def bring_up(
    argument: str, device: str, folder: Path, budget: float, packing: PackOptions, kcfg: Path | None
) -> BroughtUp:
    """The report is written whatever fails on the device. A GGUF that runs as it is stays where it is."""
    target, model = open_device(device), identify(argument)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder", "Give a folder for the model, the kcfg and the report")
    path, tuned = folder / "model.gguf", folder / "kcfg.ini"
    files.check_apart([tuned], model.files)  # but not from --kcfg: retuning keeps its tilings
    files.check_apart([folder / name for name in REPORT_FILES], [*model.files, kcfg])
    check_replaceable(folder, REPORT_FILES)
    check_replaceable(folder / _VALIDATION, VALIDATION_FILES)
    note(f"Step 1 of 4: preparing the model for {target.description.model} ({target.description.isa.name} kernels)")
    tilings = Kcfg.read(kcfg) if kcfg else None
    packed = runnable_model(model, tilings, with_usual_rounding(model, tilings, packing))
    check_generates(packed.container)
    folder.mkdir(parents=True, exist_ok=True)
    if packed.path in model.files:
        path = packed.path
    else:
        files.check_apart([path], model.files)
        fill_folder(folder, {path.name: packed.path})
    report, failure = FieldReport(target, packed), None
    try:
        _measure(report, GgufFile.at(path), tuned, budget, kcfg)
    except TmacError as error:
        failure, report.fault = error, error.kind or "unknown"
    report.save(folder)
    return BroughtUp(model=path, kcfg=tuned, report=report, failure=failure)
