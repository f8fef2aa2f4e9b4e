"""The manual's pages, and the examples in them."""

import re
import shlex
import textwrap

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_blocks(text):
    """Pairs of a language and its code."""
    found = re.findall(r"^ *```(\w+)\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE)
    return [(language, textwrap.dedent(code)) for language, code in found]


def section(page, heading):
    return (ROOT / page).read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def transcript(code):
    """Pairs of a command and the output that a `console` block shows for it."""
    return [tuple(part.split("\n", 1)) for part in re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]]


def tmac_commands(text):
    """The arguments of every tmac command in the `sh` and `console` blocks."""
    for language, code in code_blocks(text):
        lines = {"sh": code.splitlines(), "console": [command for command, _ in transcript(code)]}.get(language, [])
        for line in lines:
            if found := re.search(r"(?:^|\$\(|-m (?:tests\.support\.phone )?)tmac(?:_py)? ([^&)|]*)", line):
                yield shlex.split(found[1], comments=True)
