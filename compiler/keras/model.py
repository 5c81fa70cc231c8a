"""A Keras model in one form, whichever Keras wrote it: layers, and the calls that join them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from kcc.compiler.errors import KccError, NoDataError, UnsupportedError, printable
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Parameter, Weight
from kcc.compiler.keras.registry import Lowering

TEXT_LAYERS = ("TextVectorization", "StringLookup")


class ConfigError(Exception):
    """A config that Keras cannot have written. `lower_model` adds the file's name."""


@dataclass(eq=False)
class LayerSpec:
    """A layer, a nested model or an op, with what its lowering has built of it so far."""

    name: str
    path: str
    """The name after those of the models and wrappers around it; no two layers share one."""
    class_name: str
    stored_class: str
    """The class as the file spells it."""
    config: dict[str, Any]
    trainable: bool = True
    """The layer's own flag, which decides the order of stored weights."""
    parent: LayerSpec | None = None
    depth: int = 0
    lowering: Lowering | None = None
    is_op: bool = False
    """Whether `keras.ops` made it, so that it has no group of weights."""
    takes_objects: bool = False
    """Whether its arguments may be Python objects beside tensors, as for op layers and Lambda."""
    model: ModelSpec | None = None
    variables: dict[str, Variable] = field(default_factory=dict)
    sublayers: dict[str, LayerSpec] = field(default_factory=dict)
    """By the Python attribute, or path of them, under which Keras holds each."""
    built: bool = False
    """Whether a call has been lowered, so that all its variables are known."""
    module: str = ""
    """Where the file says that the class comes from, if it does."""
    instance: Any = None
    """The layer as an object of the user's program, if it is one."""
    serial: int | None = None
    """If that program has left it unnamed, a number that grows as it makes layers."""
    traced: bool = False
    """Whether its lowering runs the user's code."""
    base: LayerSpec | None = None
    """The built-in layer that a traced one derives from. The two share their weights."""
    idle: bool = False
    """Whether a traced layer holds it, and never calls it at inference."""
    places: Places | None = None
    wraps: LayerSpec | None = None
    """The subclassed model that this root only gives inputs to."""
    result_names: list[str] = field(default_factory=list)
    """The keys of its results, if it returns a dict."""
    captured: int | None = None
    """If a SavedModel's function stands in for it, how many parameters that function reads."""
    rewrite: Callable[[Variable], None] | None = None
    """Set by a wrapper that computes the weights which this layer uses from the stored ones."""
    lists_own_last: bool = False
    """Whether a flat list has its own weights after those of its sub-layers."""

    def __str__(self) -> str:
        return f"layer {self.path!r} ({printable(self.stored_class)})"

    @property
    def is_input(self) -> bool:
        return self.class_name == "InputLayer"

    @property
    def children(self) -> list[LayerSpec]:
        return self.model.layers if self.model else list(self.sublayers.values())

    @property
    def trains(self) -> bool:
        return self.trainable and (self.parent is None or self.parent.trains)

    def walk(self) -> list[LayerSpec]:
        """Itself and all that it holds, each once, in the model's order."""
        found: dict[LayerSpec, None] = {}
        pending = [self]
        while pending:
            spec = pending.pop()
            if spec not in found:
                found[spec] = None
                pending += reversed(spec.children)
        return list(found)


class Places(NamedTuple):
    """Where files keep the parts of a traced layer."""

    groups: dict[str, LayerSpec]
    """The sub-layers that Keras's own format stores under it, by path, in the order of saving."""
    attributes: dict[LayerSpec | Variable, str]
    """The attribute that holds each part, with any keys and indices, as a checkpoint has it."""
    unrelated: list[str]
    """Attributes that may have stored values, but no part in inference: metrics, optimizers."""


class Variable:
    """A weight that a lowering has asked for. It gets its data once the whole model is known."""

    def __init__(
        self,
        spec: LayerSpec,
        name: str,
        shape: tuple[int, ...],
        trainable: bool,
        parameter: Parameter,
    ) -> None:
        self.spec = spec
        self.name = name
        self.shape = shape
        self.trainable = trainable
        """As the layer created it, whether or not the layer is frozen."""
        self.source: Weight | KccError | None = None
        """Where its data comes from, or the error to raise if the data is ever needed."""
        self.weight = Weight(shape, self._read, name=f"{spec.path}/{name}", parameter=parameter)
        self.is_rewritten = False
        """Whether a wrapper has replaced `weight` by one that it computes from the stored one."""
        self.arranged: dict[object, Weight] = {}
        """What each `arrange` function given to `Layer.weight` made of it."""

    def _read(self) -> Array:
        if self.source is None:
            raise UnsupportedError(
                f"the values of {self.weight.name!r} would decide the graph, but are not known yet"
            ) from NoDataError()
        if isinstance(self.source, KccError):
            raise self.source from NoDataError()
        return self.source.read()


@dataclass(eq=False)
class Call:
    """One call of a layer. Its arguments hold `Ref`s at any depth."""

    layer: LayerSpec
    arguments: list[Any] = field(default_factory=list)
    keywords: dict[str, Any] = field(default_factory=dict)
    results: int = 1
    """How many results the model reads, at least."""


@dataclass(frozen=True)
class Ref:
    """One result of a call; without an index, all of them, as a list if there are several."""

    call: Call
    index: int | None = None


class Terminal(NamedTuple):
    """An input or output of a model, by the name that Keras gives it."""

    name: str
    ref: Ref


@dataclass
class ModelSpec:
    layers: list[LayerSpec]
    """In the file's order, which is that of the weights."""
    calls: list[Call]
    """Each after those that it reads; the inputs are left out."""
    inputs: list[Terminal]
    outputs: list[Terminal]
    inlined_calls: int = field(init=False)

    def __post_init__(self) -> None:
        nested = (call.layer.model for call in self.calls)
        self.inlined_calls = sum(1 + (model.inlined_calls if model else 0) for model in nested)


def leaves(structure: Any) -> Iterator[Any]:
    """What lists, tuples, slices and dicts hold, in Keras's order: a dict's by sorted key."""
    if type(structure) in (list, tuple):
        for item in structure:
            yield from leaves(item)
    elif type(structure) is dict:
        yield from leaves([structure[key] for key in sorted(structure, key=str)])
    elif type(structure) is slice:
        yield from leaves([structure.start, structure.stop, structure.step])
    else:
        yield structure


def map_leaves(function: Callable[[Any], Any], structure: Any) -> Any:
    if type(structure) in (list, tuple):
        return type(structure)(map_leaves(function, item) for item in structure)
    if type(structure) is dict:
        return {key: map_leaves(function, item) for key, item in structure.items()}
    if type(structure) is slice:
        return slice(*map_leaves(function, [structure.start, structure.stop, structure.step]))
    return function(structure)


def dicts_in(config: Any) -> Iterator[dict[str, Any]]:
    pending = [config]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
            pending += item.values()
        elif isinstance(item, list):
            pending += item


@lru_cache
def snake_case(class_name: str) -> str:
    """The name that Keras derives from a class for a group of weights: "conv_lstm2d"."""
    name = re.sub(r"\W+", "", class_name.rpartition(">")[2])
    return re.sub("([a-z])([A-Z])", r"\1_\2", re.sub("(.)([A-Z][a-z]+)", r"\1_\2", name)).lower()


def is_keras_module(module: Any) -> bool:
    """Whether the module that a file gives for a class or function is one of Keras's own."""
    return str(module).partition(".")[0] in ("keras", "tf_keras", "keras_core", "tensorflow")


def is_of_keras_ops(function: Any) -> bool:
    """Whether a function in a config is of `keras.ops`, and not the activation of that name."""
    module = function.get("module") if isinstance(function, dict) else None
    return f"{module}.".startswith(("keras.ops.", "keras.src.ops."))


class Names:
    """Hands out distinct names; one that is taken gets a number, as in Keras."""

    def __init__(self) -> None:
        self._last_suffix: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._last_suffix:
            self._last_suffix[wanted] += 1
            name = f"{wanted}_{self._last_suffix[wanted]}"
        self._last_suffix[name] = 0
        return name


def brief(value: Any) -> str:
    """A value from a config, short and safe enough for a message."""
    text = printable(repr(value))
    return text if len(text) <= 60 else f"{text[:57]}..."


def expect_kind(value: Any, kind: type[Any], what: str) -> Any:
    if not isinstance(value, kind):
        raise ConfigError(f"{what} must be of type {kind.__name__}, not {brief(value)}")
    return value
