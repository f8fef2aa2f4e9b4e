from pathlib import Path

import click

from tmac_py.cli import options
from tmac_py.convert.options import PackOptions


@click.command()
@click.argument("model")
@click.option("-o", "--output", type=options.FILE, required=True, metavar="OUT.gguf", help="The file to write.")
@click.option("--exact", is_flag=True, help="Take a larger type rather than round the scales beyond float16.")
@click.option(
    "--without",
    type=click.Choice(["q1_0", "q2_0", "tq1_0", "tq2_0"], case_sensitive=False),
    multiple=True,
    help="Do not use this type, which an older llama.cpp lacks. Repeat it for several.",
)
@click.option(
    "--keep-rotation", is_flag=True, help="Write a rotated model, which an older llama.cpp would run wrongly."
)
@options.pack_options
@options.kcfg
@options.as_json
def export(
    model: str,
    output: Path,
    exact: bool,
    without: tuple[str, ...],
    keep_rotation: bool,
    packing: PackOptions,
    kcfg: Path | None,
    as_json: bool,
) -> None:
    """Write a GGUF for stock llama.cpp, in the smallest types that keep the codes."""
    from tmac_py.base import files
    from tmac_py.export.export import export as write
    from tmac_py.formats.kcfg import Kcfg, kcfg_path
    from tmac_py.model.argument import identify
    from tmac_py.packing.rounding import with_usual_rounding
    from tmac_py.packing.runnable import runnable_model
    from tmac_py.witness.perplexity import check_tiling

    files.check_writable(output)
    found = identify(model)
    files.check_apart([output], [*found.files, kcfg_path(kcfg)])
    packing = with_usual_rounding(found, tilings := Kcfg.chosen(kcfg), packing)
    packed, errors = runnable_model(found, tilings, packing), dict[str, list[float]]()
    if not packing.no_check:
        check_tiling(packed)
    if packing.is_stock:  # so it is in those types already
        files.copy_file(packed.path, output)
        chosen = [(packed.type_name(x), 0.0) for x in packed.container.tensors if x.name in packed.matrices]
    else:
        written = write(packed, output, exact, list(map(str.upper, without)), keep_rotation)
        chosen = [(x.type_name, x.nmse) for x in written.values()]
    for name, nmse in chosen:
        errors.setdefault(name, []).append(nmse)
    size = output.stat().st_size
    if as_json:
        types = [{"type": name, "tensors": len(nmses), "max_nmse": max(nmses)} for name, nmses in errors.items()]
        options.print_json({"model": str(output), "bytes": size, "types": types})
        return
    rows = [
        [name, len(nmses), "weights to float16" if name == "F16" else "scales only", f"{max(nmses):.1e}"]
        for name, nmses in errors.items()
    ]
    options.print_table(["type", "tensors", "rounding left", "largest NMSE"], rows)
    click.echo(f"Wrote {output} ({size / 2**20:.1f} MiB)")
