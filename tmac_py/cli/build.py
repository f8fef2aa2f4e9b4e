from pathlib import Path

import click

from tmac_py.cli import options


@click.command()
@options.device
@click.option("--kcfg", type=options.FILE, metavar="FILE", help="Link this kcfg's tuned kernels too.")
@options.llama_src
@options.as_json
def build(device: str, kcfg: Path | None, llama_src: Path | None, as_json: bool) -> None:
    """Build llama.cpp's programs for a device, and print their folder."""
    from tmac_py.codegen.kernel_set import kernels_for_any_model
    from tmac_py.devices.select import open_device
    from tmac_py.formats.kcfg import Kcfg
    from tmac_py.formats.kcfg_tuning import tuning_of
    from tmac_py.llama_build.programs import build_programs

    isa = open_device(device).description.isa
    folder = build_programs(kernels_for_any_model(isa, tuning_of(Kcfg.chosen(kcfg))), checkout=llama_src)
    if as_json:
        options.print_json(
            {"folder": str(folder), "isa": isa.name, "programs": sorted(p.name for p in folder.iterdir())}
        )
    else:
        click.echo(folder)
