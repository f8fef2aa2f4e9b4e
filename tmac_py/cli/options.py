"""Options and output that several subcommands share."""

import functools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, cast

import click

from tmac_py.base.errors import InputError
from tmac_py.convert.options import PackOptions

MAX_TOKENS = 1 << 20
_PLOTS = (".png", ".svg", ".pdf")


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
bits = click.option("--bits", type=click.IntRange(1, 4), help="Quantize a float checkpoint or GGUF to this many bits.")
group_size = click.option(
    "--group-size",
    type=click.Choice([32, 64, 128]),
    help="With --bits, the columns that share a scale. The default is the largest that fits.",
)
rounding = click.option(
    "--rounding",
    type=click.Choice(["search", "stock", "bitdistiller"], case_sensitive=False),
    help="With --bits: search makes INT_N; stock makes llama.cpp's own types, which lose less, and is the default for "
    "a plain --bits 4, except in `pack`. A BitDistiller model needs its own.",
)
_STORAGE = click.Choice(["f16", "q8_0", "q6_k", "q5_0", "q4_0"], case_sensitive=False)
_PACKING = (
    bits,
    group_size,
    rounding,
    click.option(
        "--output-type", type=_STORAGE, help="Store the output layer like this. The default is q6_k, or else q8_0."
    ),
    click.option(
        "--embedding-type", type=_STORAGE, help="Store the embedding like this. The default is q6_k, or else q8_0."
    ),
    click.option(
        "--no-check", is_flag=True, help="Skip the checks of the weights, and the comparison with the checkpoint."
    ),
)
kcfg = click.option(
    "--kcfg", type=FILE, metavar="FILE", help="The tuning file that `tmac tune` wrote. The default is $TMAC_KCFG_FILE."
)
table_bits = click.option(
    "--table-bits",
    type=click.Choice([8, 16]),
    help="The precision of activations in the kernels. 16 is slower and almost exact. The default is the kcfg's, or 8.",
)
context = click.option("--context", type=int, default=512, show_default=True, help="The tokens in each window of text.")
llama_src = click.option("--llama-src", type=FILE, metavar="DIR", help="Build from a copy of this llama.cpp checkout.")
raw = click.option("--raw", is_flag=True, help="Continue the prompt as it is, without the chat template.")
threads = click.option(
    "-t",
    "--threads",
    type=click.IntRange(1, 256),
    help="The number of threads. The default is the kcfg's, or one for each big core.",
)
expect_backend = click.option(
    "--expect-backend", metavar="NAME", help="Fail unless this ran the model: npu, gpu, cpu, tmac or a backend's name."
)
soc = click.option("--soc", metavar="CHIP", help='The Snapdragon chip, if no device names it: SM8650 or "8 Gen 3".')
budget = click.option(
    "--budget",
    type=SECONDS,
    default=240.0,
    show_default=True,
    metavar="SECONDS",
    help="Start no new search after this time. Building and pushing do not count.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def pack_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Passes the options of packing on as one argument, `packing`."""

    @functools.wraps(command)
    def bundled(**values: Any) -> Any:
        packing = PackOptions(**{field.name: values.pop(field.name) for field in fields(PackOptions)})
        return command(packing=packing, **values)

    return functools.reduce(lambda inner, option: option(inner), reversed(_PACKING), cast(Callable[..., Any], bundled))


def check_plot(plot: Path, inputs: Sequence[Path | None]) -> None:
    from tmac_py.base.files import check_apart, check_writable

    check_writable(plot)
    check_apart([plot], inputs)
    if plot.suffix.lower() not in _PLOTS:
        raise InputError(f"{plot} names no kind of picture", f"End it in one of {', '.join(_PLOTS)}")


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    from tabulate import tabulate

    click.echo(tabulate(rows, headers, disable_numparse=True))
