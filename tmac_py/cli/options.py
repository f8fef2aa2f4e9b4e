"""Options and output that several subcommands share."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

MAX_TOKENS = 1 << 20


class Amount(click.FloatRange):
    """A range that NaN does not slip through."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        return self.fail(f"{value} is not a number.", param, ctx) if math.isnan(number) else number


SECONDS = Amount(0, 7 * 86400, min_open=True)
FILE = click.Path(path_type=Path)
DEVICE_HELP = "host, android[:SERIAL], ssh:HOST or qemu:CPU."

device = click.option("--device", default="host", show_default=True, metavar="DEVICE", help=DEVICE_HELP)
bits = click.option("--bits", type=click.IntRange(1, 4), help="Quantize a float checkpoint to this many bits.")
group_size = click.option(
    "--group-size", type=click.Choice([32, 64, 128]), help="With --bits. The default is the largest that fits."
)
kcfg = click.option("--kcfg", type=FILE, metavar="FILE", help="The model's kcfg. The default is $TMAC_KCFG_FILE.")
llama_src = click.option(
    "--llama-src", type=FILE, metavar="DIR", help="Your own llama.cpp checkout; it is not changed."
)
raw = click.option("--raw", is_flag=True, help="Continue the prompt as it is, without the chat template.")
threads = click.option("-t", "--threads", type=click.IntRange(1, 256), help="Overrides the kcfg's choice.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    from tabulate import tabulate

    click.echo(tabulate(rows, headers, disable_numparse=True))
