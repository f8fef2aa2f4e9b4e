from pathlib import Path
from typing import Any

import click

from tmac_py.cli import options
from tmac_py.validation.settings import Settings


@click.command()
@click.argument("model")
@options.device
@options.kcfg
@click.option(
    "--source",
    metavar="CHECKPOINT",
    help="Compare with this checkpoint, if `tmac pack` stored no results of it in the file.",
)
@click.option(
    "--runner",
    type=click.Choice(["llama", "genie", "executorch"], case_sensitive=False),
    default=Settings.runner,
    help="With genie, MODEL is a dialog config; with executorch, a .pte file.",
)
@click.option(
    "--llama-cli",
    "--program",
    "program",
    type=options.FILE,
    metavar="PATH",
    help="Your own llama-cli, or other runner.",
)
@click.option(
    "--lib-dir",
    "lib_dirs",
    type=options.FILE,
    multiple=True,
    metavar="DIR",
    help="Also look here for that program's shared libraries.",
)
@click.option("--llama-arg", "--arg", "arguments", multiple=True, metavar="ARG", help="Pass this on to the program.")
@options.expect_backend
@options.soc
@click.option(
    "-p",
    "--prompt",
    default=Settings.prompt,
    metavar="TEXT",
    help="The user's message. It goes into the model's chat template, if there is one.",
)
@options.raw
@click.option(
    "-n",
    "--tokens",
    type=click.IntRange(1, 4096),
    default=Settings.tokens,
    show_default=True,
    help="Tokens to generate and compare.",
)
@click.option(
    "--timeout",
    type=options.SECONDS,
    default=Settings.timeout,
    show_default=True,
    metavar="SECONDS",
    help="The time limit for the program.",
)
@options.bits
@options.group_size
@options.rounding
@options.threads
@options.llama_src
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    metavar="DIR",
    help="The folder for the log and the reports. The default is in the cache.",
)
@click.option("--junit", type=options.FILE, metavar="FILE", help="Also write the JUnit report here.")
@options.as_json
def validate(as_json: bool, junit: Path | None, **settings: Any) -> int:
    """Run a model on a device, and check its text and its logits."""
    from tmac_py.base import files
    from tmac_py.validation.validate import validate as run_checks

    if junit:
        files.check_writable(junit)
    report = run_checks(Settings(**settings), junit)
    if as_json:
        options.print_json(report.as_json())
    else:
        click.echo(str(report))
    return int(not report.passed)
