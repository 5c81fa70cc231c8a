"""What needs real Keras 3 and tf-keras: live models, and the networks of keras.applications."""

import json
import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

from support.cli import ROOT

pytestmark = pytest.mark.engine

PYTHON = Path(os.environ.get("KCC_ENVS", Path.home() / ".cache/kcc-envs"), "keras3/bin/python")


@pytest.mark.parametrize("legacy", ["0", "1"], ids=["keras3", "tf-keras"])
@pytest.mark.parametrize("cases", ["live_models.py", "real_applications.py"])
def test_in_real_keras(cases, legacy):
    subprocess.run(["sh", ROOT / "tools/golden/tfkeras_keras3/install.sh", "keras3"], check=True)
    command = [PYTHON, Path(__file__).with_name(cases), sysconfig.get_path("purelib")]
    settings = os.environ | {"TF_USE_LEGACY_KERAS": legacy}
    output = subprocess.check_output(command, env=settings, text=True)
    problems = json.loads(output.splitlines()[-1])
    assert problems
    assert not any(problems.values()), "\n".join(filter(None, problems.values()))
