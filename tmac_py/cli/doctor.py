import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tmac_py.base.errors import InputError
from tmac_py.cli import options

if TYPE_CHECKING:
    from tmac_py.diagnosis.findings import Finding


def _lines(found: "Finding") -> list[str]:
    lines = [f"{'FAULT' if found.is_fatal else 'also'} ({found.kind}): {found.summary}."]
    if found.evidence:
        lines.append(f"  evidence: {found.source}:{found.line}: {found.evidence}")
    for rank, cause in enumerate(found.causes, 1):
        number = f" {rank}" * (len(found.causes) > 1)
        lines.append(f"  cause{number} ({cause.certainty}): {cause.text or 'as above'}.")
        lines.append(f"    fix: {cause.fix}.")
    return lines + ["  cause: unknown. No rule explains it; read the log around this line."] * (not found.causes)


@click.command()
@click.argument("files", nargs=-1, type=click.Path(path_type=Path, allow_dash=True))
@click.option("--device", metavar="DEVICE", help=f"The target to compare the files with: {options.DEVICE_HELP}")
@options.soc
@click.option("--command", metavar="TEXT", help="The runner's command line, if no log shows it after `$ `.")
@click.option("--kv-bits", type=click.Choice([8, 16, 32]), help="The KV cache width that an ExecuTorch runner assumes.")
@options.expect_backend
@options.as_json
def doctor(
    files: tuple[Path, ...],
    device: str | None,
    soc: str | None,
    command: str | None,
    kv_bits: int | None,
    expect_backend: str | None,
    as_json: bool,
) -> int:
    """Name the cause of a failure from logs, models, programs and configs.

    FILES are logs (or - for stdin), GGUF files with their kcfg, executables, Genie configs and ExecuTorch .pte files.
    Give those of one run together. The exit status is 1 if anything is found.
    """
    from tmac_py.base.text import printable
    from tmac_py.devices.select import open_device
    from tmac_py.diagnosis.doctor import STDIN, examine
    from tmac_py.diagnosis.target import Target
    from tmac_py.witness.perplexity import check_tiling

    if not files and sys.stdin.isatty():
        raise InputError("There is nothing to look at", "Give files, or pipe a log in")
    target = Target.of_device(open_device(device), soc) if device else Target.of_soc(soc) if soc else None
    diagnosis = examine(files or [STDIN], target, command, kv_bits, expect_backend, check_tiling)
    if as_json:
        options.print_json({"version": 1, **asdict(diagnosis)})
    else:
        nothing = (
            "No fault found." if diagnosis.is_conclusive else "No cause found, and no sign that the run ended well."
        )
        lines = [line for found in diagnosis.findings for line in _lines(found)] or [nothing]
        click.echo(printable("\n".join([*lines, *(f"note: {note}." for note in diagnosis.notes)])))
    return int(bool(diagnosis.findings))
