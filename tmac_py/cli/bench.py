from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tmac_py.base.errors import InputError
from tmac_py.bench.quant_mixes import MIXES
from tmac_py.cli import options
from tmac_py.convert.options import PackOptions
from tmac_py.values.block_types import GGML_TYPES

if TYPE_CHECKING:
    from tmac_py.bench.results import Row
    from tmac_py.bench.settings import BenchSettings
    from tmac_py.formats.kcfg import Kcfg
    from tmac_py.model.argument import Model

_TYPES = sorted(name.lower() for name in GGML_TYPES)
_BASELINES = click.Choice([*_TYPES, "torch_int4"], case_sensitive=False)


def _print_rows(rows: "list[Row]") -> None:
    if rows:
        options.print_table(list(rows[0].columns()), [list(row.columns().values()) for row in rows])


def _print_profile(tokens: int, microseconds: dict[str, float]) -> None:
    total = sum(microseconds.values())
    click.echo()
    options.print_table(
        ["a decoded token's time" if tokens == 1 else f"the time of {tokens} tokens", "ms", "share"],
        [[kind, f"{time / 1000:.2f}", f"{time / total:.0%}"] for kind, time in microseconds.items()],
    )


def _machine_of(conditions: "BenchSettings") -> str:
    described = conditions.device.description
    return f"{described.model}, {described.isa.name} kernels"


def _how_measured(conditions: "BenchSettings", is_emulated: bool) -> str:
    where = _machine_of(conditions)
    return f"Emulated {where}: no measure of speed" if is_emulated else f"Measured on {where}"


def _bench_served(
    conditions: "BenchSettings",
    model: "Model",
    tilings: "Kcfg | None",
    packing: PackOptions,
    minutes: float,
    peer: Path | None,
    as_json: bool,
) -> None:
    from tmac_py.bench.served import bench_served
    from tmac_py.packing.runnable import runnable_model

    found = bench_served(conditions, runnable_model(model, tilings, packing), tilings, minutes, peer)
    if as_json:
        options.print_json(asdict(found))
    else:
        click.echo(f"{found}\n{_how_measured(conditions, found.emulated)}\nCores {found.cpus}")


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
    help="The ggml type to compare with, or torch_int4. May be repeated. The default is the tensor's own type, "
    "or one of its width.",
)
@click.option(
    "--type",
    "stock_type",
    type=click.Choice(_TYPES, case_sensitive=False),
    help="Give every matrix of a preset this stock type.",
)
@click.option(
    "--mix",
    type=click.Choice([name.lower() for name in MIXES], case_sensitive=False),
    help="Time a preset as a file of random weights, in the types that llama-quantize would mix.",
)
@click.option("--whole-model", is_flag=True, help="Only run llama-bench. A preset gets random weights.")
@click.option("--served", is_flag=True, help="Time the server on chat, code and documents, beside stock llama-server.")
@click.option(
    "--minutes",
    type=options.Amount(0, 600),
    default=0.0,
    metavar="N",
    help="With --served, also chat for so long, and compare the last minute with the first.",
)
@click.option(
    "--llama-server",
    "peer_server",
    type=options.FILE,
    metavar="FILE",
    help="With --served, compare with this llama-server.",
)
@click.option("--kernels-only", is_flag=True, help="Only time the kernels on each shape, as for a preset.")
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
    help="With --whole-model, compare with this llama-bench.",
)
@click.option("--schedule", help="Time this one loop, such as dot.r32.t1.u4.p512, in place of each core's own.")
@click.option("--rounds", type=click.IntRange(1, 1000), help="How many times each side is timed.")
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
    mix: str | None,
    whole_model: bool,
    served: bool,
    minutes: float,
    peer_server: Path | None,
    kernels_only: bool,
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
    """Time a whole model beside stock llama.cpp, and then the kernels on each of its shapes.

    MODEL may also be a preset, of which only the kernels are timed, and defaults to llama-2-7b-2bit.
    --served times the server instead, as its users meet it.
    """
    from tmac_py.bench.benchmark import bench_shapes, bench_whole_model
    from tmac_py.bench.results import share_of_bytes
    from tmac_py.bench.settings import bench_settings
    from tmac_py.bench.synthetic import mixed_model
    from tmac_py.devices.environment import warn_of_unused_variables
    from tmac_py.formats.kcfg import Kcfg, kcfg_path
    from tmac_py.model.argument import GgufFile, identify_shapes
    from tmac_py.model.presets import Preset
    from tmac_py.packing.rounding import with_usual_rounding
    from tmac_py.packing.runnable import loadable_model
    from tmac_py.values.schedule import Schedule

    if (minutes or peer_server) and not served:
        raise InputError("--minutes and --llama-server are for the server", "Add --served, or leave them out")
    found = identify_shapes(model)
    if served:
        of_others = (tokens, baselines, stock_type, mix, whole_model, kernels_only, depth, peer_program, schedule, plot)
        if any(of_others):
            fix = "Give it only --device, --threads, --rounds, --minutes, --llama-server and the model's own options"
            raise InputError("--served has its own work and its own peer", fix)
        if peer_server and not peer_server.is_file():
            raise InputError(f"{peer_server} is no file", "Give a llama-server that runs on the device")
    if plot:
        options.check_plot(plot, [*found.files, kcfg_path(kcfg)])
    if peer_program and not (whole_model and peer_program.is_file()):
        raise InputError(
            f"{peer_program} is no file, or --whole-model is missing", "Give both, or leave out --llama-bench"
        )
    if depth and not whole_model:
        raise InputError("The kernels alone have no context", "Add --whole-model, or leave out --depth")
    if schedule is not None and whole_model:
        raise InputError("A whole model takes its schedules from a kcfg", "Leave out --schedule, or --whole-model")
    if whole_model and kernels_only:
        raise InputError("--whole-model and --kernels-only leave nothing to time", "Give one of them, or neither")
    warn_of_unused_variables()
    loop = None if schedule is None else Schedule.parse(schedule, "Correct --schedule")
    tilings = Kcfg.chosen(kcfg)
    conditions = replace(bench_settings(device, tilings, table_bits, threads, rounds), schedule=loop, depth=depth)
    if mix:
        if not isinstance(found, Preset) or stock_type or packing != PackOptions():
            raise InputError("--mix chooses all the types of a preset", "Give it a preset, and no other type or width")
        found = GgufFile.at(mixed_model(found, mix.upper()).path)
    if stock_type:
        if not isinstance(found, Preset):
            raise InputError(f"{model} has types of its own", "Leave out --type, which is for presets")
        found = replace(found, stock_type=stock_type.upper())
    packing = with_usual_rounding(found, tilings, packing)
    if served:
        if isinstance(found, Preset):
            raise InputError(f"{model} is a preset, which cannot answer", "Give --served a GGUF or a checkpoint")
        _bench_served(conditions, found, tilings, packing, minutes, peer_server, as_json)
        return
    is_of_kernels = (
        kernels_only or isinstance(found, Preset) or loop or "torch_int4" in baselines or conditions.is_emulated
    )
    counts, whole, shapes = list(dict.fromkeys(tokens)), [], []
    if whole_model or not is_of_kernels:
        whole = bench_whole_model(conditions, found, tilings, packing, counts or [1, 256], baselines, peer_program)
    if not whole_model:
        shapes = bench_shapes(conditions, found, tilings, packing, counts or [1], baselines)
    rows = whole + shapes
    if as_json:
        options.print_json(list(map(asdict, rows)))
    else:
        _print_rows(whole)
        for tokens_of_batch, profile in {row.tokens: row.profile_us for row in whole if row.profile_us}.items():
            _print_profile(tokens_of_batch, profile)
        if shapes and not isinstance(found, Preset) and (whole or isinstance(found, GgufFile)):
            click.echo("\n" * bool(whole) + share_of_bytes(loadable_model(found, tilings, packing)))
        _print_rows(shapes)
        click.echo(_how_measured(conditions, rows[0].emulated))
        click.echo("; ".join(filter(None, [f"Cores {rows[-1].cpus}", str(rows[-1].vitals)])))
    if plot:
        from tmac_py.bench.roofline import plot_roofline

        plot_roofline(shapes or whole, _machine_of(conditions), plot)
