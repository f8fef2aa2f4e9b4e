import shlex
from pathlib import Path

import click

from tmac_py.cli import options
from tmac_py.convert.options import PackOptions


@click.command()
@click.argument("model")
@options.device
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    default="bringup",
    show_default=True,
    metavar="DIR",
    help="The folder for model.gguf, kcfg.ini and the report.",
)
@options.budget
@options.pack_options
@click.option("--kcfg", type=options.FILE, metavar="FILE", help="Keep this kcfg's tiling; a GGUF of T-MAC's needs it.")
@options.as_json
def bringup(
    model: str, device: str, output: Path, budget: float, packing: PackOptions, kcfg: Path | None, as_json: bool
) -> None:
    """Pack, tune, validate and measure a model on a device, and write a report that is safe to share."""
    from tmac_py.workflows.bringup import bring_up

    done = bring_up(model, device, output, budget, packing, kcfg)
    if as_json:
        options.print_json(done.report.as_json())
    else:
        click.echo(
            f"{done.report}\n\nThis is {output}/report.txt, and report.json has more. Neither names you or a file."
        )
    if done.failure:
        raise done.failure
    if not as_json:
        command = ["tmac", "deploy", str(done.model), "--kcfg", str(done.kcfg), "--device", device]
        click.echo(f"To leave the model on the device:\n{shlex.join(command)}")
