"""The Keras target: its properties, and how its file is planned and run."""

from __future__ import annotations

import importlib.metadata
import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from kcc.backends.keras.emitter import KerasEmitter
from kcc.backends.keras.ops import TABLE
from kcc.backends.keras.parameters import roots
from kcc.backends.keras.writer import Model, is_written_by_kcc
from kcc.backends.target import PortInfo, Program, Target
from kcc.compiler import ops
from kcc.compiler.errors import InputError, Refusal, UsageError
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight

_BACKENDS = ("tensorflow", "jax", "torch")


class KerasTarget(Target):
    table = TABLE
    keeps_structure = True
    supports_training = True
    supports_state = True
    shares_weights = True
    layer_bytes = 500
    why_not_run = "Keras 3 is not installed"

    def why_not_ports(self, graph: Graph) -> str | None:
        if graph.inputs and all(port.value.rank for port in graph.inputs):
            return None
        return "a Keras model needs inputs with a batch axis"

    def emit(self, graph: Graph) -> Program:
        e = KerasEmitter(graph, self).run()
        model = Model(e)
        if tied := _stored_twice(model):
            e = KerasEmitter(graph, self, tied).run()
            model = Model(e)
        self._report_losses(graph, list(dict.fromkeys(_lost_in_training(e, model))))
        if graph.info.training.has_masks and any(port.value.rank > 2 for port in graph.outputs):
            graph.warn(
                "the model has a mask, which Keras 3 may not pass on to the loss; "
                "to leave padded steps out when you fine-tune, give `fit` a sample_weight"
            )
        inputs, outputs = (
            [PortInfo.of(port, model.name_of(tensor)) for port, tensor in zip(*side, strict=True)]
            for side in ((graph.inputs, e.inputs), (graph.outputs, e.outputs))
        )
        return Program(inputs, outputs, model.write, model.listing())

    def _report_losses(self, graph: Graph, lost: Sequence[Refusal]) -> None:
        if lost and self.settings.train:
            raise graph.info.unsupported(
                "the keras target cannot keep all that this model does in training",
                [each._replace(reason=f"kcc does not write {each.reason}") for each in lost],
                "leave out --train to get the same predictions without it",
            )
        for what in dict.fromkeys(each.reason for each in lost):
            first, *others = (each.layer for each in lost if each.reason == what)
            where = f"layer {first!r}" + (f" and {len(others)} more" if others else "")
            graph.warn(f"{where}: the file predicts the same, but will train without {what}")

    def check_output(self, path: Path) -> None:
        if path.is_file() and path.stat().st_size and not is_written_by_kcc(path):
            raise InputError(
                f"cannot write {path}: that would replace a file that kcc did not write, perhaps "
                "a Keras model; move it, or choose another name with -o"
            )

    def execute(self, path: Path, program: Program, inputs: Sequence[Array]) -> list[Array] | None:
        if not find_spec("keras") or importlib.metadata.version("keras").startswith("2."):
            return None
        if backend := next(filter(find_spec, _BACKENDS), None):  # Keras would assume TensorFlow
            os.environ.setdefault("KERAS_BACKEND", backend)
        try:
            import keras
        except ImportError as error:
            raise UsageError(
                f"Keras cannot start ({error}); install TensorFlow, JAX or torch for it, "
                "or leave out --verify"
            ) from error
        with tempfile.TemporaryDirectory() as folder:
            link = Path(folder, "model.keras")  # Keras goes by the suffix
            link.symlink_to(path.absolute())
            model = keras.saving.load_model(link)
        feeds = [keras.ops.convert_to_tensor(x) for x in inputs]
        outputs = model(feeds if len(feeds) > 1 else feeds[0], training=False)
        return [keras.ops.convert_to_numpy(y) for y in keras.tree.flatten(outputs)]


def _stored_twice(model: Model) -> set[Weight]:
    """The trainable weights that several layers have each a copy of."""
    holders = Counter(
        root
        for entry in model.entries
        for root in {root for weight in entry.operation.owned for root in roots(weight)}
    )
    return {
        root for root, count in holders.items() if count > 1 and (root.trainable or root.folded)
    }


def _lost_in_training(e: KerasEmitter, model: Model) -> Iterator[Refusal]:
    """Each layer, with what it did in training and will no longer do."""
    for node in e.graph.nodes():
        if isinstance(node.op, ops.TrainingEffect) and node not in e.kept_effects:
            yield node.refusal(node.op.what)
    if e.graph.info.training.is_stateful and not e.settings.stateful:
        runs = (node for node in e.graph.nodes() if isinstance(node.op, ops.Recurrent))
        yield from (x.refusal("a state that lasts from batch to batch") for x in islice(runs, 1))
    untied = _stored_twice(model)
    for entry in model.entries:
        operation, origin = entry.operation, entry.calls[0].origin
        yield from (e.graph.info.refusal(origin, what) for what in operation.lost)
        if any(root in untied for weight in operation.owned for root in roots(weight)):
            yield e.graph.info.refusal(origin, "a weight that it shares with an unlike layer")
