import math
import time
from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from tmac_py.cli import options

if TYPE_CHECKING:
    from tmac_py.base.pruning import Entry

_UNUSED_DAYS = 30


def _size(entries: "Iterable[Entry]") -> str:
    return f"{sum(entry.bytes for entry in entries) / 2**20:,.1f} MiB"


def _rows(entries: "Iterable[Entry]") -> list[dict[str, object]]:
    return [asdict(entry) | {"path": str(entry.path)} for entry in entries]


@click.group(invoke_without_command=True)
@options.as_json
@click.pass_context
def cache(context: click.Context, as_json: bool) -> None:
    """Show what the cache holds, or prune it."""
    from tmac_py.base.cache import root
    from tmac_py.base.pruning import entries

    if context.invoked_subcommand:
        return
    found = entries()
    if as_json:
        options.print_json({"folder": str(root()), "bytes": sum(x.bytes for x in found), "entries": _rows(found)})
        return
    kinds = {entry.kind: [other for other in found if other.kind == entry.kind] for entry in found}
    rows = [
        [
            kind,
            len(own),
            _size(own),
            time.strftime("%Y-%m-%d", time.localtime(max(x.last_used for x in own))),
            own[0].holds,
        ]
        for kind, own in kinds.items()
    ]
    if rows:
        options.print_table(["folder", "entries", "size", "last used", "holds"], rows)
    click.echo(f"{_size(found)} in {root()}")


@cache.command()
@click.option(
    "--older-than",
    "days",
    type=options.Amount(0, 36500),
    default=_UNUSED_DAYS,
    show_default=True,
    metavar="DAYS",
    help="Remove what tmac has not used for so long.",
)
@click.option("--all", "everything", is_flag=True, help="Remove everything, however recent.")
@click.option("--dry-run", is_flag=True, help="Only list what would be removed.")
@options.as_json
def prune(days: float, everything: bool, dry_run: bool, as_json: bool) -> None:
    """Remove unused entries, and what interrupted work has left. tmac makes again whatever it needs."""
    from tmac_py.base.pruning import prunable, remove

    chosen = prunable(-math.inf if everything else days)
    removed = chosen if dry_run else list(filter(remove, chosen))
    busy = [entry for entry in chosen if entry not in removed]
    if as_json:
        options.print_json({"dry_run": dry_run, "removed": _rows(removed), "busy": _rows(busy)})
        return
    for entry in removed if dry_run else ():
        click.echo(entry.path)
    for entry in busy:
        click.echo(f"Kept {entry.path}, which another tmac is working on")
    click.echo(f"{'Would remove' if dry_run else 'Removed'} {len(removed)} entries, {_size(removed)}")
