from pathlib import Path

import click

from tmac_py.cli import options


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="[-- PROGRAM [ARGUMENT]...]")
@click.option("--kcfg", type=options.FILE, metavar="FILE", help="Build this kcfg in. The default is $TMAC_KCFG_FILE.")
@click.option("-o", "--output", type=options.FILE, metavar="FILE", help="Copy the plug-in there, out of the cache.")
@options.as_json
def plugin(command: tuple[str, ...], kcfg: Path | None, output: Path | None, as_json: bool) -> None:
    """Build the plug-in for an unmodified llama.cpp, and print its path. With PROGRAM, run that on it."""
    import os

    from tmac_py.base.files import check_apart, check_writable, copy_file
    from tmac_py.formats.kcfg import KCFG_VARIABLE, Kcfg, kcfg_path
    from tmac_py.integration.plugin import build_plugin, find_program, run_with_plugin

    program = find_program(command[0]) if command else None
    if output:
        check_writable(output)
        check_apart([output], [kcfg_path(kcfg), program])
    path = build_plugin(Kcfg.chosen(kcfg))
    if output:
        copy_file(path, output)
    if program:
        os.environ.pop(KCFG_VARIABLE, None)  # it would win over the one that is built in
        run_with_plugin(path, program, command[1:])
    path = output.absolute() if output else path
    if as_json:
        options.print_json({"path": str(path)})
    else:
        click.echo(path)
