"""`keras.Model` and `keras.Sequential`. Each can write the config that Keras would save."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kcc.compiler.errors import InputError, KccError, UnsupportedError
from kcc.compiler.keras.model import leaves
from kcc.compiler.keras.source.models.inputs import InputLayer
from kcc.compiler.keras.source.models.network import Network, listed
from kcc.compiler.keras.source.models.symbols import Symbol, symbols_in
from kcc.compiler.keras.source.script.unknown import Unknown, find_unknown, require_known
from kcc.compiler.keras.source.standins import layer as standins
from kcc.compiler.keras.source.standins.layer import Layer, overrides
from kcc.compiler.keras.source.standins.session import current
from kcc.compiler.keras.source.standins.signatures import batch_shape
from kcc.compiler.keras.source.standins.tensor import plain

_PREDICTING = ("call", "__call__", "predict_step")


class Model(standins.Model):
    """Functional if it is given inputs and outputs, and otherwise the base of a subclass."""

    _network: Network | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(("inputs", "outputs", "name"), args, strict=False))
        given |= {{"input": "inputs", "output": "outputs"}.get(k, k): v for k, v in kwargs.items()}
        ends = [given.pop(key, None) for key in ("inputs", "outputs")]
        # TensorFlow's tutorials write `super().__init__(self)`, which tf.keras lets pass.
        if all(end is None or end is self for end in ends):
            super().__init__(**given)
            return
        require_known(ends, "the model")
        if not all(isinstance(x, Symbol) for x in leaves(plain(ends))):
            raise InputError("a model's inputs and outputs must come from Input and from layers")
        if given.get("name") is None and type(self) is Model:
            is_new = current().naming.version >= (3,)
            given["name"] = current().new_name("Functional" if is_new else "Model")
        super().__init__(**given)
        self._network = network = Network(*ends)
        hidden = {node.layer for node in network.nodes if node.operation}
        if current().dialect.version < (3,):  # tf.keras makes a layer of each operation
            hidden = set()
        vars(self)["_listed"] = [layer for layer in network.layers if layer not in hidden]
        self.built = True
        if not self.trainable:
            self.trainable = False

    @property
    def is_graph(self) -> bool:  # type: ignore[override]
        return self._network is not None

    @property
    def layers(self) -> list[Any]:
        if not self.is_graph:
            return super().layers
        # Standalone Keras hands out its own list, and scripts pop from it.
        layers: list[Any] = vars(self)["_listed"]
        return layers if current().dialect.standalone else list(layers)

    def __getattr__(self, name: str) -> Any:
        """Not properties, since a subclassed model may use these names for its own attributes."""
        if name in ("inputs", "outputs", "input_names", "output_names") and self.is_graph:
            ends = symbols_in(self._ends(name.startswith("output")))
            return [x.name for x in ends] if name.endswith("names") else ends
        if name in ("input", "output") and self.is_graph:
            ends = self._ends(name == "output")
            return ends[0] if isinstance(ends, list) and len(ends) == 1 else ends
        return super().__getattr__(name)

    def get_config(self) -> Any:
        return Unknown("the config of a model") if self.is_graph else super().get_config()

    def _ends(self, outputs: bool) -> Any:
        assert self._network is not None
        return self._network.outputs if outputs else self._network.inputs

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._network and args and isinstance(args[0], dict):
            args = (_in_order(args[0], self._network.inputs), *args[1:])
        return super().__call__(*args, **kwargs)

    def pack(self, results: list[Any]) -> Any:
        """The results of a call, in the structure of the outputs."""
        packed = _packed(self._ends(outputs=True), iter(results))
        return packed[0] if isinstance(packed, list) and len(packed) == 1 else packed

    def entry(self) -> dict[str, Any]:
        if self._network is None:
            return super().entry()
        return self._entry("Functional", self._network.config())

    def _entry(self, class_name: str, config: dict[str, Any]) -> dict[str, Any]:
        if own := next((name for name in _PREDICTING if overrides(self, name)), None):
            raise UnsupportedError(
                f"{type(self).__name__} is a {class_name} model with its own {own}(), which kcc "
                "cannot follow; build a plain one from its layers"
            )
        config = {"name": self.name, "trainable": self.trainable, **config}
        return {"class_name": class_name, "config": config, "object_id": self.object_id}


class Sequential(Model):
    def __init__(self, layers: Any = None, *args: Any, **kwargs: Any) -> None:
        order = ("trainable", "name") if current().dialect.version >= (3,) else ("name",)
        super().__init__(**dict(zip(order, args, strict=False)), **kwargs)
        vars(self).update(_stack=[], _tensors=[])
        if layers is not None:
            for layer in [layers] if isinstance(layers, Layer | Symbol | Unknown) else layers:
                self.add(layer)

    @property
    def is_graph(self) -> bool:  # type: ignore[override]
        return True

    @property
    def layers(self) -> list[Any]:
        if self._built_for() and not current().calling:
            self._connect_early()
        return [layer for layer in self._stack if not isinstance(layer, InputLayer)]

    def add(self, layer: Any, rebuild: bool = True) -> None:
        """An unknown layer is kept, so that the model cannot be used without it."""
        if isinstance(layer, Symbol) and isinstance(layer.node.layer, InputLayer):
            layer = layer.node.layer
        self._stack.append(layer)
        if not isinstance(layer, Layer | Unknown):
            raise TypeError(f"Sequential takes layers, not a {type(layer).__name__}")
        if _declares_input(self):  # or else it may be an inner model, which --input-shape misfits
            self._connect_early()

    def pop(self, rebuild: bool = True) -> Any:
        del self._tensors[len(self._stack) :]
        return self._stack.pop()

    def _connect_early(self) -> None:
        """Scripts read the layers' outputs. What fails is reported when the model is lowered."""
        with suppress(KccError):
            if self._stack:
                self._connect()

    def _connect(self) -> None:
        """Calls the layers that are not yet called. `_tensors` has the input, then each output."""
        require_known(self._stack, "a layer of the model")
        if not self._tensors:
            self._tensors.append(self._first_input())
        for layer in self._stack[len(self._tensors) - 1 :]:
            x = self._tensors[-1]
            self._tensors.append(x if isinstance(layer, InputLayer) else layer(x))

    def _first_input(self) -> Any:
        first = self._stack[0]
        if isinstance(first, InputLayer):
            return first.symbol
        if first.is_graph and (_declares_input(first) or not self._built_for()):
            return first.input
        config = {} if first.is_graph else first.entry()["config"]
        if "layers" in config:  # Keras 1's Merge
            raise UnsupportedError("kcc cannot read the tensors of a Sequential that merges others")
        shape = config.get("batch_input_shape") or self._built_for()
        dtype = config.get("dtype") if isinstance(config.get("dtype"), str) else None
        start = InputLayer(batch_shape=shape, dtype=dtype, name=f"{first.name}_input")
        return start.symbol

    def _built_for(self) -> list[int | None] | None:
        shape = self._kcc.input_shape
        is_one = isinstance(shape, list | tuple) and not isinstance(shape[0], list | tuple)
        return batch_shape(shape, has_batch=True) if is_one else None

    def _ends(self, outputs: bool) -> Any:
        self._connect()
        return self._tensors[-outputs]

    def pack(self, results: list[Any]) -> Any:
        last = self._stack[-1]
        if last.is_graph:
            return last.pack(results)
        return results[0] if len(results) == 1 else results

    def entry(self) -> dict[str, Any]:
        if (unknown := find_unknown(self._stack)) is not None:
            require_known(unknown, f"a layer of {self.name!r}")
        layers = [listed(layer) for layer in self._stack]
        return self._entry("Sequential", {"layers": layers, "build_input_shape": self._built_for()})


def _declares_input(layer: Any) -> bool:
    """Whether the source gives a first layer, or a model, the shape of its input."""
    if isinstance(layer, Sequential):
        return bool(layer._built_for() or any(map(_declares_input, layer._stack[:1])))
    return isinstance(layer, InputLayer | Unknown) or layer.is_graph or layer._kcc.has_input_shape


def _in_order(given: dict[str, Any], inputs: Any) -> Any:
    """A model that lists its inputs also takes them by their names."""
    keys = list(inputs) if isinstance(inputs, dict) else [x.name for x in symbols_in(inputs)]
    if missing := [key for key in keys if key not in given]:
        raise InputError(f"a model is called without its input {missing[0]!r}")
    return {k: given[k] for k in keys} if isinstance(inputs, dict) else [given[k] for k in keys]


def _packed(structure: Any, items: Iterator[Any]) -> Any:
    if isinstance(structure, dict):
        found = {key: _packed(structure[key], items) for key in sorted(structure, key=str)}
        return {key: found[key] for key in structure}
    if isinstance(structure, list | tuple):
        return type(structure)(_packed(item, items) for item in structure)
    return next(items)
