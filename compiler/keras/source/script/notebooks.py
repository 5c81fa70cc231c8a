"""The code of a Jupyter notebook, as plain Python."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_PYTHON_CELL_MAGICS = ("time", "capture", "prun")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_ARROW = re.compile(r"^-*> *(\d+)", re.MULTILINE)


class Cell(NamedTuple):
    number: int
    """Among the code cells, from 1."""
    text: str
    failed_at: int | None
    """The line at which its saved run stopped with an error."""


def code_cells(data: bytes) -> Iterator[Cell]:
    notebook = json.loads(data)
    cells = notebook["cells"] if "cells" in notebook else notebook["worksheets"][0]["cells"]
    code = (cell for cell in cells if cell["cell_type"] == "code")
    for number, cell in enumerate(code, 1):
        text = "".join(cell.get("source", cell.get("input", "")))
        magic = re.match(r"\s*%%(\w+)", text)
        if not magic or magic[1] in _PYTHON_CELL_MAGICS:
            yield Cell(number, text, _failed_at(cell))


def _failed_at(cell: dict[str, Any]) -> int | None:
    for output in cell.get("outputs", ()):
        if output["output_type"] in ("error", "pyerr"):
            if arrow := _ARROW.search(_COLOUR.sub("", "\n".join(output.get("traceback", ())))):
                return int(arrow[1])
            # It is training that gets interrupted, after the model was made.
            return None if output.get("ename") == "KeyboardInterrupt" else 0
    return None


def without_magic(line: str) -> str:
    """A line that is not Python, as Python if it is IPython's."""
    if timed := re.match(r"(\s*)%time\s+(.*)", line):
        return timed[1] + timed[2]
    if assigned := re.match(r"(\s*[\w, ]+=\s*)[!%]", line):
        return f"{assigned[1]}get_ipython()"
    magic = r"(\s*)([!%?]|[\w.]+\?+\s*$|(pip|conda|cd|ls|cat|mkdir|rm|cp|mv)\s+[^=\s])"
    if other := re.match(magic, line):
        return f"{other[1]}pass"
    return line
