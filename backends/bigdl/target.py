"""The BigDL target: its passes, and how its one or two files are written."""

from __future__ import annotations

from kcc.backends.bigdl.emitter import BigDLEmitter
from kcc.backends.bigdl.encode import Encoder
from kcc.backends.bigdl.ops import TABLE
from kcc.backends.bigdl.ties import tie_shared_weights
from kcc.backends.common.protobuf import byte_size, write_chunks
from kcc.backends.output import Destination
from kcc.backends.target import PortInfo, Program, Target
from kcc.compiler.ir.graph import Graph

MAX_INLINE_BYTES = 2_000_000_000
"""BigDL reads the model file into one Java array, and protobuf stops at 2 GiB."""

WEIGHT_FILE_SUFFIX = ".weights"


class BigDL(Target):
    channels_first = True
    supports_training = True
    supports_state = True
    layer_bytes = 250
    table = TABLE
    early_passes = (tie_shared_weights,)

    def emit(self, graph: Graph) -> Program:
        e = BigDLEmitter(graph, self).run()
        root = e.finish()
        chunks = Encoder(inline=True).model(root)
        separate = self.settings.options.separate_weights
        if not separate and byte_size(chunks) > MAX_INLINE_BYTES:
            separate = True
            graph.warn(
                "the model is too large for one file, so its weights are in "
                f"OUTPUT{WEIGHT_FILE_SUFFIX}: give that to Model.loadModel as well"
            )

        def write(destination: Destination) -> None:
            encoder = Encoder(inline=False)
            with destination.open() as file:
                write_chunks(file, encoder.model(root) if separate else chunks)
            if separate:
                with destination.open(destination.name + WEIGHT_FILE_SUFFIX) as file:
                    encoder.write_weights(file)

        inputs, outputs = (
            [
                PortInfo.of(port, node.name, dtype="float32")
                for port, node in zip(*side, strict=True)
            ]
            for side in ((graph.inputs, root.inputs), (graph.outputs, root.outputs))
        )
        layers = e.listing(module for module in root.walk() if module is not root)
        return Program(inputs, outputs, write, layers, {"separate_weights": separate})
