from dataclasses import asdict
from typing import Any

import click

from tmac_py.base.errors import InputError, TmacError
from tmac_py.cli import options


def _describe(name: str) -> dict[str, Any]:
    from tmac_py.devices.select import open_device

    entry: dict[str, Any] = {"device": name}
    try:
        target = open_device(name)
        found = target.description
        entry |= {"device": target.name, "model": found.model, "arch": found.arch, "emulated": found.is_emulated}
        entry |= {"features": sorted(found.cpu.features), "clusters": list(map(asdict, found.cpu.clusters))}
        return entry | {"isa": found.isa.name}
    except InputError:
        raise
    except TmacError as error:
        return entry | {"cause": error.cause, "fix": error.fix}


def _print(entry: dict[str, Any]) -> None:
    from tmac_py.values.cpu import format_cpus

    facts = [
        entry.get("model"),
        entry.get("arch"),
        entry.get("isa") and f"{entry['isa']} kernels",
        entry.get("emulated") and "emulated",
    ]
    click.echo(f"{entry['device']}: {', '.join(filter(None, facts)) or 'unavailable'}")
    for cluster in entry.get("clusters", ()):
        clock = f", {cluster['max_khz'] / 1e6:.2f} GHz" if cluster["max_khz"] else ""
        click.echo(f"  cores {format_cpus(cluster['cpus'])}: {cluster['name']} ({cluster['core_id']}{clock})")
    if "cause" in entry:
        click.echo(f"  {entry['cause']}. {entry['fix']}.")


@click.command()
@click.option("--device", "names", multiple=True, metavar="DEVICE", help=f"Show only this: {options.DEVICE_HELP}")
@options.as_json
def devices(names: tuple[str, ...], as_json: bool) -> int:
    """List this machine and adb's devices, with their core clusters."""
    from tmac_py.devices.android import attached, find_adb

    adb = None if names else find_adb()
    entries = list(
        map(_describe, names or ["host", *(f"android:{serial}" for serial in (attached(adb) if adb else ()))])
    )
    if as_json:
        options.print_json(entries)
    for entry in () if as_json else entries:
        _print(entry)
    return int(bool(names) and any("cause" in entry for entry in entries))
