from typing import Any

import click

from tmac_py.values.isa import ISAS


@click.command(context_settings={"show_default": True})
@click.argument("language", type=click.Choice(["tvm", "llvm", "asm"], case_sensitive=False), default="asm")
@click.option(
    "--part",
    type=click.Choice(["decode", "prefill", "tables"], case_sensitive=False),
    default="decode",
    help="The product for decoding or for prefill, or the function that builds the tables.",
)
@click.option("--bits", type=click.IntRange(1, 4), default=2, help="The bit width of the weights.")
@click.option("--group-size", type=click.Choice([32, 64, 128]), default=128, help="The columns that share a scale.")
@click.option("--zeros/--no-zeros", default=True, help="Whether the weights have zero points.")
@click.option(
    "--isa",
    type=click.Choice(list(ISAS), case_sensitive=False),
    help="The instruction set. The default is this machine's.",
)
@click.option("--schedule", help="As in a kcfg: dot.r16.t1.u2. The default is the one that runs without a kcfg.")
@click.option("--table-bits", type=click.Choice([8, 16]), default=8, help="The precision of the tables.")
def kernel(language: str, **choices: Any) -> None:
    """Print a generated kernel as TVM IR, LLVM IR or assembly."""
    from tmac_py.workflows.kernel_listing import kernel_source

    click.echo(kernel_source(language, **choices))
