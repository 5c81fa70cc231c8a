"""Checks that a graph which was saved or copied is as good as the original."""

import dataclasses
import tempfile
from pathlib import Path

import kcc
from kcc.compiler.ir.printer import weights_in_order

TARGETS = ("onnx", "barracuda", "caffe", "bigdl", "systemml", "systemds", "kerasify")
TRAINERS = ("caffe", "bigdl", "systemml")


def facts(graph):
    """All that a graph holds, but for which file it was read from."""
    weights = list(weights_in_order(graph))
    numbers = {weight: number for number, weight in enumerate(weights)}
    described = [
        (numbers[w], w.name, w.origin, w.parameter, w.folded, w.precision_sensitive, w.dtype)
        for w in weights
    ]
    data = [weight.read().tobytes() for weight in weights]
    info = dataclasses.replace(graph.info, source="", container="", files=(), checksums=())
    nodes = [(n.name, n.layers, [x.layer_outputs for x in n.results]) for n in graph.nodes()]
    return str(graph), described, data, info, nodes, graph.all_warnings(), graph.inference_only


def files_of(artifact):
    with tempfile.TemporaryDirectory() as folder:
        files = artifact.save(Path(folder, "model"))
        return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def outcome(model, target, **options):
    """The artifact's files, ports and warnings; or else why it is refused."""
    try:
        artifact = kcc.compile(model, target, **options)
        return files_of(artifact), artifact.inputs, artifact.outputs, artifact.warnings
    except kcc.UnsupportedError as error:
        return error.refusals or error.headline.partition(": ")[2]
