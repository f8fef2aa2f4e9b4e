"""What can be checked in the manual without running it."""

import re
import subprocess
import sys

import click
import pytest

from tests.support import ROOT
from tests.support.manual import PAGES, section, tmac_commands
from tmac_py.cli import tmac
from tmac_py.model.presets import presets

each_page = pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)# ]*)#?([^) ]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_file_of_ours_that_is_named_exists(page):
    folders = "tmac_py|kernels|tests|tuning|models|benchmarks|scripts"
    named = re.findall(rf"(?<![\w/])((?:{folders})/[\w/.-]*\w)", page.read_text())
    made_by_the_reader = {"kernels/runtime/sources/q8_1.c", "tmac_py/data"}
    assert {path for path in named if not (ROOT / path).exists()} <= made_by_the_reader


@each_page
def test_every_command_takes_the_options_that_are_shown(page):
    for name, *arguments in tmac_commands(page.read_text()):
        tmac.commands[name].make_context(name, arguments, click.Context(tmac))


def test_the_reference_of_commands_is_current():
    printed = subprocess.check_output([sys.executable, "-m", "scripts.command_reference"], cwd=ROOT, text=True)
    assert (ROOT / "docs/commands.md").read_text() == printed, "Run scripts/command_reference.py"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in section("README.md", "Manual")] == []


def test_the_presets_are_listed():
    assert set(re.findall(r"`(\w[\w.]*-[\w.-]+)`", section("docs/reference.md", "Presets"))) == set(presets())
