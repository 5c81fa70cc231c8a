"""Weights that the user's code makes. They have a shape, and get their values from the file."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from kcc.compiler import ops
from kcc.compiler.ir.types import DType, TensorType
from kcc.compiler.keras import model
from kcc.compiler.keras.functions.arithmetic import cast
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.values import dtype_of
from kcc.compiler.keras.source.script.unknown import Unknown, require_known
from kcc.compiler.keras.source.standins.session import current, refuse
from kcc.compiler.keras.source.standins.tensor import Tensor, call_function, compute, unwrap
from kcc.compiler.keras.source.standins.types import ElementType, TensorShape
from kcc.compiler.keras.weights.variables import new_variable


def sizes_of(shape: Any) -> tuple[int, ...]:
    require_known(shape, "the shape of a weight")
    sizes = [shape] if isinstance(shape, int) else list(() if shape is None else shape)
    if any(size is None for size in sizes):
        refuse(f"a weight has the shape {tuple(sizes)}; give the input's sizes with --input-shape")
    return tuple(int(operator.index(size)) for size in sizes)


def tracks_attributes() -> bool:
    """Before 2.3, standalone Keras saves only the weights that a layer adds or lists itself."""
    dialect = current().dialect
    return not dialect.standalone or dialect.version >= (2, 3)


def drawn(shape: Any) -> Tensor:
    """Numbers that only start a weight off, and so need no values."""
    return Tensor(current().scratch.add(ops.Input(TensorType(sizes_of(shape)))))


class Initializer:
    """Any of Keras's."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, shape: Any, dtype: Any = None, **kwargs: Any) -> Tensor:
        is_keras_1 = current().dialect.version < (2,)
        return Variable(shape=shape, name=kwargs.get("name")) if is_keras_1 else drawn(shape)


class Variable(Tensor):
    """`keras.Variable` and `tf.Variable`. A layer owns those that it keeps in attributes."""

    def __init__(
        self,
        initializer: Any = None,
        shape: Any = None,
        dtype: Any = None,
        trainable: bool | None = True,
        name: str | None = None,
        initial_value: Any = None,
        **ignored: Any,
    ) -> None:
        super().__init__(None)
        first = initializer if initial_value is None else initial_value
        if isinstance(shape, bool):  # TensorFlow's second parameter is `trainable`
            shape, trainable = None, shape
        if shape is None:
            if not isinstance(first, Unknown) and callable(first):
                first = first()
            shape = first.shape if isinstance(first, Tensor | Unknown) else np.shape(first)
        self._sizes = sizes_of(shape)
        if dtype is None and isinstance(first, Tensor | np.ndarray | int | list):
            is_tf = current().dialect.version < (3,) or isinstance(self, UnsavedVariable)
            dtype = compute(lambda c, x: str(c.tensor(x).type.dtype), first) if is_tf else None
        self._dtype = DType(compute(lambda c, name: dtype_of(name), dtype))
        self._trainable = trainable is None or bool(trainable)
        self.name = name if isinstance(name, str) else "variable"
        self._first = first
        self.owner: Any = None
        self.key = ""
        """Its name among the owner's weights."""

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        if value != self._trainable:
            refuse("it freezes or thaws a single weight; give `trainable` where that is made")

    @property
    def shape(self) -> TensorShape:
        return TensorShape(self._sizes)

    @property
    def dtype(self) -> ElementType:
        return ElementType(self._dtype)

    def read_value(self) -> Variable:
        return self

    @property
    def value(self) -> Variable:
        return self

    def __call__(self) -> Variable:
        """In TensorFlow, `value` is a method."""
        return self

    def assign(self, *args: Any, **kwargs: Any) -> Variable:
        """Before the first call this changes nothing, since the file's values come later."""
        if current().calling:
            refuse(f"it changes the weight {self.name!r} at inference, and a compiled model cannot")
        return self

    assign_add = assign_sub = assign

    def declare(self, spec: model.LayerSpec) -> model.Variable:
        if self.key not in spec.variables:
            spec.variables[self.key] = new_variable(spec, self.key, self._sizes, self._trainable)
        return spec.variables[self.key]

    def held(self, c: Context) -> Any:
        trace = current().calling
        if not trace:
            return c.b.add(ops.Input(TensorType(self._sizes, self._dtype)))
        if self.owner is None and not tracks_attributes() and self._first is not None:
            return cast(c, unwrap(c, self._first), str(self._dtype))
        if self.owner is None:
            refuse(
                f"no layer holds the variable {self.name!r}, so the file does not have its values"
            )
        return c.b.cast(c.b.constant(self.declare(trace.spec_of(self.owner)).weight), self._dtype)


class UnsavedVariable(Variable):
    """A `tf.Variable` under Keras 3, which neither trains nor saves it."""

    def assign(self, *args: Any, **kwargs: Any) -> Variable:
        self._first = Unknown(f"an assignment to the variable {self.name!r}")
        return super().assign()

    assign_add = assign_sub = assign

    def held(self, c: Context) -> Any:
        return cast(c, unwrap(c, self._first), str(self._dtype))


def backend_variable(value: Any, dtype: Any = None, name: Any = None, **ignored: Any) -> Any:
    """`K.variable`, which old code uses for weights and, inside a call, for constants."""
    if current().calling:
        return compute(lambda c, x, to: c.array(x).astype(dtype_of(to)), value, dtype)
    return Variable(value, dtype=dtype or "float32", name=name)


def backend_filled(path: str, shape: Any, dtype: Any = None, name: Any = None) -> Any:
    """`K.zeros` and `K.ones` make variables, which old code lists as its weights."""
    value = call_function(path, shape, dtype)
    return value if current().calling or tracks_attributes() else Variable(value, name=name)
