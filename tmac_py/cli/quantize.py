import os
from dataclasses import asdict
from pathlib import Path

import click

from tmac_py.base.errors import InputError
from tmac_py.cli import options
from tmac_py.quantizers.recipe import FILE_TYPES, GRIDS, METHODS, Training

_USUAL = Training()


def _override(text: str) -> tuple[str, str]:
    pattern, sign, width = text.rpartition("=")
    if not sign:
        raise InputError(f"The override {text!r} has no =", "Write it as in --override 'down_proj=4'")
    return pattern, width


@click.command(context_settings={"show_default": True})
@click.argument("model")
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    required=True,
    metavar="OUT",
    help="A file OUT.gguf, or else a checkpoint's folder.",
)
@click.option(
    "--method", type=click.Choice(METHODS, case_sensitive=False), help="The default is distill, with whole zero points."
)
@click.option(
    "--size",
    metavar="SIZE",
    help="The GGUF's largest size, as in 600MiB, 600MB or 1.5GiB. tmac chooses each tensor's type.",
)
@click.option("--type", "file_type", metavar="TYPE", help=f"One type for a GGUF's layers: {', '.join(FILE_TYPES)}.")
@click.option(
    "--bits", type=click.IntRange(1, 4), help="A checkpoint's bit width, for every layer that no override names."
)
@click.option("--group-size", type=int, help="A multiple of 32. The default is the largest up to 128 that fits.")
@click.option("--plan", type=options.FILE, metavar="FILE", help="Each layer's bits, from `tmac eval --plan`.")
@click.option(
    "--override",
    "overrides",
    multiple=True,
    metavar="LAYERS=WIDTH",
    help="As in down_proj=4, layers.0=8:32, 'layers.29.*_proj=float', or for a GGUF token_embd=Q5_0. Repeat it; the "
    "last match wins.",
)
@click.option(
    "--grid",
    type=click.Choice(GRIDS, case_sensitive=False),
    help="Whole zero points (GPTQ's, the default), fractional ones (--method distill's), or none, for `tmac export`.",
)
@click.option("--rotate", is_flag=True, help="Rotate each layer's input, which spreads its outliers.")
@click.option(
    "--calibration",
    type=options.FILE,
    metavar="TEXT",
    help="A file of plain text. Without one, the model samples its own text.",
)
@click.option(
    "--own-text",
    type=options.Amount(0, 1),
    metavar="SHARE",
    help="The share of the windows that the model samples itself. The default is 0.25.",
)
@click.option("--windows", type=int, help="Windows of calibration text. The default is 32, and 128 for efficientqat.")
@options.context
@click.option("--seed", type=int, default=0, help="Chooses the windows, and seeds the sampling.")
@click.option("--block-epochs", type=int, default=_USUAL.block_epochs, help="efficientqat: passes for each block.")
@click.option(
    "--end-to-end-steps",
    type=int,
    help="Steps that train the whole model's scales. The default is 32 for distill, and 64 for efficientqat.",
)
@click.option("--batch", type=int, help="Windows in a step of training. The default is one for each process.")
@click.option("--torch-device", metavar="NAME", help="cpu, cuda or cuda:N. The default is a GPU if there is one.")
@click.option("--no-check", is_flag=True, help="Do not score the result, and write it even if it is ruined.")
@options.as_json
def quantize(
    model: str,
    output: Path,
    method: str | None,
    size: str | None,
    file_type: str | None,
    bits: int | None,
    group_size: int | None,
    plan: Path | None,
    overrides: tuple[str, ...],
    grid: str | None,
    rotate: bool,
    calibration: Path | None,
    own_text: float | None,
    windows: int | None,
    context: int,
    seed: int,
    block_epochs: int,
    end_to_end_steps: int | None,
    batch: int | None,
    torch_device: str | None,
    no_check: bool,
    as_json: bool,
) -> None:
    """Quantize a float model to a GGUF that any llama.cpp runs, or to a checkpoint.

    Under torchrun, the processes share the work.
    Finished work is kept in OUT.partial, and after an interruption the same command resumes from there.
    """
    in_order: dict[str, int | str] = {}
    for pattern, width in map(_override, overrides):
        in_order.pop(pattern, None)
        in_order[pattern] = width
    training = Training(block_epochs=block_epochs, end_to_end_steps=end_to_end_steps)
    is_shared = "TORCHELASTIC_RUN_ID" in os.environ

    from tmac_py.quantizers.quantize import quantize as run

    result = run(
        model,
        output,
        method=method,
        size=size,
        type=file_type,
        bits=bits,
        group_size=group_size,
        plan=plan,
        overrides=in_order,
        grid=grid,
        rotate=rotate,
        calibration=calibration,
        own_text=own_text,
        windows=windows,
        context=context,
        seed=seed,
        training=training,
        batch=batch,
        torch_device=torch_device,
        data_parallel=is_shared,
        check=not no_check,
    )
    if is_shared and os.environ["RANK"] != "0":
        return
    if as_json:
        paths = {"folder": str(result.folder), "file": result.file and str(result.file)}
        options.print_json(asdict(result) | paths | {"layers": result.records()})
    else:
        click.echo(result)
