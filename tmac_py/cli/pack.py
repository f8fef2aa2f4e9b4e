from collections import Counter
from pathlib import Path

import click

from tmac_py.cli import options
from tmac_py.convert.options import PackOptions


@click.command()
@click.argument("model")
@click.option("-o", "--output", type=options.FILE, required=True, metavar="OUT.gguf", help="The file to write.")
@options.pack_options
@click.option("--kcfg", type=options.FILE, metavar="FILE", help="Take the tiling from this T-MAC kcfg.")
@options.llama_src
@options.as_json
def pack(
    model: str,
    output: Path,
    packing: PackOptions,
    kcfg: Path | None,
    llama_src: Path | None,
    as_json: bool,
) -> None:
    """Convert a checkpoint to a GGUF in INT_N, the format that keeps its 1- to 4-bit weights exactly.

    tmac runs the new file in llama.cpp, and writes nothing if it disagrees with the checkpoint. OUT.kcfg.ini, which
    T-MAC's own llama-cli needs, is written beside it. Given a GGUF of T-MAC's and its --kcfg, it writes a copy that
    no longer needs the kcfg. With --rounding stock, the result is a stock GGUF, and has no kcfg.
    """
    from tmac_py.base import files
    from tmac_py.formats.kcfg import Kcfg, kcfg_path
    from tmac_py.formats.model_file import open_gguf, why_t_mac_would_misread
    from tmac_py.model.argument import CheckpointFiles, identify
    from tmac_py.packing.pack import pack_model

    kcfg_output = output.with_name(f"{output.name.removesuffix('.gguf')}.kcfg.ini") if output.name else output
    for path in (output, kcfg_output):
        files.check_writable(path)
    # A GGUF may be packed onto itself, which only adds to it, and a kcfg keeps its tilings.
    found = identify(model)
    files.check_apart([output], [kcfg_path(kcfg), *(found.files if isinstance(found, CheckpointFiles) else ())])
    files.check_apart([kcfg_output], found.files)
    pack_model(found, output, Kcfg.chosen(kcfg), packing, llama_src)
    packed = open_gguf(output)
    if packed.layouts:
        Kcfg.of_layouts(packed.layouts.values()).write_unless_covered(kcfg_output)
    if reason := why_t_mac_would_misread(packed.container.metadata, packed.layouts):
        click.echo(f"Only tmac's build opens this file: T-MAC's would misread it, because {reason}.", err=True)
    size = f"{packed.container.size / 2**20:.1f} MiB"
    if as_json:
        options.print_json(
            {
                "model": str(output),
                "kcfg": str(kcfg_output) if packed.layouts else None,
                "int_n_tensors": len(packed.layouts),
                "bytes": packed.container.size,
            }
        )
    elif packed.layouts:
        click.echo(f"Wrote {output} ({size}, {len(packed.layouts)} INT_N tensors) and {kcfg_output}")
    else:
        counts = Counter(packed.type_name(x) for x in packed.container.tensors if x.name in packed.matrices)
        click.echo(f"Wrote {output} ({size}, {' and '.join(f'{n} {kind}' for kind, n in counts.items())} tensors)")
