"""The Keras target: its properties, and how its file is planned and run."""

from __future__ import annotations

import importlib.metadata
import os
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from kcc.backends.common.shapes import with_batch
from kcc.backends.keras.emitter import KerasEmitter
from kcc.backends.keras.model import Tensor
from kcc.backends.keras.ops import TABLE
from kcc.backends.keras.training import fold_kernels, lost_in_training, report_lost, stored_twice
from kcc.backends.keras.writer import Model, is_written_by_kcc
from kcc.backends.target import PortInfo, Program, Target
from kcc.compiler.errors import InputError, UsageError
from kcc.compiler.ir.graph import Graph, Port
from kcc.compiler.ir.types import Array

_BACKENDS = ("tensorflow", "jax", "torch")


class KerasTarget(Target):
    table = TABLE
    early_passes = (fold_kernels,)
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
        if tied := stored_twice(model):
            e = KerasEmitter(graph, self, tied).run()
            model = Model(e)
        report_lost(graph, lost_in_training(e, model), self.settings.train)
        if graph.info.training.has_masks and any(port.value.rank > 2 for port in graph.outputs):
            graph.warn(
                "the model has a mask, which Keras 3 may not pass on to the loss; "
                "to leave padded steps out when you fine-tune, give `fit` a sample_weight"
            )

        def describe(port: Port, tensor: Tensor) -> PortInfo:
            shape = with_batch(port.value.shape, self.settings.batch_size)
            return PortInfo.of(port, model.name_of(tensor), shape)

        return Program(*e.ports(describe), model.write, model.listing())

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
