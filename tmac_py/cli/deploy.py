import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from tmac_py.cli import options
from tmac_py.cli.model_command import ModelCommand, model_options

if TYPE_CHECKING:
    from tmac_py.workflows.setup import Choices


@click.command(cls=ModelCommand)
@click.option("--folder", metavar="DIR", help="The folder on the device. The default is tmac-NAME, after the model.")
@model_options(serves=True)
@options.as_json
def deploy(choices: "Choices", folder: str | None, as_json: bool) -> None:
    """Leave a model, its kcfg and the programs on a device, with a script that starts them."""
    from tmac_py.workflows.deploy import deploy as install

    done = install(choices, folder)
    if as_json:
        options.print_json(asdict(done))
        return
    click.echo(f"{done.folder} on {done.device} holds all that is needed: {', '.join(done.files)}")
    if not done.tuned:
        click.echo("It runs on default schedules. For tuned ones, give --kcfg the file that `tmac tune` writes for it.")
    click.echo("This starts a conversation. Add `serve` for the OpenAI API, or `-p TEXT -st` for one answer:")
    click.echo(shlex.join(done.command))
