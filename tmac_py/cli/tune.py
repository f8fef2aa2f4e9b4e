from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tmac_py.cli import options
from tmac_py.packing.options import PackOptions

if TYPE_CHECKING:
    from tmac_py.tuner.session import DeviceResult


def _summary(found: "DeviceResult") -> dict[str, Any]:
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
    return head | {"complete": found.is_complete, "cpus": sorted(found.cpus), "results": rows}


def _print(summary: dict[str, Any]) -> None:
    from tmac_py.values.cpu import format_cpus

    def columns(row: dict[str, Any]) -> list[str]:
        numbers = [
            f"{row[key]:.{digits}f}" if row[key] else "-"
            for key, digits in (("default_us", 1), ("tuned_us", 1), ("speedup", 2))
        ]
        remarks = [*row["remarks"], *(f"rejected {name} ({why})" for name, why in row["rejected"].items())]
        return [row["name"], row["shape"], row["phase"], row["schedule"], *numbers, "; ".join(remarks)]

    headers = ["core", "shape", "phase", "schedule", "default µs/token", "tuned µs/token", "speedup", ""]
    options.print_table(headers, list(map(columns, summary["results"])))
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
@click.option(
    "--kcfg",
    type=options.FILE,
    metavar="FILE",
    help="Keep this kcfg's tiling; a GGUF of T-MAC's needs it. The default is $TMAC_KCFG_FILE.",
)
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
    from tmac_py.workflows.tune import tune_devices

    results, failures = tune_devices(
        model, devices, output, budget, PackOptions(bits=bits, group_size=group_size), kcfg
    )
    summaries = list(map(_summary, results))
    if as_json:
        options.print_json(summaries)
    for summary in () if as_json else summaries:
        _print(summary)
    for failure in failures[1:]:
        click.echo(f"tmac: error: {failure}", err=True)
    if failures:
        raise failures[0]
