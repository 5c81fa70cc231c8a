"""Runs the commands and snippets of the README and the docs, page by page."""

import doctest
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kcc
from kcc.passes.pipeline import Pipeline
from support.cli import DIGITS, EXAMPLES, ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(?:<!-- needs: ([^\n]*?) -->\n+)?```(\w*)\n(.*?)```", re.S)
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def runnable(page, language):
    """A block that needs something runs only if that is a program which is installed."""
    return [
        code
        for needs, kind, code in BLOCK.findall(page.read_text())
        if kind == language and (not needs or (needs == "dot" and shutil.which(needs)))
    ]


def run(program):
    return subprocess.run(program, env=ENVIRONMENT, capture_output=True, text=True, check=False)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    shutil.copy(DIGITS, tmp_path / "model.h5")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_and_snippets_run(page, scratch):
    programs = [["sh", "-ec", script] for script in runnable(page, "sh")]
    if snippets := runnable(page, "python"):
        programs.append([sys.executable, "-c", "\n".join(snippets)])
    for program in programs:
        done = run(program)
        assert done.returncode == 0, f"{program[-1]}\n{done.stderr}"


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page, "console")], ids=name_of)
def test_the_output_that_is_shown_is_real(page, scratch):
    """A `console` block is a command and all that it prints. Three dots stand for any text."""
    for session in runnable(page, "console"):
        command, shown = session.split("\n", 1)
        done = run(["sh", "-c", command.removeprefix("$ ")])
        printed = done.stdout + done.stderr
        assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed
        assert bool(done.returncode) == shown.startswith("kcc: error")


def test_the_pages_made_from_docstrings_are_current():
    tool = runpy.run_path(str(ROOT / "tools/docstring_pages.py"))
    for page, text in tool["current_pages"]().items():
        assert page.read_text(encoding="utf-8") == text, "run tools/docstring_pages.py"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text())
    for link in re.findall(r'(?:\]\(|src=")(?!http)([^)"\s]+)', prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    linked = {
        (index.parent / link).resolve() for link in re.findall(r"\]\((\S+?)\)", index.read_text())
    }
    assert [
        page for page in PAGES if page.resolve() not in linked and page.name != index.name
    ] == []


def test_the_pages_that_the_source_names_exist():
    folders = ("backends", "compiler", "examples", "passes", "tests", "tools")
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    named = {
        name for path in sources for name in re.findall(rb"\bdocs/[\w/-]+\.md", path.read_bytes())
    }
    assert named
    assert [name for name in named if not (ROOT / name.decode()).exists()] == []


def test_every_flag_is_in_the_reference():
    flag = re.compile(r"--[a-z][\w-]+")
    page = (ROOT / "docs/reference/command-line.md").read_text()
    tables = page.partition("## Flags")[2].partition("\n## ")[0]
    assert set(flag.findall(tables)) == set(flag.findall(run(["kcc", "--help"]).stdout))


def test_every_pass_is_in_the_reference():
    reference = (ROOT / "docs/reference/passes.md").read_text()
    names = dict.fromkeys(step.pass_.name for step in Pipeline().steps())
    assert re.findall(r"^\| `([\w-]+)` \|", reference, re.M) == list(names)


def test_every_public_name_is_documented():
    page = (ROOT / "docs/reference/library.md").read_text()
    assert all(getattr(kcc, name).__doc__ for name in kcc.__all__)
    assert [name for name in kcc.__all__ if f"`{name}" not in page] == []
