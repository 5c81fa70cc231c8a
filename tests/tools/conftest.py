import pytest

from kcc.backends import registry
from kcc.compiler.keras.registry import PLUGIN_LOWERINGS
from kcc.passes.registry import PLUGIN_PASSES


@pytest.fixture(autouse=True)
def scratch_folder_and_registries(tmp_path, monkeypatch):
    """Each test works in an empty folder, and what its plugins register is forgotten."""
    monkeypatch.chdir(tmp_path)
    tables = (PLUGIN_PASSES, PLUGIN_LOWERINGS, registry.PLUGIN_TARGETS)
    saved = [dict(table) for table in tables]
    yield
    for table, entries in zip(tables, saved, strict=True):
        table.clear()
        table.update(entries)
