from dataclasses import asdict, replace
from pathlib import Path

import click

from tmac_py.base.errors import InputError
from tmac_py.cli import options
from tmac_py.packing.options import PackOptions
from tmac_py.values.stock import STOCK_SOURCES

_TYPES = sorted(name.lower() for name in STOCK_SOURCES)
_BASELINES = click.Choice([*_TYPES, "torch_int4"], case_sensitive=False)
_PLOTS = (".png", ".svg", ".pdf")


def _print_profile(tokens: int, microseconds: dict[str, float]) -> None:
    total = sum(microseconds.values())
    click.echo()
    options.print_table(
        ["a decoded token's time" if tokens == 1 else f"the time of {tokens} tokens", "ms", "share"],
        [[kind, f"{time / 1000:.2f}", f"{time / total:.0%}"] for kind, time in microseconds.items()],
    )


@click.command()
@click.argument("model", default="llama-2-7b-2bit")
@options.device
@options.threads
@click.option(
    "--tokens",
    type=click.IntRange(1, 4096),
    multiple=True,
    help="1 is decoding, and more is prefill. Repeat it for several. The default is 1, and 256 for a whole model too.",
)
@click.option(
    "--baseline",
    "baselines",
    type=_BASELINES,
    multiple=True,
    help="Repeat it for several. The default is a stock tensor's own type, or else suits the bits.",
)
@click.option(
    "--type",
    "stock_type",
    type=click.Choice(_TYPES, case_sensitive=False),
    help="Give every matrix of a preset this stock type.",
)
@click.option("--whole-model", is_flag=True, help="Run llama-bench instead. A preset gets random weights.")
@click.option(
    "--depth",
    type=click.IntRange(0, 131072),
    default=0,
    help="With --whole-model, start after this many tokens of context.",
)
@click.option(
    "--llama-bench",
    "peer_program",
    type=options.FILE,
    metavar="FILE",
    help="With --whole-model, the peer runs in this program.",
)
@click.option("--schedule", help="Time this one loop, such as dot.r32.t1.u4.p512, in place of each core's own.")
@click.option("--rounds", type=click.IntRange(1, 1000), help="How often each side takes its turn.")
@click.option("--plot", type=options.FILE, metavar="FILE", help="Also draw a roofline, as .png, .svg or .pdf.")
@options.pack_options
@options.kcfg
@options.table_bits
@options.as_json
def bench(
    model: str,
    device: str,
    threads: int | None,
    tokens: tuple[int, ...],
    baselines: tuple[str, ...],
    stock_type: str | None,
    whole_model: bool,
    depth: int,
    peer_program: Path | None,
    schedule: str | None,
    rounds: int | None,
    plot: Path | None,
    packing: PackOptions,
    kcfg: Path | None,
    table_bits: int | None,
    as_json: bool,
) -> None:
    """Time the kernels beside llama.cpp's own, and beside the memory's limit.

    MODEL may also be a preset, and defaults to llama-2-7b-2bit.
    """
    from tmac_py.base import files
    from tmac_py.bench.conditions import conditions_for
    from tmac_py.bench.session import bench_shapes, bench_whole_model
    from tmac_py.formats.kcfg import Kcfg, kcfg_path
    from tmac_py.model.argument import files_of, identify_shapes
    from tmac_py.values.schedule import Schedule

    if plot:
        files.check_writable(plot)
        files.check_apart([plot], [*files_of(identify_shapes(model)), kcfg_path(kcfg)])
        if plot.suffix.lower() not in _PLOTS:
            raise InputError(f"{plot} names no kind of picture", f"End it in one of {', '.join(_PLOTS)}")
    if peer_program and not (whole_model and peer_program.is_file()):
        raise InputError(
            f"{peer_program} is no file, or --whole-model is missing", "Give both, or leave out --llama-bench"
        )
    if depth and not whole_model:
        raise InputError("The kernels alone have no context", "Add --whole-model, or leave out --depth")
    if schedule is not None and whole_model:
        raise InputError("A whole model takes its schedules from a kcfg", "Leave out --schedule, or --whole-model")
    loop = None if schedule is None else Schedule.parse(schedule, "Correct --schedule")
    tilings = Kcfg.chosen(kcfg)
    conditions = replace(conditions_for(device, tilings, table_bits, threads, rounds), schedule=loop, depth=depth)
    counts = list(dict.fromkeys(tokens)) or ([1, 256] if whole_model else [1])
    work = conditions, model, tilings, packing, counts, baselines, stock_type and stock_type.upper()
    rows = bench_whole_model(*work, peer_program) if whole_model else bench_shapes(*work)
    where = f"{conditions.device.description.model}, {conditions.device.description.isa.name} kernels"
    if as_json:
        options.print_json(list(map(asdict, rows)))
    else:
        options.print_table(list(rows[0].columns()), [list(row.columns().values()) for row in rows])
        for tokens_of_batch, profile in {row.tokens: row.profile_us for row in rows if row.profile_us}.items():
            _print_profile(tokens_of_batch, profile)
        click.echo(f"Emulated {where}: no measure of speed" if rows[0].emulated else f"Measured on {where}")
        click.echo("; ".join(filter(None, [f"Cores {rows[-1].cpus}", str(rows[-1].vitals)])))
    if plot:
        from tmac_py.bench.roofline import plot_roofline

        plot_roofline(rows, where, plot)
