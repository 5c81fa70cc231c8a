"""Writes small Keras configs and their weights by hand, and lowers them."""

import base64

from kcc.compiler.ir.opaque import refuse_opaque
from kcc.compiler.ir.verifier import GraphVerifier
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.lower import lower_model
from kcc.compiler.keras.options import LoadOptions
from kcc.compiler.keras.stored import ListedWeights, StoredModel
from support.functions import code_of


def layer(class_name, name, *sources, keywords=None, **config):
    """A source is a layer's name, or (name, call, result)."""
    triples = [[source, 0, 0] if isinstance(source, str) else list(source) for source in sources]
    nodes = [[[*triple, keywords or {}] for triple in triples]] if sources else []
    config = {"name": name, "trainable": True, **config}
    return {"class_name": class_name, "name": name, "config": config, "inbound_nodes": nodes}


def source(*shape, name="x", dtype="float32"):
    return layer("InputLayer", name, batch_input_shape=[None, *shape], dtype=dtype)


def dense(name, *sources, units=2, **config):
    return layer("Dense", name, *sources, units=units, **config)


def lambda_(name, expression, *sources, **config):
    function = [base64.encodebytes(code_of(expression)).decode(), None, None]
    return layer("Lambda", name, *sources, function=function, function_type="lambda", **config)


def sequential(*layers, name="model", called_on=(), **config):
    return layer("Sequential", name, *called_on, layers=list(layers), **config)


def functional(*layers, outputs=None, name="model"):
    inputs = [[entry["name"], 0, 0] for entry in layers if entry["class_name"] == "InputLayer"]
    ends = [[end, 0, 0] if isinstance(end, str) else end for end in outputs or [layers[-1]["name"]]]
    return layer("Functional", name, layers=list(layers), input_layers=inputs, output_layers=ends)


def listed(**groups):
    """Each group is a list of arrays, or a dict of them by name."""
    return ListedWeights([(name, _weights(arrays)) for name, arrays in groups.items()])


def _weights(arrays):
    named = arrays.items() if isinstance(arrays, dict) else (("w:0", a) for a in arrays)
    return [Weight.of(array, name=name) for name, array in named]


def lowered(config, weights=None, version="2.13.1", backend="", **options):
    """Without `weights` it has seeded random ones, unless `init_weights` is given as None."""
    options.setdefault("init_weights", 0 if weights is None else None)
    stored = StoredModel("m.h5", "HDF5", config, weights, keras_version=version, backend=backend)
    graph = lower_model(stored, LoadOptions(**options))
    assert GraphVerifier(graph).violation() is None
    refuse_opaque(graph, [port.value for port in graph.outputs])
    return graph
