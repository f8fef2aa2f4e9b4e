from dataclasses import asdict
from typing import Any

import click

from tmac_py.base.progress import has_spoken, note
from tmac_py.cli import options


@click.command()
@click.argument("model")
@click.option("-p", "--prompt", required=True, metavar="TEXT", help="Goes into the model's chat template, if any.")
@click.option(
    "-n",
    "--tokens",
    type=click.IntRange(1, options.MAX_TOKENS),
    default=128,
    show_default=True,
    help="At most this many tokens.",
)
@options.raw
@click.option("--temperature", type=options.Amount(0, 100), default=0.0, help="The default, 0, is greedy.")
@options.pack_options
@options.device
@options.kcfg
@options.table_bits
@options.threads
@options.llama_src
@options.as_json
def run(model: str, prompt: str, as_json: bool, **choices: Any) -> None:
    """Generate text with llama.cpp, packing and building first if need be."""
    from tmac_py.workflows.run import run_prompt

    def show(text: str) -> None:
        if not as_json:
            has_spoken()
            click.echo(text, nl=False)

    answer = run_prompt(model, prompt, show, **choices)
    if as_json:
        options.print_json({key: value for key, value in asdict(answer).items() if key != "runtime_lines"})
    else:
        click.echo()
    speed = f"tmac: prompt {answer.prompt_tokens_per_second} tokens/s, generation {answer.tokens_per_second} tokens/s"
    note("\n".join([*answer.runtime_lines, speed + (" (emulated: no measure of speed)" if answer.emulated else "")]))
