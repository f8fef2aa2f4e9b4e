from pathlib import Path

import click

from tmac_py.cli import options


@click.command()
@click.argument("file")
@options.device
@options.kcfg
@options.as_json
def inspect(file: str, device: str, kcfg: Path | None, as_json: bool) -> None:
    """Show and check a checkpoint, a GGUF or a kcfg.

    For a GGUF, it also says whose kernels each matrix runs on, on the device.
    """
    from tmac_py.workflows.inspect import summarise

    summary = summarise(file, kcfg, device)
    if as_json:
        options.print_json(summary)
        return
    tables = {key: value for key, value in summary.items() if isinstance(value, list)}
    for key, value in summary.items():
        if key not in tables and value is not None:
            click.echo(f"{key.replace('_', ' ')}: {value}")
    for rows in filter(None, tables.values()):
        click.echo()
        keys = list(max(rows, key=len))  # only some rows may have levels
        options.print_table(keys, [[row.get(key, "") for key in keys] for row in rows])
