"""The public interface as plain data. `python tests/surface/describe.py` prints it, to record a release."""

import dataclasses
import inspect
import json

import click

import tmac_py
from tmac_py import cli, pytest_plugin
from tmac_py.validation.report import Report
from tmac_py.validation.settings import Settings


def _option(option):
    facts = option.to_info_dict()
    kind = {key: value for key, value in facts["type"].items() if key in ("choices", "min", "max")}
    default = facts["default"] if isinstance(facts["default"], str | int | float | list | tuple) else None
    return kind | {key: facts.get(key) for key in ("required", "multiple", "nargs", "is_flag")} | {"default": default}


def _command(command):
    options = [x for x in command.params if isinstance(x, click.Option)]
    arguments = [_option(x) for x in command.params if isinstance(x, click.Argument)]
    flags = {flag: _option(x) for x in options for flag in x.opts + x.secondary_opts}
    return flags | {f"argument {index}": facts for index, facts in enumerate(arguments)}


def _parameters(function):
    return {
        x.name: {
            "position": None if x.kind is x.KEYWORD_ONLY else index,
            "required": x.default is x.empty and x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL),
            "default": None if x.default is x.empty else repr(x.default),
        }
        for index, x in enumerate(inspect.signature(function).parameters.values())
    }


def _named(thing):
    if inspect.ismodule(thing):
        return {name: _named(getattr(thing, name)) for name in thing.__all__}
    if not inspect.isclass(thing):
        return _parameters(thing) if callable(thing) else {}
    own = [vars(base) for base in thing.__mro__ if base.__module__.startswith("tmac_py")]
    names = {name for members in own for name in members if not name.startswith("_")}
    fields = {field.name: {} for field in dataclasses.fields(thing)} if dataclasses.is_dataclass(thing) else {}
    return {name: _named(getattr(thing, name)) for name in sorted(names)} | fields | {"()": _parameters(thing)}


def surface():
    described = {
        "commands": {name: _command(command) for name, command in cli.tmac.commands.items()},
        "python": _named(tmac_py),
        "pytest": _named(pytest_plugin) | {"keywords": _parameters(Settings), "report": _named(Report)},
    }
    return json.loads(json.dumps(described))


def lines(tree, path=""):
    """One for each leaf, so that a record is easy to compare and to read."""
    leaves = {key: value for key, value in tree.items() if not isinstance(value, dict)}
    own = [f"{path} {json.dumps(leaves)}"] if leaves or not tree else []
    return own + [x for key in tree if key not in leaves for x in lines(tree[key], f"{path}/{key}")]


if __name__ == "__main__":
    print(*lines(surface()), sep="\n")
