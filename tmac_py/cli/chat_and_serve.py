from functools import partial
from typing import TYPE_CHECKING

import click

from tmac_py.base.progress import note
from tmac_py.cli.model_command import ModelCommand, model_options

if TYPE_CHECKING:
    from tmac_py.workflows.setup import Choices

_to_stdout, _to_stderr = (partial(click.echo, nl=False, err=err) for err in (False, True))


@click.command(cls=ModelCommand)
@model_options()
def chat(choices: "Choices") -> None:
    """Chat with a model, here or on a device. /exit, Ctrl-D or Ctrl-C ends it."""
    from tmac_py.workflows import chat_and_serve

    chat_and_serve.chat(choices, _to_stdout, _to_stderr)


@click.command(cls=ModelCommand)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8080,
    show_default=True,
    help="The port on this machine; 0 is any free one.",
)
@model_options(serves=True)
def serve(choices: "Choices", port: int) -> None:
    """Serve the OpenAI API on this machine's loopback, from here or from a device, until Ctrl-C."""
    from tmac_py.workflows import chat_and_serve

    def announce(url: str) -> None:
        note("tmac: the OpenAI API is ready at this base URL. Ctrl-C ends it.")
        click.echo(url)

    chat_and_serve.serve(choices, port, announce, _to_stderr)
