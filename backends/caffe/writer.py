"""The files of a Caffe folder, planned from a finished network."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from kcc.backends.caffe import files
from kcc.backends.caffe.emitter import Blob, CaffeEmitter, deployed_bottoms
from kcc.backends.common.names import utf8_name
from kcc.backends.common.protobuf import MAX_MESSAGE_BYTES, byte_size, write_chunks
from kcc.backends.common.prototxt import Message, net_text
from kcc.backends.common.training.losses import Objective
from kcc.backends.output import Destination
from kcc.backends.target import PortInfo, Program


class Folder:
    """`labels` and `solver` are empty for inference."""

    def __init__(
        self, e: CaffeEmitter, labels: Mapping[Blob, Objective], solver: dict[str, Any]
    ) -> None:
        self._e, self._labels, self._solver = e, labels, solver
        self._fed = [*e.inputs, *labels]
        self._deployed = e.live_layers(reads=deployed_bottoms)
        every = e.live_layers([*self._fed, *e.outputs, *e.losses])
        names = {blob: blob.layer.base_name for blob in self._fed}
        if e.training:  # these name HDF5 datasets too, which Caffe seeks only in the root group
            names = {blob: name.replace("/", "_") for blob, name in names.items()}
        names |= {blob: port.name for blob, port in zip(e.outputs, e.graph.outputs, strict=True)}
        files.assign_names(every, names, e.names)
        self._silence, self._data = e.names.fresh("silence"), e.names.fresh("data")
        self._weights = files.caffemodel(every)
        if byte_size(self._weights) > MAX_MESSAGE_BYTES:
            raise e.graph.info.unsupported("a caffemodel cannot hold over 2 GiB")

    def program(self) -> Program:
        labels = [self._describe_label(*pair) for pair in self._labels.items()]
        return Program(
            *self._e.ports(lambda port, blob: PortInfo.of(port, blob.name, dtype="float32")),
            self._write,
            self._e.listing(self._deployed),
            {"labels": labels} if labels else {},
        )

    def _write(self, destination: Destination) -> None:
        layers = files.layer_messages(self._deployed, self._e.outputs, self._silence, deploy=True)
        destination.write_text("deploy.prototxt", self._network(layers))
        with destination.open("weights.caffemodel") as file:
            write_chunks(file, self._weights)
        if self._e.training:
            self._write_training(destination)

    def _write_training(self, destination: Destination) -> None:
        from kcc.backends.common.training.solver import format_solver

        e = self._e
        head = {"name": self._data, "type": "HDF5Data", "top": [b.name for b in self._fed]}
        train, test = (
            {"source": f"{s}.txt", "batch_size": e.batch_size} for s in ("train", "test")
        )
        data = files.in_phases(head, train, test if "test_iter" in self._solver else None)
        trained = e.live_layers([*self._fed, *e.losses])
        layers = [*data, *files.layer_messages(trained, e.losses, self._silence, deploy=False)]
        destination.write_text("train.prototxt", self._network(layers))
        destination.write_text("solver.prototxt", format_solver("train.prototxt", self._solver))

    def _network(self, layers: Iterable[Message]) -> str:
        return net_text(utf8_name(self._e.graph.info.name), layers)

    def _describe_label(self, blob: Blob, objective: Objective) -> dict[str, Any]:
        return {
            "name": blob.name,
            "output": objective.port.name,
            "loss": objective.loss.name,
            "axes": [axis for axis in objective.port.perm if axis < blob.rank],
            "shape": [-1, *blob.shape[1:]],
        }
