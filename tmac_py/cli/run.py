from pathlib import Path

import click

from tmac_py.cli import options
from tmac_py.packing.options import PackOptions

_NO_LIMIT = 7 * 86400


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
def run(
    model: str,
    prompt: str,
    tokens: int,
    raw: bool,
    temperature: float,
    packing: PackOptions,
    device: str,
    kcfg: Path | None,
    table_bits: int | None,
    threads: int | None,
    llama_src: Path | None,
    as_json: bool,
) -> None:
    """Generate text with llama-cli, packing and building first if need be."""
    from tmac_py.devices.select import open_device
    from tmac_py.diagnosis.logs import diagnose
    from tmac_py.intn.kcfg import Kcfg
    from tmac_py.intn.tuned import tuned_kernels
    from tmac_py.llama.build import build_llama
    from tmac_py.llama.evidence import confirm_kernels, own_lines
    from tmac_py.llama.generate import LlamaCli, Request, generate
    from tmac_py.llama.placement import place
    from tmac_py.llama.prompt import check_prompt, render_prompt
    from tmac_py.packing.resolve import packed_model
    from tmac_py.progress import note

    check_prompt(prompt)
    target, config = open_device(device), Kcfg.chosen(kcfg)
    isa = target.description.isa
    tuned = tuned_kernels(config, isa)
    packed = packed_model(model, config, packing, llama_src)
    if table_bits:
        config = (config or Kcfg.of_layouts(packed.layouts.values())).with_table_bits(table_bits)
        tuned = tuned_kernels(config, isa)
    request = Request(
        model=packed,
        prompt=prompt if raw else render_prompt(packed.container, prompt),
        tokens=tokens,
        kcfg=config,
        placement=place(target.description, config, threads),
        timeout=_NO_LIMIT,
        temperature=temperature,
    )
    path, model_path = target.push([build_llama(isa, tuned, llama_src) / "llama-cli", packed.path])
    cli, probe = LlamaCli.probe(target, path, {}, _NO_LIMIT)
    if not cli.has_started(probe):
        raise diagnose(probe, "llama-cli")
    result = generate(target, cli, model_path, request, None if as_json else lambda text: click.echo(text, nl=False))
    text = result.checked_text()
    confirm_kernels(result.outcome.log, len(packed.layouts))
    emulated = target.description.is_emulated
    if as_json:
        rates = {"prompt_tokens_per_second": result.prompt_rate, "tokens_per_second": result.generation_rate}
        options.print_json(
            {"text": text, "int_n_tensors": len(packed.layouts), "isa": isa.name, "emulated": emulated, **rates}
        )
    else:
        click.echo()
    speed = f"tmac: prompt {result.prompt_rate} tokens/s, generation {result.generation_rate} tokens/s"
    note("\n".join([*own_lines(result.outcome.log), speed + " (emulated: no measure of speed)" * emulated]))
