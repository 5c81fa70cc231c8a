"""What a layer means must not depend on which modules of `layers` happen to be imported."""

import base64
import json
import pkgutil
import subprocess
import sys
from collections import Counter

import pytest

from kcc.compiler.keras import layers
from support.functions import code_of

TABLES = [layers.table_of(module) for module in layers.MODULES]


def test_every_module_with_a_table_is_searched():
    names = [module.name for module in pkgutil.iter_modules(layers.__path__)]
    modules = {name: pkgutil.resolve_name(f"{layers.__name__}.{name}") for name in names}
    assert {name for name in names if hasattr(modules[name], "table")} == set(layers.MODULES)


def test_a_class_has_one_lowering_and_its_normalizers_are_beside_it():
    assert max(Counter(name for table in TABLES for name in table.lowerings).values()) == 1
    assert not [name for t in TABLES for name in t.normalizers if name not in t.lowerings]


def test_a_merge_function_has_the_semantics_of_keras_1_in_a_fresh_process():
    code = base64.encodebytes(code_of("K.hard_sigmoid(x[0] + x[1])", "x")).decode()
    source = {"class_name": "InputLayer", "name": "x", "inbound_nodes": []}
    merge = {"class_name": "Merge", "name": "y", "inbound_nodes": [[["x", 0, 0], ["x", 0, 0]]]}
    config = {
        "layers": [
            {**source, "config": {"batch_input_shape": [None, 1]}},
            {**merge, "config": {"mode": [code, None, None], "mode_type": "lambda"}},
        ],
        "input_layers": [["x", 0, 0]],
        "output_layers": [["y", 0, 0]],
    }
    model = json.dumps({"class_name": "Model", "config": config, "keras_version": "1.2.2"})
    script = (
        "import sys, kcc, numpy; from kcc.compiler.ir.interpreter import evaluate;"
        "print(evaluate(kcc.load(sys.argv[1]), [numpy.ones((1, 1), 'f')])[0].item())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, model], text=True)
    assert float(printed) == pytest.approx(0.2 * 2 + 0.5)
