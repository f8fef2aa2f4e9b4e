from pathlib import Path

import click

from tmac_py.cli import options


@click.command()
@click.option(
    "--target",
    required=True,
    type=click.Choice(["android", "host", "linux-arm64", "linux-x86_64"]),
    help="The system that the app runs on.",
)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path, file_okay=False),
    metavar="DIR",
    help="The folder to write.",
)
@click.option(
    "--kcfg",
    "kcfgs",
    multiple=True,
    type=options.FILE,
    metavar="FILE",
    help="Build this kcfg's schedules in. May be repeated.",
)
@click.option("--patch", is_flag=True, help="Also write the patch with which your llama.cpp opens INT_N files.")
@click.option("--llama-src", type=options.FILE, metavar="DIR", help="Make the patch for this checkout.")
@options.as_json
def library(
    target: str, output: Path, kcfgs: tuple[Path, ...], patch: bool, llama_src: Path | None, as_json: bool
) -> None:
    """Write the kernels as a static library for an app, with a CMake package and examples."""
    from tmac_py.integration.library import write_library

    files = write_library(target, output, kcfgs, patch, llama_src)
    if as_json:
        options.print_json({"folder": str(output.absolute()), "files": files})
    else:
        click.echo(output.absolute())
