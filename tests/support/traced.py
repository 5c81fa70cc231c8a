"""SavedModels that kcc reads from their traced functions, as golden cases."""

import shutil
from pathlib import Path

from support.golden import Case

DATA = Path(__file__).parent.parent / "compiler/keras/traced/data"


def traced_case(name):
    return Case.read(DATA / name)


def traced_cases(expect):
    cases = [Case.read(folder) for folder in sorted(DATA.iterdir())]
    return [case for case in cases if case.info["expect"] == expect]


def unpacked(case, folder):
    shutil.unpack_archive(case.model, folder)
    return folder
