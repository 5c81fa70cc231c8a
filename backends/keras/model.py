"""A functional model as Keras sees it: operations, their calls, and the tensors between them."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from kcc.compiler.ir.weights import Weight

LAYERS = "keras.layers"
_OP_MODULES = {
    "Cast": "core",
    **dict.fromkeys(("Erf", "TopK"), "math"),
    **dict.fromkeys(("Gelu", "LogSoftmax", "OneHot", "Softmax"), "nn"),
}


@dataclass(frozen=True, eq=False)
class Operation:
    """A layer, or a function of `keras.ops`. A wrapper has its inner layers in its config."""

    kind: str
    config: Mapping[str, Any] = field(default_factory=dict)
    module: str = LAYERS
    variables: Mapping[str, Sequence[Weight]] = field(default_factory=dict)
    """What the weights file holds for it, by the path of the sublayer; its own are under ""."""
    owned: tuple[Weight, ...] = ()
    """The graph's weights that the variables were made from."""
    lost: tuple[str, ...] = ()
    """What the model asks of training, and this layer will not do."""

    @staticmethod
    def function(kind: str, config: Mapping[str, Any]) -> Operation:
        return Operation(kind, config, f"keras.src.ops.{_OP_MODULES.get(kind, 'numpy')}")

    @staticmethod
    def wrapper(kind: str, inner: Mapping[str, Operation], config: Mapping[str, Any]) -> Operation:
        """`inner` has the wrapped layers, by the attribute that holds each."""
        layers = inner.values()
        return Operation(
            kind,
            {"trainable": any(x.config.get("trainable", True) for x in layers), **config},
            variables={
                f"{attribute}/{path}".rstrip("/"): weights
                for attribute, layer in inner.items()
                for path, weights in layer.variables.items()
            },
            owned=tuple(weight for layer in layers for weight in layer.owned),
            lost=tuple(what for layer in layers for what in layer.lost),
        )

    @property
    def is_layer(self) -> bool:
        return self.module == LAYERS

    @cached_property
    def identity(self) -> Hashable:
        """Equal for calls of one shared layer."""
        if not self.owned:
            return self
        return self.kind, json.dumps(self.config, default=lambda x: [x.kind, x.config]), self.owned

    def having(self, **config: Any) -> Operation:
        return replace(self, config={**self.config, **config})


class Tensor(NamedTuple):
    call: Call
    position: int = 0


@dataclass(frozen=True, eq=False)
class Call:
    """Its arguments are tensors, weights that the config spells out, JSON values and slices."""

    operation: Operation
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    origin: str
    """The layer of the source model that it stands for, or is a part of."""
    role: str = ""
    """What tells it from the other parts of that layer."""
    masked: bool = False
    """Whether some release of Keras may attach a mask to its result."""
    stepwise: bool = False
    """Whether a TimeDistributed goes round it."""

    @cached_property
    def inputs(self) -> list[Tensor]:
        """In the order that Keras visits them."""
        return list(_tensors([*self.args, *(self.kwargs[key] for key in sorted(self.kwargs))]))

    @cached_property
    def written(self) -> Operation:
        if not self.stepwise:
            return self.operation
        inner = {"layer": self.operation}
        return Operation.wrapper("TimeDistributed", inner, inner)


def _tensors(argument: Any) -> Iterator[Tensor]:
    if isinstance(argument, Tensor):
        yield argument
    elif isinstance(argument, list | tuple):
        for item in argument:
            yield from _tensors(item)


@dataclass(eq=False)
class Entry:
    """One item of the model's list of layers, with all its calls."""

    operation: Operation
    calls: list[Call] = field(default_factory=list)
    name: str = ""


def entries_of(calls: Sequence[Call]) -> dict[Call, Entry]:
    shared: dict[Hashable, Entry] = {}
    entries = {}
    for call in calls:
        key = call.written.identity if call.written.owned else call
        entries[call] = shared.setdefault(key, Entry(call.written))
        entries[call].calls.append(call)
    return entries


def in_keras_order(entries: Mapping[Call, Entry], outputs: Sequence[Tensor]) -> list[Entry]:
    """The order of `model.operations` once Keras has loaded the model.

    The weights file knows a layer only by its class and its place in that order, which is by
    distance from the outputs, and then by when a depth-first search from them meets it.
    """
    met: dict[Entry, int] = {}
    finished: dict[Call, None] = {}
    pending = [(output.call, False) for output in reversed(outputs)]
    while pending:
        call, is_done = pending.pop()
        if is_done:
            finished[call] = None
        elif call not in finished:
            met.setdefault(entries[call], len(met))
            pending += [(call, True), *((x.call, False) for x in reversed(call.inputs))]
    call_depths: dict[Call, int] = {}
    depths: dict[Entry, int] = {}
    for call in reversed(finished):
        entry = entries[call]
        depths[entry] = depth = max(call_depths.get(call, 0), depths.get(entry, 0))
        for x in call.inputs:
            call_depths[x.call] = max(call_depths.get(x.call, 0), depth + 1)
    every = dict.fromkeys(entries.values())  # with the inputs that no output needs
    return sorted(every, key=lambda entry: (-depths.get(entry, 0), met.get(entry, -1)))


def serialized(module: str, kind: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """One of Keras's own objects, as a config holds it."""
    name = kind if module.startswith("keras.src") else None
    return {"module": module, "class_name": kind, "config": config, "registered_name": name}


def snake_case(kind: str) -> str:
    """A class's name as the weights file spells it: conv2d, p_re_lu, conv_lstm2d."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", kind).lower()
