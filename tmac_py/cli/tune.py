from pathlib import Path
from typing import Any

import click

from tmac_py.cli import options
from tmac_py.convert.options import PackOptions


def _print_choice(subject: str, found: dict[str, Any]) -> None:
    if found["choice"]:
        how = f"{found['speedup']:.2f} times the default's speed" if found["speedup"] else "not measured"
        click.echo(f"{subject}: {found['choice']} ({how})")
    for name, why in found["rejected"].items():
        click.echo(f"{subject}: rejected {name} ({why})")


def print_summary(summary: dict[str, Any]) -> None:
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
    _print_choice("Panels, for long prompts", summary["panels"])
    for own in summary["attention"]:
        _print_choice(f"Attention on {own['core']}", own)
    for row in summary["over_ggml"]:
        owner = "runs on tmac's" if row["speedup"] > 1 else "stays on them"
        click.echo(f"{row['shape']}: {row['speedup']:.2f} times the speed of ggml's kernels, so it {owner}")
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
    help="The kcfg to write. With several devices, each one's name is added.",
)
@options.budget
@options.bits
@options.group_size
@options.rounding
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
    rounding: str | None,
    kcfg: Path | None,
    as_json: bool,
) -> None:
    """Find the fastest kernels for each type of core, and write them to a kcfg, the tuning file.

    MODEL may also be a preset, and defaults to llama-2-7b-2bit. An interrupted run resumes from its trial log.
    """
    from tmac_py.model.argument import identify_shapes
    from tmac_py.workflows.tune import summary_of, tune_devices

    packing = PackOptions(bits=bits, group_size=group_size, rounding=rounding)
    results, failures = tune_devices(identify_shapes(model), devices, output, budget, packing, kcfg)
    summaries = list(map(summary_of, results))
    if as_json:
        options.print_json(summaries)
    for summary in () if as_json else summaries:
        print_summary(summary)
    for failure in failures[1:]:
        click.echo(f"tmac: error: {failure}", err=True)
    if failures:
        raise failures[0]
