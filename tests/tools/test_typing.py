"""A user's program, and each example, as a type checker sees them."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kcc
from support.cli import EXAMPLES, ROOT

SCRIPTS = sorted(EXAMPLES.rglob("*.py"))
PROGRAM = """\
import kcc
graph: kcc.Graph = kcc.load("model.h5")
names: list[str] = list(kcc.run(graph, [1.0], layer=["a", "b"]).keys())
kcc.lod()
kcc.compile(42, "onnx")
"""


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_an_example_uses_only_public_names(script):
    used = set()
    for node in ast.walk(ast.parse(script.read_text())):
        if isinstance(node, ast.Import):
            used |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            used |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") != "self":
            assert not node.attr.startswith("_") or node.attr.endswith("__")
            used.add(ast.unparse(node))
    assert set(re.findall(r"\bkcc\.(\w+)", " ".join(used))) <= set(kcc.__all__)


@pytest.mark.engine  # it checks all of kcc, which takes a while
def test_mypy_finds_kcc_from_any_folder_and_passes_the_examples():
    config = (ROOT / "pyproject.toml").read_text().replace('mypy_path = "tools"', "")
    Path("pyproject.toml").write_text(config)
    Path("program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "program.py", *SCRIPTS]
    report = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    errors = [line for line in report.splitlines() if ": error:" in line]
    assert [error.split(": ")[0] for error in errors] == ["program.py:4", "program.py:5"], report
    assert 'no attribute "lod"' in errors[0] and 'incompatible type "int"' in errors[1]
