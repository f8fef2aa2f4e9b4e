"""`tmac tune`: one kcfg for each device, all tuned at once."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Any

from tmac_py.base import files
from tmac_py.base.errors import InputError, TmacError
from tmac_py.base.progress import note
from tmac_py.bench.ggml_speedup import speedups_over_ggml
from tmac_py.bench.settings import BenchSettings
from tmac_py.convert.options import PackOptions
from tmac_py.devices.base import Device
from tmac_py.devices.local import Host
from tmac_py.devices.select import open_device
from tmac_py.formats.kcfg import Kcfg, kcfg_path
from tmac_py.model.argument import Model
from tmac_py.model.presets import Preset
from tmac_py.packing.rounding import with_usual_rounding
from tmac_py.packing.shapes import Shapes, model_shapes
from tmac_py.tuner.session import DeviceResult, log_path, tune
from tmac_py.values.panels import panels_text
from tmac_py.values.specs import WeightSpec
from tmac_py.values.tuning import Tuning

_ROUNDS_BESIDE_GGML = 5


def _shapes(model: Model | Preset, kcfg: Path | None, output: Path, packing: PackOptions) -> Shapes:
    stated = kcfg_path(kcfg)
    if kcfg is None and stated and stated.resolve() == output.resolve():
        stated = None  # the variable may name the file that this run is to make

    def shapes_with(tilings: Kcfg | None) -> Shapes:
        return model_shapes(model, tilings, with_usual_rounding(model, tilings, packing))

    if stated is None and output.exists():
        with suppress(InputError):  # retuning keeps the tiling that files were already packed with
            return shapes_with(Kcfg.read(output))
    return shapes_with(Kcfg.read(stated) if stated else None)


def _speedups_over_ggml(
    device: Device, cpus: Sequence[int], tuning: Tuning, specs: Sequence[WeightSpec]
) -> dict[WeightSpec, float]:
    return speedups_over_ggml(BenchSettings(device=device, cpus=cpus, tuning=tuning, rounds=_ROUNDS_BESIDE_GGML), specs)


def _outputs(names: Sequence[str], output: Path) -> list[Path]:
    tags = [re.sub(r"[^\w.-]", "_", name.partition(":")[2] or name) for name in names]
    return [output.with_suffix(f".{tag}{output.suffix}") for tag in tags] if len(names) > 1 else [output]


def _logs(devices: Sequence[Device], output: Path) -> list[Path]:
    """By the phones' own serials, which outlast a wireless port, unless two share one as emulators do."""
    identities = [device.identity for device in devices]
    names = identities if len(set(identities)) == len(devices) else [device.name for device in devices]
    return list(map(log_path, _outputs(names, output)))


def summary_of(found: DeviceResult) -> dict[str, Any]:
    """What `tmac tune --json` prints for one device."""
    types = found.device.description.cpu.core_types
    rows = [
        {
            "core": task.core_id,
            "name": types[task.core_id][0].name,
            "shape": f"{task.spec.rows} x {task.spec.cols}",
            "phase": task.phase,
            "schedule": str(result.schedule),
            "default_us": result.default_us,
            "tuned_us": result.tuned_us,
            "speedup": result.default_us / result.tuned_us if result.default_us and result.tuned_us else None,
            "remarks": list(result.remarks),
            "rejected": result.rejected,
        }
        for task, result in found.results.items()
    ]
    head = {"device": found.device.name, "kcfg": str(found.output), "emulated": found.is_emulated}
    cores = {"cpus": sorted(found.cpus), "granted_cpus": sorted(found.device.granted_cpus)}
    over_ggml = [{"shape": str(spec), "speedup": ratio} for spec, ratio in found.over_ggml.items()]
    chosen = found.panels.panels
    panels = {
        "choice": chosen and panels_text(chosen),
        "speedup": found.panels.speedup,
        "rejected": found.panels.rejected,
    }
    attention = [
        {"core": core, "choice": own.schedule and str(own.schedule), "speedup": own.speedup, "rejected": own.rejected}
        for core, own in found.attention.items()
    ]
    others = {"panels": panels, "attention": attention, "over_ggml": over_ggml}
    return head | {"complete": found.is_complete, **cores, "results": rows, **others}


def tune_devices(
    model: Model | Preset, names: Sequence[str], output: Path, budget: float, packing: PackOptions, kcfg: Path | None
) -> tuple[list[DeviceResult], list[TmacError]]:
    """One device's failure does not stop the others."""
    files.check_writable(output)
    shapes = _shapes(model, kcfg, output, packing)
    devices = list({device.name: device for device in map(open_device, names)}.values())
    outputs, logs = _outputs([device.name for device in devices], output), _logs(devices, output)
    files.check_apart(outputs, model.files)  # but not from --kcfg: retuning keeps its tilings
    files.check_apart(logs, [*model.files, kcfg])
    if sum(isinstance(device, Host) for device in devices) > 1:
        raise InputError("host and qemu devices share this machine's cores", "Tune them one after the other")

    stop, results, failures = Event(), [], []
    with ThreadPoolExecutor(len(devices)) as pool:
        jobs = [
            pool.submit(tune, device, shapes, path, log, budget, stop, _speedups_over_ggml)
            for device, path, log in zip(devices, outputs, logs, strict=True)
        ]
        try:
            for device, job in zip(devices, jobs, strict=True):
                try:
                    results.append(job.result())
                except TmacError as error:
                    error.cause = f"{device.name}: {error.cause}" if len(devices) > 1 else error.cause
                    failures.append(error)
        except KeyboardInterrupt:
            stop.set()
            note("Stopping after the trials under way; the same command resumes.")
            raise
    return results, failures
