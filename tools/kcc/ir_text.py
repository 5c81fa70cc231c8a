"""A graph's text as a model. It is like an architecture without weights."""

from __future__ import annotations

import math
import os
import zlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from kcc.backends.registry import targets
from kcc.backends.settings import Settings
from kcc.compiler import limits
from kcc.compiler.errors import InputError, UnsupportedError, UsageError
from kcc.compiler.ir.fields import UnknownOpError
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.model_info import KerasLayerInfo
from kcc.compiler.ir.parser import Constant, parse_graph
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.containers.blob import Blob
from kcc.compiler.keras.containers.text import decode


def load_text(model: str | os.PathLike[str], seed: int | None) -> Graph:
    """`model` is a file or the text itself. With a `seed`, the model's weights are random."""
    if seed is not None and seed < 0:
        raise UsageError(f"the seed of --init-weights is 0 or more, not {seed}")
    text, source, files = os.fsdecode(model), "<IR string>", tuple[str, ...]()
    if os.path.isfile(text):
        blob = Blob.of_file(text, text)
        text, source, files = decode(blob.read_config(), "replace"), blob.label, blob.local_files
    weights = None if seed is None else partial(_random_weight, source, seed)
    graph = with_all_ops(partial(parse_graph, text, source, weights))
    graph.info = replace(graph.info, files=files, layers=_layers(graph))
    if seed is not None:
        graph.warn(f"the weights are random, from seed {seed}: the text of a graph holds none")
    return graph


def with_all_ops(parse: Callable[[], Graph]) -> Graph:
    """Parses a graph, and imports the targets if it must, since some define ops of their own."""
    try:
        return parse()
    except UnknownOpError:
        for entry in targets().values():
            if entry.factory.__module__.startswith("kcc."):
                entry.create(Settings(), {})
    return parse()


def _layers(graph: Graph) -> dict[str, KerasLayerInfo]:
    """What the nodes tell of the layers that they came from, for the summary."""
    layers: dict[str, KerasLayerInfo] = {}
    for node in graph.nodes():
        count = sum(x.weight.size for x in node.results if x.is_constant and x.weight.parameter)
        count += layers[node.origin].parameters if node.origin in layers else 0
        types = tuple(x.type for x in node.results)
        layers[node.origin] = KerasLayerInfo(node.origin, "", types, count)
    return layers


def _random_weight(source: str, seed: int, constant: Constant) -> Weight:
    """Glorot's uniform for a kernel. Anything else may be a variance or a divisor: 0.5 to 1."""
    absent = constant.weight
    if constant.has_value or absent.elided:
        return absent
    if absent.dtype.kind != "f":
        raise InputError(
            f"{source}: --init-weights cannot make up {absent.name!r}, which is {absent.dtype}. "
            "Write it as Load<value=[...]>, or compile the model itself"
        )
    if absent.size > limits.MAX_INITIAL_ELEMENTS:
        raise UnsupportedError(
            f"{source}: {absent.name!r} is past the limit of {limits.MAX_INITIAL_ELEMENTS:,} "
            "elements for --init-weights"
        )
    low, high = 0.5, 1.0
    if sum(size > 1 for size in absent.shape) > 1 and not constant.is_positive:
        high = math.sqrt(6 / (sum(absent.shape[-2:]) * math.prod(absent.shape[:-2])))
        low = -high

    def draw() -> Array:
        random = np.random.default_rng([seed, zlib.crc32(ascii(absent.name).encode())])
        return random.uniform(low, high, absent.shape)

    return constant.with_data(draw)
