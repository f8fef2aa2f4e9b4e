"""The arguments that `run`, `chat`, `serve` and `deploy` share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from tmac_py.cli import options

_HAS_DASHES = "tmac.has_dashes"
_FLAGS = (
    *("context", "threads", "temperature", "seed", "speculates"),
    *("system_prompt", "adapters", "origins", "api_key_files"),
)
_CHOICES = ("device", "packing", "kcfg", "table_bits", "llama_src")
_OF_THE_SERVER = (
    click.option(
        "--allow-origin",
        "origins",
        multiple=True,
        metavar="ORIGIN",
        help="Let this web page, such as http://localhost:3000, use the server. May be repeated.",
    ),
    click.option(
        "--api-key-file",
        "api_key_files",
        type=options.FILE,
        multiple=True,
        metavar="FILE",
        help="Ask each request for one of the keys in this file, which has one on each line.",
    ),
)


class ModelCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_HAS_DASHES] = "--" in args
        return super().parse_args(ctx, args)


def _model_and_rest(first: str | None, flagged: str | None, rest: tuple[str, ...]) -> tuple[str, list[str]]:
    words = [word for word in (flagged, first, *rest) if word is not None]
    if not words:
        raise click.UsageError("Missing argument 'MODEL'.")
    if words[1:] and not (click.get_current_context().meta[_HAS_DASHES] and words[1].startswith("-")):
        raise click.UsageError(f"Got unexpected extra argument ({words[1]}). Flags for llama.cpp go after `--`.")
    return words[0], words[1:]


def model_options(
    temperature: float | None = None, serves: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Passes them all on as one argument, `choices`."""
    usual = "llama.cpp's" if temperature is None else f"{temperature:g}"
    shared: list[Callable[[Callable[..., Any]], Callable[..., Any]]] = [
        click.argument("first", required=False, metavar="MODEL"),
        click.argument("rest", nargs=-1, metavar="[-- LLAMA_FLAG...]"),
        click.option("-m", "--model", "flagged", metavar="MODEL", help="Another way to give MODEL."),
        click.option(
            "-c",
            "--ctx-size",
            "context",
            type=click.IntRange(0, options.MAX_TOKENS),
            metavar="TOKENS",
            help="The context of each conversation; 0 is the model's maximum. The default is 4096, "
            "or what `run` needs.",
        ),
        click.option(
            "--temperature",
            "--temp",
            "temperature",
            type=options.Amount(0, 100),
            default=temperature,
            help=f"0 is greedy. The default is {usual}.",
        ),
        click.option("-s", "--seed", type=click.IntRange(-1, 2**32 - 1), metavar="N", help="The seed for sampling."),
        click.option(
            "--speculation/--no-speculation",
            "speculates",
            default=True,
            show_default=True,
            help="Draft tokens from the context, and check them in one batch. It changes only the speed.",
        ),
        click.option(
            "-sys",
            "--system-prompt",
            "--system",
            "system_prompt",
            metavar="TEXT",
            help="The system prompt. `serve` adds it to each request that has none.",
        ),
        click.option(
            "--lora",
            "adapters",
            type=options.FILE,
            multiple=True,
            metavar="PATH",
            help="A LoRA adapter: PEFT's folder, or a GGUF. May be repeated.",
        ),
        *(options.pack_options, options.device, options.kcfg, options.table_bits, options.threads, options.llama_src),
        *(_OF_THE_SERVER if serves else ()),
    ]

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def bundled(first: str | None, flagged: str | None, rest: tuple[str, ...], **values: Any) -> Any:
            argument, passed_on = _model_and_rest(first, flagged, rest)
            from tmac_py.devices.select import check_device_name
            from tmac_py.llama_run.flags import Flags
            from tmac_py.model.argument import identify
            from tmac_py.workflows.setup import Choices, own_flags

            check_device_name(values["device"])  # before a download
            model = identify(argument)
            values |= own_flags(
                model, values["adapters"], values["system_prompt"], values.get("raw", False), values["llama_src"]
            )
            flags = Flags(passed_on=passed_on, **{name: values.pop(name) for name in _FLAGS if name in values})
            choices = Choices(model=model, flags=flags, **{name: values.pop(name) for name in _CHOICES})
            return command(choices=choices, **values)

        wrapped: Callable[..., Any] = bundled
        for option in reversed(shared):
            wrapped = option(wrapped)
        return wrapped

    return decorate
