import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

import click

from tmac_py.cli import options
from tmac_py.errors import InputError, TmacError
from tmac_py.packing.options import PackOptions

if TYPE_CHECKING:
    from tmac_py.tuner.session import Tuning


def _summary(tuning: "Tuning") -> dict[str, Any]:
    types = tuning.device.description.cpu.core_types
    rows = [
        {
            "core": cell.core_id,
            "name": types[cell.core_id][0].name,
            "shape": f"{cell.spec.rows} x {cell.spec.cols}",
            "phase": cell.phase,
            "schedule": str(result.schedule),
            "default_us": result.default_us,
            "tuned_us": result.tuned_us,
            "speedup": result.default_us / result.tuned_us if result.default_us and result.tuned_us else None,
            "remarks": list(result.remarks),
            "rejected": result.rejected,
        }
        for cell, result in tuning.results.items()
    ]
    head = {"device": tuning.device.name, "kcfg": str(tuning.output), "emulated": tuning.is_emulated}
    return head | {"complete": tuning.is_complete, "cpus": sorted(tuning.cpus), "results": rows}


def _print(summary: dict[str, Any]) -> None:
    from tmac_py.devices.cpu import format_cpus

    def cells(row: dict[str, Any]) -> list[str]:
        numbers = [
            f"{row[key]:.{digits}f}" if row[key] else "-"
            for key, digits in (("default_us", 1), ("tuned_us", 1), ("speedup", 2))
        ]
        remarks = [*row["remarks"], *(f"rejected {name} ({why})" for name, why in row["rejected"].items())]
        return [row["name"], row["shape"], row["phase"], row["schedule"], *numbers, "; ".join(remarks)]

    headers = ["core", "shape", "phase", "schedule", "default µs/token", "tuned µs/token", "speedup", ""]
    options.print_table(headers, list(map(cells, summary["results"])))
    if cpus := summary["cpus"]:
        click.echo(
            f"Cores {format_cpus(cpus)}, {len(cpus)} threads" + " (emulated, not measured)" * summary["emulated"]
        )
    if not summary["complete"]:
        click.echo("Some searches were left out. The same command resumes with them.")
    click.echo(f"Wrote {summary['kcfg']} for {summary['device']}")


@click.command()
@click.argument("model", default="llama-2-7b-2bit")
@click.option(
    "--device",
    "devices",
    multiple=True,
    default=["host"],
    metavar="DEVICE",
    help=f"{options.DEVICE_HELP} Repeat it to tune several at once.",
)
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    default="kcfg.ini",
    show_default=True,
    help="With several devices, each one's name is added.",
)
@click.option(
    "--budget",
    type=options.SECONDS,
    default=240.0,
    show_default=True,
    metavar="SECONDS",
    help="No search starts after this time.",
)
@options.bits
@options.group_size
@click.option("--kcfg", type=options.FILE, metavar="FILE", help="Keep this kcfg's tiling; a GGUF of T-MAC's needs it.")
@options.as_json
def tune(
    model: str,
    devices: tuple[str, ...],
    output: Path,
    budget: float,
    bits: int | None,
    group_size: int | None,
    kcfg: Path | None,
    as_json: bool,
) -> None:
    """Find the fastest schedules for each core type, and write a kcfg.

    MODEL may also be a preset, and defaults to llama-2-7b-2bit. An interrupted run resumes from its trial log.
    """
    from tmac_py import files
    from tmac_py.devices.local import Host
    from tmac_py.devices.select import open_device
    from tmac_py.intn.kcfg import Kcfg
    from tmac_py.packing.resolve import model_layouts
    from tmac_py.tuner.session import tune as tune_device

    files.check_writable(output)
    packing = PackOptions(bits=bits, group_size=group_size)
    layouts = model_layouts(model, Kcfg.read(kcfg) if kcfg else None, packing)
    if kcfg is None and output.exists():
        with suppress(InputError):  # retuning keeps the tiling that files were already packed with
            layouts = model_layouts(model, Kcfg.read(output), packing)
    targets = list({target.name: target for target in map(open_device, devices)}.values())
    if sum(isinstance(target, Host) for target in targets) > 1:
        raise InputError("host and qemu devices share this machine's cores", "Tune them one after the other")
    tags = [re.sub(r"[^\w.-]", "_", target.name.partition(":")[2] or target.name) for target in targets]
    outputs = [output.with_suffix(f".{tag}{output.suffix}") for tag in tags] if len(targets) > 1 else [output]

    stop, summaries, failures = Event(), [], []
    with ThreadPoolExecutor(len(targets)) as pool:
        jobs = [
            pool.submit(tune_device, target, layouts, path, budget, stop)
            for target, path in zip(targets, outputs, strict=True)
        ]
        try:
            for target, job in zip(targets, jobs, strict=True):
                try:
                    summaries.append(_summary(job.result()))
                except TmacError as error:
                    error.cause = f"{target.name}: {error.cause}" if len(targets) > 1 else error.cause
                    failures.append(error)
        except KeyboardInterrupt:
            stop.set()
            click.echo("Stopping after the trials under way; the same command resumes.", err=True)
            raise
    if as_json:
        options.print_json(summaries)
    for summary in () if as_json else summaries:
        _print(summary)
    for failure in failures[1:]:
        click.echo(f"tmac: error: {failure}", err=True)
    if failures:
        raise failures[0]
