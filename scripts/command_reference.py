"""Prints docs/commands.md, from the commands' own help: python scripts/command_reference.py > docs/commands.md"""

import re
from collections import Counter
from collections.abc import Iterator

import click

from tmac_py.cli import tmac

_HEAD = """# Commands

<!-- Written by scripts/command_reference.py. To change a line, change the command's help in tmac_py/cli. -->

{summary}

Results go to stdout, and progress goes to stderr. After Ctrl-C the exit status is 130.
"""


def _commands(group: click.Group, prefix: str) -> Iterator[tuple[str, click.Command]]:
    for name, command in group.commands.items():
        yield f"{prefix} {name}", command
        if isinstance(command, click.Group):
            yield from _commands(command, f"{prefix} {name}")


def _help(command: click.Command) -> str:
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in (command.help or "").split("\n\n"))


def _options(command: click.Command) -> dict[str, str]:
    """Each option's line, and its longest flag."""
    lines = {}
    for option in command.params:
        if isinstance(option, click.Option) and (record := option.get_help_record(click.Context(command))):
            usage, text = re.sub("(INTEGER|FLOAT)( RANGE)?", "N", record[0]), re.sub(r"<=?x<=?", " to ", record[1])
            lines[f"- `{usage}`: {' '.join(text.split())}"] = max(option.opts, key=len)
    return lines


def _usage(name: str, command: click.Command) -> str:
    required = [x for x in command.params if isinstance(x, click.Option) and x.required]
    flags = [f"{x.opts[0]} {x.metavar or str(x.name).upper()}" for x in required]
    return " ".join([name, *flags, *command.collect_usage_pieces(click.Context(command))[1:]])


def reference() -> str:
    commands = dict(_commands(tmac, "tmac"))
    uses = Counter(line for command in commands.values() for line in _options(command))
    parts = [_HEAD.format(summary=_help(tmac)).rstrip()]
    for name, command in commands.items():
        options = _options(command)
        parts += [f"## {name}", f"`{_usage(name, command)}`", _help(command)]
        parts.append("\n".join(line for line in options if uses[line] == 1))
        if shared := [f"`{flag}`" for line, flag in options.items() if uses[line] > 1]:
            parts.append(f"[Shared options](#shared-options): {', '.join(shared)}.")
    parts += ["## Shared options", "\n".join(line for line, count in uses.items() if count > 1)]
    return "\n\n".join(filter(None, parts))


if __name__ == "__main__":
    print(reference())
