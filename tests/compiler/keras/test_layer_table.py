import json
import runpy
from pathlib import Path

from kcc.compiler.keras.dialects.keras1 import CLASSES
from kcc.compiler.keras.registry import KERAS_OP

HERE = Path(__file__).parent
TESTS = HERE.parents[1]
TOOL = runpy.run_path(str(TESTS.parent / "tools" / "layer_table.py"))


def test_the_tables_in_the_docs_are_current():
    for page, text in TOOL["current_pages"]().items():
        assert page.read_text(encoding="utf-8") == text, "run tools/layer_table.py"


def test_every_class_has_a_golden_case_or_a_direct_test():
    info = [json.loads(path.read_text()) for path in TESTS.rglob("case.json")]
    info = [case for case in info if "layers" in case]  # a recorded script lists none
    saved = {name for case in info if case["expect"] == "match" for name in case["layers"]}
    saved |= {CLASSES.get(name) for name in saved}
    direct = "".join(path.read_text() for path in (HERE / "layers").glob("test_*.py"))
    registered = {name for names in TOOL["built_in_classes"]().values() for name in names}
    assert not {name for name in registered - saved - {KERAS_OP} if f'"{name}"' not in direct}
