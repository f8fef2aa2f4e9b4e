from typing import Any

import click

from tmac_py.values.isa import ISAS


@click.command(context_settings={"show_default": True})
@click.argument("language", type=click.Choice(["tvm", "llvm", "asm"], case_sensitive=False), default="asm")
@click.option(
    "--part",
    type=click.Choice(["decode", "prefill", "tables"], case_sensitive=False),
    default="decode",
    help="One of the two products, or the table build.",
)
@click.option("--bits", type=click.IntRange(1, 4), default=2)
@click.option("--group-size", type=click.Choice([32, 64, 128]), default=128)
@click.option("--zeros/--no-zeros", default=True, help="Whether the weights have zero points.")
@click.option("--isa", type=click.Choice(list(ISAS), case_sensitive=False), help="The default is this machine's.")
@click.option("--schedule", help="As in a kcfg: dot.r16.t1.u2. The default is the one that runs without a kcfg.")
@click.option("--table-bits", type=click.Choice([8, 16]), default=8)
def kernel(language: str, **choices: Any) -> None:
    """Print a generated kernel as TVM IR, LLVM IR or assembly."""
    from tmac_py.workflows.kernel_listing import kernel_source

    click.echo(kernel_source(language, **choices))
