"""The tensors of a functional model that is being put together, and the calls between them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from kcc.compiler.errors import (
    DynamicSizeError,
    InputError,
    TypeRuleError,
    UnsupportedError,
    cause_of,
)
from kcc.compiler.ir.graph import Value
from kcc.compiler.keras.functions.values import Complex
from kcc.compiler.keras.model import ConfigError, leaves, map_leaves
from kcc.compiler.keras.source.models.scratch import scratch
from kcc.compiler.keras.source.script.unknown import Origin, Unknown, UnknownError, require_known
from kcc.compiler.keras.source.standins.calling import takes_mode
from kcc.compiler.keras.source.standins.layer import Lambda, Layer, overrides
from kcc.compiler.keras.source.standins.session import current, refuse
from kcc.compiler.keras.source.standins.tensor import Operator, Operators, Tensor, plain, tensors_in
from kcc.compiler.keras.source.standins.types import ElementType, TensorShape

_KEYWORDS_IN_ORDER_SINCE = (2, 19)
"""Other releases, Keras 3 too, sort the keywords of a call."""

Lookup = Callable[["Symbol"], Tensor]


@dataclass(eq=False)
class Node:
    """One call of a layer. An InputLayer's has no arguments."""

    layer: Layer
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    operation: Callable[[Lookup], list[Tensor]] | None = None
    """If a function or an operator made it: computes that, given the meaning of each symbol."""
    output: Any = None

    def __deepcopy__(self, memo: object) -> Node:
        return self

    @property
    def input(self) -> Any:
        return self.args[0] if self.args else self.output

    @property
    def inputs(self) -> list[Symbol]:
        """In the order that decides that of the model's layers."""
        as_given = _KEYWORDS_IN_ORDER_SINCE <= current().dialect.version < (3,)
        return symbols_in((self.args, list(self.kwargs.values()) if as_given else self.kwargs))


class Symbol(Operators):
    """What `Input` and the layers after it return: a KerasTensor."""

    __array_ufunc__ = None  # NumPy then leaves its operators to the reflected ones

    def __init__(self, node: Node, index: int, example: Tensor, unknown: Unknown | None) -> None:
        self.node = node
        self.index = index
        self.example = example
        """The same tensor in the scratch graph."""
        self.unknown = unknown
        """What an open size stands for, if the data decides the shape of an input before it."""

    @property
    def shape(self) -> TensorShape:
        shape: TensorShape = scratch().run(lambda: self.example.static_shape)
        return TensorShape(_with_unknown_sizes(shape, self.unknown))

    _keras_shape = shape

    def get_shape(self) -> TensorShape:
        return self.shape

    def set_shape(self, shape: Any) -> None:
        """It tells TensorFlow what kcc knows already."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> ElementType:
        dtype: ElementType = scratch().run(lambda: self.example.dtype)
        return dtype

    @property
    def _keras_mask(self) -> Unknown | None:
        """Keras makes it by nodes of its own, on which the order of the weights may depend."""
        if self.example._keras_mask is None:
            return None
        advice = "get the mask from compute_mask() of the layer that makes it"
        return Unknown(Origin(f"the _keras_mask of {self.name!r}", advice=advice))

    @property
    def is_size(self) -> bool:
        """Whether it is worked out from shapes alone, as `tf.shape(x)[0]` is."""
        return self.node.operation is not None and not isinstance(
            self.example._held, Value | Complex
        )

    @property
    def name(self) -> str:
        return self.node.layer.name

    def __repr__(self) -> str:
        return f"<the output of {self.name}>"

    def __abs__(self) -> Any:
        return self.record_call(abs, (self,), {})

    def __eq__(self, other: Any) -> Any:
        """Under standalone Keras, a tensor equals only itself."""
        if other is None or isinstance(other, str) or current().dialect.standalone:
            return self is other
        return Operator("==")(self, other)

    def __ne__(self, other: Any) -> Any:
        if other is None or isinstance(other, str) or current().dialect.standalone:
            return self is not other
        return Operator("!=")(self, other)

    __hash__ = Operators.__hash__

    def __bool__(self) -> bool:
        refuse("a branch depends on the value of a tensor, which only a run can tell")

    def __iter__(self) -> Iterator[Any]:
        return iter([self[i] for i in range(scratch().run(partial(len, self.example)))])

    def record_call(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Notes a call of a layer or a function, which has this tensor among its arguments."""
        args, kwargs = plain((args, kwargs))
        is_layer = isinstance(callee, Layer)
        if not is_layer and getattr(callee, "__name__", "") == "int_shape":
            return tuple(self.shape)  # with None where `K.shape` has a tensor
        what = f"layer {callee.name!r} ({type(callee).__name__})" if is_layer else "a function"
        require_known((args, kwargs), f"the call of {what}")
        if current().calling and any(_is_traced(x) for x in leaves((args, kwargs))):
            refuse(f"it uses the output of {self.name!r}, which is not among its inputs")
        if is_layer and current().dialect.in_tensorflow and not takes_mode(callee):
            kwargs.pop("training", None)  # its node forgets it, so that no sub-layer gets it
        result = _tried(what, lambda: _call_on_examples(callee, args, kwargs))
        if is_layer:
            node = Node(callee, *_first_by_position(callee, args, kwargs))
        elif tensors_in(result):
            node = _operation(callee, args, kwargs)
        else:
            return _with_unknown_sizes(result, self.unknown)  # as from K.ndim
        return connect(node, result)


def _call_on_examples(callee: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Whether a `training=True` holds in `predict` is for the lowering of the model to say."""
    args, kwargs = map_leaves(lambda x: x.example if isinstance(x, Symbol) else x, (args, kwargs))
    try:
        return callee(*args, **kwargs)
    except UnsupportedError:
        if kwargs.get("training") is not True:
            raise
    return callee(*args, **kwargs | {"training": False})


def connect(node: Node, result: Any, unknown: Unknown | None = None) -> Any:
    """Gives a node its outputs: a `Symbol` for each tensor of the result."""
    unknown = next((x.unknown for x in node.inputs if x.unknown is not None), unknown)
    examples = tensors_in(result)
    positions = {id(x): index for index, x in enumerate(examples)}

    def symbol(x: Any) -> Any:
        return Symbol(node, positions[id(x)], x, unknown) if isinstance(x, Tensor) else x

    node.output = map_leaves(symbol, plain(result))
    if hasattr(result, "_fields"):
        node.output = type(result)(*node.output)
    node.layer._kcc.nodes.append(node)
    return node.output


def symbols_in(structure: Any) -> list[Symbol]:
    return [x for x in leaves(plain(structure)) if isinstance(x, Symbol)]


def _is_traced(x: Any) -> bool:
    return isinstance(x, Tensor) and isinstance(x._held, Value)


def _tried(what: str, function: Any) -> Any:
    try:
        return scratch().run(function)
    except UnknownError:
        raise
    except (UnsupportedError, TypeRuleError, ConfigError) as error:
        size = cause_of(error, DynamicSizeError)
        if not size and not isinstance(error, UnsupportedError):
            raise InputError(f"{what} does not fit its input: {error}") from error
        advice = "; give the input's sizes with --input-shape" if size and not size.of_batch else ""
        raise UnsupportedError(f"{what}: {error}{advice}") from error


def _with_unknown_sizes(result: Any, unknown: Unknown | None) -> Any:
    if unknown is None or not isinstance(result, tuple):
        return result
    return type(result)((*result[:1], *(unknown if n is None else n for n in result[1:])))


def _first_by_position(
    layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Before Keras 3 a node lists the first parameter first, even if it came by keyword."""
    if args or current().dialect.version >= (3,):
        return args, kwargs
    own = list(inspect.signature(layer.call).parameters)[:1] if overrides(layer, "call") else None
    first = next((name for name in own or ("inputs", "query") if name in kwargs), None)
    return ((kwargs.pop(first),) if first else ()), kwargs


def _operation(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node:
    """A function between layers is a Lambda of its tensors, with the other arguments bound."""

    def operation(lookup: Lookup) -> list[Tensor]:
        given = map_leaves(lambda x: lookup(x) if isinstance(x, Symbol) else x, (args, kwargs))
        return tensors_in(function(*given[0], **given[1]))

    # A size is no tensor to a layer, so each reader works it out anew from where it came.
    symbols = symbols_in((args, kwargs))
    symbols += [source for x in symbols if x.is_size for source in x.node.inputs]

    def apply(tensors: Any) -> list[Tensor]:
        given: dict[int, Tensor] = dict(zip(map(id, symbols), leaves(tensors), strict=True))

        def lookup(x: Symbol) -> Tensor:
            if x.node.operation and x.is_size:
                return x.node.operation(lookup)[x.index]
            return given[id(x)]

        return operation(lookup)

    return Node(Lambda(apply, name=current().new_name("Operation")), (symbols,), {}, operation)
