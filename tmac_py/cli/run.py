from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from tmac_py.base.progress import has_spoken, note
from tmac_py.cli import options
from tmac_py.cli.model_command import ModelCommand, model_options

if TYPE_CHECKING:
    from tmac_py.workflows.setup import Choices


@click.command(cls=ModelCommand)
@click.option(
    "-p",
    "--prompt",
    required=True,
    metavar="TEXT",
    help="The user's message. It goes into the model's chat template, if there is one.",
)
@click.option(
    "-n",
    "--tokens",
    type=click.IntRange(1, options.MAX_TOKENS),
    help="At most this many tokens. The default is the whole answer, up to 2048; or 128 where text is only continued.",
)
@options.raw
@model_options(temperature=0.0)
@options.as_json
def run(choices: "Choices", prompt: str, tokens: int | None, raw: bool, as_json: bool) -> None:
    """Generate text with llama.cpp, packing and building first if need be."""
    from tmac_py.workflows.run import run_prompt

    def show(text: str) -> None:
        if not as_json:
            has_spoken()
            click.echo(text, nl=False)

    answer = run_prompt(choices, prompt, show, tokens=tokens, raw=raw)
    if as_json:
        options.print_json({key: value for key, value in asdict(answer).items() if key != "runtime_lines"})
    else:
        click.echo()
    speed = f"tmac: prompt {answer.prompt_tokens_per_second} tokens/s, generation {answer.tokens_per_second} tokens/s"
    note("\n".join([*answer.runtime_lines, speed + (" (emulated: no measure of speed)" if answer.emulated else "")]))
    if answer.finish_reason == "length":
        note("tmac: the text was cut off before the model had ended it. For more, raise -n, and -c if you gave one.")
