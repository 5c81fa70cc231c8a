"""The files of a Caffe folder, planned from a finished network."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kcc.backends.caffe import files
from kcc.backends.caffe.net import Blob, Net, deployed, live_layers
from kcc.backends.common.protobuf import MAX_MESSAGE_BYTES, byte_size, write_chunks
from kcc.backends.common.prototxt import Message, format_message
from kcc.backends.output import Destination
from kcc.backends.target import PortInfo, Program
from kcc.compiler.ir.graph import Port

if TYPE_CHECKING:
    from kcc.backends.common.training.losses import Objective


class Folder:
    """`labels` and `solver` are empty for inference."""

    def __init__(
        self,
        net: Net,
        outputs: list[Blob],
        labels: Mapping[Blob, Objective],
        solver: dict[str, Any],
    ) -> None:
        self._net, self._outputs, self._labels, self._solver = net, outputs, labels, solver
        self._fed = [*net.inputs, *labels]
        self._deployed = live_layers(net.layers, [*net.inputs, *outputs], deployed)
        every = live_layers(net.layers, [*self._fed, *outputs, *net.losses])
        names = {blob: blob.layer.stem for blob in self._fed}
        if net.training:  # these name HDF5 datasets too, which Caffe seeks only in the root group
            names = {blob: name.replace("/", "_") for blob, name in names.items()}
        names |= {blob: port.name for blob, port in zip(outputs, net.graph.outputs, strict=True)}
        self._naming = files.Naming(every, names)
        self._weights = files.caffemodel(every, self._naming)
        if byte_size(self._weights) > MAX_MESSAGE_BYTES:
            raise net.graph.info.unsupported("a caffemodel cannot hold over 2 GiB")

    def program(self) -> Program:
        labels = [self._describe_label(*pair) for pair in self._labels.items()]
        return Program(
            self._ports(self._net.graph.inputs, self._net.inputs),
            self._ports(self._net.graph.outputs, self._outputs),
            self._write,
            [files.describe(layer, self._naming, deployed) for layer in self._deployed],
            {"labels": labels} if labels else {},
        )

    def _write(self, destination: Destination) -> None:
        layers = files.layer_messages(self._deployed, self._naming, self._outputs, deployed)
        destination.write_text("deploy.prototxt", self._network(layers))
        with destination.open("weights.caffemodel") as file:
            write_chunks(file, self._weights)
        if self._net.training:
            self._write_training(destination)

    def _write_training(self, destination: Destination) -> None:
        from kcc.backends.common.training.solver import format_solver

        net, naming = self._net, self._naming
        head = {
            "name": naming.data,
            "type": "HDF5Data",
            "top": [naming.blobs[b] for b in self._fed],
        }
        train, test = (
            {"source": f"{s}.txt", "batch_size": net.batch_size} for s in ("train", "test")
        )
        data = files.in_phases(head, train, test if "test_iter" in self._solver else None)
        trained = live_layers(net.layers, [*self._fed, *net.losses])
        layers = [*data, *files.layer_messages(trained, naming, net.losses)]
        destination.write_text("train.prototxt", self._network(layers))
        destination.write_text("solver.prototxt", format_solver("train.prototxt", self._solver))

    def _network(self, layers: Iterable[Message]) -> str:
        name = files.clean_name(self._net.graph.info.name)
        return format_message({"name": name, "layer": list(layers)})

    def _ports(self, ports: Sequence[Port], blobs: Sequence[Blob]) -> list[PortInfo]:
        pairs = zip(ports, blobs, strict=True)
        return [
            PortInfo.of(port, self._naming.blobs[blob], dtype="float32") for port, blob in pairs
        ]

    def _describe_label(self, blob: Blob, objective: Objective) -> dict[str, Any]:
        return {
            "name": self._naming.blobs[blob],
            "output": objective.port.name,
            "loss": objective.loss.name,
            "axes": [axis for axis in objective.port.perm if axis < blob.rank],
            "shape": [-1, *blob.shape[1:]],
        }
