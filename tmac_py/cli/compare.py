from pathlib import Path
from typing import Any

import click

from tmac_py.cli import options


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--text", type=options.FILE, required=True, metavar="FILE", help="The text to predict.")
@click.option(
    "--base",
    metavar="MODEL",
    help="The float model, as a checkpoint or a GGUF. The default is the one that a checkpoint records, or else the "
    "largest FILE.",
)
@options.device
@options.threads
@click.option(
    "-c",
    "--ctx-size",
    type=click.IntRange(0, options.MAX_TOKENS),
    metavar="TOKENS",
    help="Compute the memory for this context; 0 is the model's maximum. The default is 4096.",
)
@click.option("--windows", type=int, default=32, show_default=True, help="Score at most this many windows.")
@options.context
@click.option(
    "--rounds",
    type=click.IntRange(0, 1000),
    help="How often each file is timed. The default is 5, and 0 times nothing.",
)
@click.option("--plot", type=options.FILE, metavar="FILE", help="Also draw the result, as .png, .svg or .pdf.")
@options.kcfg
@options.table_bits
@options.as_json
def compare(files: tuple[str, ...], base: str | None, plot: Path | None, as_json: bool, **choices: Any) -> None:
    """Show the size, memory, quality and speed of one model's files side by side, to choose one to ship.

    FILE is any MODEL. Each runs on the kernels that `tmac run` would use. Speed is measured on the device, and quality
    on this machine.
    """
    from tmac_py.base.files import check_apart, replacing
    from tmac_py.formats.kcfg import kcfg_path
    from tmac_py.model.argument import identify

    if plot:
        options.check_plot(plot, [choices["text"], kcfg_path(choices["kcfg"])])

    from tmac_py.workflows.comparison import compare_files
    from tmac_py.workflows.comparison_run import Settings

    settings, models, reference = Settings(**choices), list(map(identify, files)), identify(base) if base else None
    check_apart([plot], [path for model in (*models, reference) if model for path in model.files])
    found = compare_files(models, reference, settings)
    if as_json:
        options.print_json(found.as_json())
    else:
        click.echo(found)
    if plot:
        with replacing(plot) as temporary:
            found.plot().savefig(temporary, format=plot.suffix[1:].lower(), dpi=130)
