"""Writes the archive: a zip of the config, the metadata and the weights."""

from __future__ import annotations

import json
import shutil
import tempfile
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import h5py

from kcc.backends.common.listing import LayerInfo, tensor_info
from kcc.backends.keras.emitter import KerasEmitter
from kcc.backends.keras.model import (
    Entry,
    Operation,
    Tensor,
    entries_of,
    in_keras_order,
    serialized,
    snake_case,
)
from kcc.backends.keras.naming import legal_name, name_entries
from kcc.backends.output import Destination
from kcc.compiler.ir.types import TensorType
from kcc.compiler.ir.weights import Weight

KERAS_VERSION = "3.16.0"
"""The release whose meanings the file has."""
_METADATA = {"keras_version": KERAS_VERSION, "written_by": "kcc"}


class Model:
    """The live calls of an emitter as named entries."""

    def __init__(self, e: KerasEmitter) -> None:
        self._e = e
        self._entry_of = entries_of(e.live_layers())
        name_entries(dict.fromkeys(self._entry_of.values()), e.graph.info)
        self.entries = in_keras_order(self._entry_of, e.outputs)
        self._inner_ids: dict[str, int] = {}
        self._types = {tensor: value.type for value, tensor in e.tensors.items()}

    def name_of(self, tensor: Tensor) -> str:
        return self._entry_of[tensor.call].name

    def listing(self) -> list[LayerInfo]:
        return [
            LayerInfo(
                name=entry.name,
                type=("" if entry.operation.is_layer else "ops.") + entry.operation.kind,
                inputs=[self.name_of(x) for call in entry.calls for x in call.inputs],
                tensors=[
                    tensor_info(weight.name, weight.shape, weight.read)
                    for weights in entry.operation.variables.values()
                    for weight in weights
                ],
                attributes=self._json(entry.operation.config, entry.name),
            )
            for entry in dict.fromkeys(self._entry_of.values())
        ]

    def write(self, destination: Destination) -> None:
        with (
            destination.open() as file,
            zipfile.ZipFile(file, "w") as archive,
            tempfile.TemporaryFile(dir=destination.path.parent) as weights,
        ):
            # A bare ZipInfo has a fixed date, so the same model gives the same bytes.
            archive.writestr(zipfile.ZipInfo("metadata.json"), json.dumps(_METADATA))
            archive.writestr(zipfile.ZipInfo("config.json"), json.dumps(self._config()))
            self._write_weights(weights)
            info = zipfile.ZipInfo("model.weights.h5")
            info.file_size = weights.seek(0, 2)
            weights.seek(0)
            with archive.open(info, "w") as member:
                shutil.copyfileobj(weights, member, 1 << 20)

    def _write_weights(self, file: IO[bytes]) -> None:
        counts: Counter[str] = Counter()
        with h5py.File(file, "w") as store:
            store.create_group("vars")
            for entry in self.entries:
                if not entry.operation.is_layer:
                    continue
                kind = snake_case(entry.operation.kind)
                folder = f"layers/{kind}_{counts[kind]}" if counts[kind] else f"layers/{kind}"
                counts[kind] += 1
                store.create_group(f"{folder}/vars").attrs["name"] = entry.name
                for path, weights in entry.operation.variables.items():
                    group = store.require_group("/".join(filter(None, (folder, path, "vars"))))
                    for position, weight in enumerate(weights):
                        group[str(position)] = weight.read()

    def _config(self) -> dict[str, Any]:
        config = {
            "name": legal_name(self._e.graph.info.name),
            "layers": list(map(self._entry, self.entries)),
            "input_layers": self._ports(self._e.inputs),
            "output_layers": self._ports(self._e.outputs),
        }
        return serialized("keras.src.models.functional", "Functional", config)

    def _ports(self, tensors: Sequence[Tensor]) -> list[Any]:
        histories = list(map(self._history, tensors))
        return histories if len(histories) > 1 else histories[0]

    def _entry(self, entry: Entry) -> dict[str, Any]:
        nodes = [
            {"args": self._json(call.args), "kwargs": self._json(call.kwargs)}
            for call in entry.calls
            if call.args
        ]
        described = self._operation(entry.operation, entry.name)
        return described | {"name": entry.name, "inbound_nodes": nodes}

    def _operation(self, operation: Operation, name: str) -> dict[str, Any]:
        common = {"dtype": "float32"} if operation.is_layer else {}
        config = {"name": name, **common, **self._json(operation.config, name)}
        return serialized(operation.module, operation.kind, config)

    def _history(self, tensor: Tensor) -> list[Any]:
        entry = self._entry_of[tensor.call]
        return [entry.name, entry.calls.index(tensor.call), tensor.position]

    def _json(self, x: Any, owner: str = "") -> Any:
        if isinstance(x, Tensor):
            # Keras infers the types anew when it loads, so a step within a node can do without.
            known = self._types.get(x, TensorType(()))
            shape = [size if isinstance(size, int) else None for size in known.shape]
            history = self._history(x)
            return _object("keras_tensor", shape=shape, dtype=known.dtype, keras_history=history)
        if isinstance(x, Operation):
            # Bidirectional copies its layer while it loads, and Keras tells objects apart by their
            # addresses. The id keeps the original alive, so that no other object gets its address.
            number = self._inner_ids.setdefault(owner, len(self._inner_ids) + 1)
            return self._operation(x, owner) | {"shared_object_id": number}
        if isinstance(x, Weight):
            return _object("numpy", value=x.read().tolist(), dtype=x.dtype.name)
        if isinstance(x, slice):
            return _object("slice", start=x.start, stop=x.stop, step=x.step)
        if isinstance(x, Mapping):
            return {key: self._json(item, f"{owner}_{key}") for key, item in x.items()}
        return [self._json(item) for item in x] if isinstance(x, list | tuple) else x


def _object(kind: str, **config: Any) -> dict[str, Any]:
    return {"class_name": f"__{kind}__", "config": config}


def is_written_by_kcc(path: Path) -> bool:
    """Keras writes its own metadata, so a model that was fine-tuned and saved again is not."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("metadata.json") as member:
            metadata = json.loads(member.read(1 << 16))
    except Exception:  # zipfile has an error of its own for each way that a file can be damaged
        return False
    return isinstance(metadata, dict) and metadata.get("written_by") == _METADATA["written_by"]
