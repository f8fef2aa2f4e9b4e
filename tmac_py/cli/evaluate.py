from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from tmac_py.base.errors import InputError
from tmac_py.cli import options

_OF_TABLES = ("block_cols", "fast_aggregation", "round_outliers")
_OF_QUALITY = ("base", "bits", "rounding", "table_bits", *_OF_TABLES)
_OF_PLANS = ("average_bits", "size")


def _refuse(choices: dict[str, Any], names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if choices[name] is not None and choices[name] is not False:
            raise InputError(f"--{name.replace('_', '-')} {reason}", "Leave it out, or see `tmac eval --help`")


def _quality(model: str, text: Path, choices: dict[str, Any], as_json: bool) -> None:
    from tmac_py.convert.options import PackOptions
    from tmac_py.evaluation.evaluate import evaluate
    from tmac_py.formats.kcfg import Kcfg
    from tmac_py.model.argument import identify
    from tmac_py.packing.rounding import with_usual_rounding
    from tmac_py.reference import Tables

    table_bits = 8 if choices["table_bits"] is None else choices["table_bits"]
    tables = Tables(bits=table_bits, **{name: choices[name] for name in _OF_TABLES})
    if tables == Tables():  # other tables are for INT_N
        packing = PackOptions(**{name: choices[name] for name in ("bits", "group_size", "rounding")})
        choices["rounding"] = with_usual_rounding(identify(model), Kcfg.chosen(None), packing).rounding
    names = ("base", "bits", "group_size", "rounding", "windows", "context")
    result = evaluate(model, text, tables=tables, **{x: choices[x] for x in names if choices[x] is not None})
    if as_json:
        options.print_json(asdict(result))
    else:
        click.echo(result)


def _layers(model: str, text: Path, output: Path | None, choices: dict[str, Any], as_json: bool) -> None:
    from tmac_py.base import files
    from tmac_py.model.argument import identify

    if output:
        files.check_writable(output)
        files.check_apart([output], [*identify(model).files, text])

    from tmac_py.evaluation.sensitivity import USUAL_WINDOWS, Study

    windows = USUAL_WINDOWS if choices["windows"] is None else choices["windows"]
    study = Study(model, text, choices["method"] or "gptq", choices["group_size"], windows, choices["context"])
    if output:
        study.check_target(choices["average_bits"], choices["size"])
    result, plan = study.run(), None
    if output:
        (plan := result.plan(average_bits=choices["average_bits"], size_mib=choices["size"])).save(output)
    if as_json:
        options.print_json({"layers": result.records(), "plan": asdict(plan) if plan else None})
    else:
        click.echo(f"{result}\n\n{plan}\n\nWrote {output}" if plan else result)


@click.command("eval")
@click.argument("model")
@click.option("--text", type=options.FILE, required=True, metavar="FILE", help="The text to predict.")
@click.option("--base", metavar="MODEL", help="The float model. The default is the one that `tmac quantize` recorded.")
@options.bits
@options.rounding
@click.option("--group-size", type=int, help="With --bits or --sensitivity. The default is the largest that fits.")
@click.option(
    "--windows", type=int, help="Score at most this many windows. The default is 32, and 16 for --sensitivity."
)
@options.context
@click.option("--table-bits", type=int, help="8, the default, and 16 run on the kernels; others on the reference.")
@click.option("--block-cols", type=int, help="The activations that share a table step. Runs on the reference.")
@click.option("--fast-aggregation", is_flag=True, help="Average the entries as T-MAC can. Runs on the reference.")
@click.option("--round-outliers", is_flag=True, help="Round huge activations like the rest. Runs on the reference.")
@click.option("--sensitivity", is_flag=True, help="Instead, show what each layer of a float model costs at each width.")
@click.option(
    "--method",
    type=click.Choice(["rtn", "gptq"], case_sensitive=False),
    help="With --sensitivity, the quantizer. The default is gptq.",
)
@click.option(
    "--plan",
    type=options.FILE,
    metavar="OUT.json",
    help="Write a bit width for each layer, for `tmac quantize --plan`.",
)
@click.option("--average-bits", type=options.Amount(1, 4), help="The plan's limit on the mean bit width.")
@click.option(
    "--size", type=options.Amount(0, 1 << 24), metavar="MIB", help="The plan's limit on the checkpoint's weight files."
)
@options.as_json
def evaluate(model: str, text: Path, sensitivity: bool, plan: Path | None, as_json: bool, **choices: Any) -> None:
    """Measure a checkpoint's or any GGUF's perplexity, and its KL divergence from the float model."""
    if not plan:
        _refuse(choices, _OF_PLANS, "needs --plan")
    if sensitivity or plan:
        _refuse(choices, _OF_QUALITY, "has no part in --sensitivity or --plan")
        _layers(model, text, plan, choices, as_json)
    else:
        _refuse(choices, ("method",), "needs --sensitivity or --plan")
        _quality(model, text, choices, as_json)
