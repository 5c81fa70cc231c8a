"""One small function for each Keras layer. A module is imported only once a model may need it."""

from functools import cache
from importlib import import_module

from kcc.compiler.keras.registry import PLUGIN_LOWERINGS, LayerTable, Lowering

# Searched in this order, so the most used come first.
MODULES = (
    *("core", "activations", "convolution", "pooling", "reshaping", "noise"),
    *("batch_normalization", "merging", "embedding", "recurrent", "wrappers"),
    *("adaptive_pooling", "applications", "attention", "augmentation", "categorical"),
    *("feature_scaling", "image_preprocessing", "keras1", "lambdas", "local"),
    *("multi_head_attention", "op_layers", "projections", "sample_normalization", "spectrograms"),
)


def find_table(class_name: str) -> LayerTable | None:
    """The table with the built-in lowering of this class."""
    return next((table for table in map(table_of, MODULES) if class_name in table.lowerings), None)


def all_lowerings() -> dict[str, Lowering]:
    built_in = {name: found for m in MODULES for name, found in table_of(m).lowerings.items()}
    return built_in | PLUGIN_LOWERINGS


@cache
def table_of(module: str) -> LayerTable:
    table: LayerTable = import_module(f"{__name__}.{module}").table
    return table
