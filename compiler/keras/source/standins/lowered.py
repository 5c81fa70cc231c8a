"""Calls, from traced code, a layer or a functional model that kcc has a lowering for."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from kcc.compiler import ops
from kcc.compiler.errors import KccError, TypeRuleError
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.ir.types import BATCH, DType, Sym, TensorType
from kcc.compiler.keras.functions.values import is_tensor
from kcc.compiler.keras.model import ConfigError, LayerSpec, leaves, map_leaves
from kcc.compiler.keras.source.script.unknown import require_known
from kcc.compiler.keras.source.standins import masking
from kcc.compiler.keras.source.standins.calling import mode_of, shapes_of
from kcc.compiler.keras.source.standins.session import Trace, current, fail, refuse
from kcc.compiler.keras.source.standins.tensor import Tensor, plain, tensors_in, unwrap
from kcc.compiler.keras.stored import Dialect

# The parameters of `call` after the first, where a lowering takes them only by keyword.
_BY_POSITION = {
    r".*Dropout.*|Gaussian.*|Random.*|BatchNormalization": ("training",),
    r"Sequential|Functional|Model|TimeDistributed": ("training", "mask"),
    r"(Additive)?Attention": ("mask", "training"),
    r"Global.*Pooling1D|Softmax": ("mask",),
    r".*Cell|StackedRNNCells": ("states", "training"),
}


def call_lowered(
    spec: LayerSpec, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[Tensor]:
    session, kwargs = current(), dict(kwargs)
    for pattern, names in _BY_POSITION.items():
        if re.fullmatch(pattern, spec.class_name) and 1 < len(args) <= 1 + len(names):
            kwargs |= zip(names, args[1:], strict=False)
            args = args[:1]
    if (
        spec.class_name == "MultiHeadAttention"
        and len(args) == 4
        and session.dialect.version < (3,)
    ):
        kwargs["attention_mask"] = args[-1]
        args = args[:3]
    training = mode_of(kwargs.pop("training", None), trace)
    if training and spec.model and session.dialect.version >= (3,):
        refuse(f"it calls {spec} with training=True; --inference compiles it for inference")
    c, masks = session.context(), []
    is_apart = masking.given_apart(kwargs, session.dialect)
    if is_apart and spec.model:
        _attach_masks(args[0], kwargs.pop("mask"), session.dialect)
        is_apart = False

    def operand(x: Any) -> Any:
        held = unwrap(c, x)
        if not is_tensor(held):
            return held
        mask = x._keras_mask if isinstance(x, Tensor) and not is_apart else None
        masks.append(None if mask is None else c.b.cast(c.tensor(unwrap(c, mask)), DType.BOOL))
        return c.tensor(held)

    layer = trace.layer.view(spec, training)
    try:
        arguments, keywords = map_leaves(operand, plain((args, kwargs)))
        values = layer.call(c.b, *arguments, masks=masks, **keywords)
    except (KccError, TypeRuleError, ConfigError) as error:
        fail(error)
    if layer.erases_masks:
        for x in tensors_in((args, kwargs)):
            x._keras_mask = None
    pairs = zip(values, layer.output_masks or (), strict=True)
    return [Tensor(value, None if mask is None else Tensor(mask)) for value, mask in pairs]


def _attach_masks(inputs: Any, given: Any, dialect: Dialect) -> None:
    """A model puts the masks that it is given on the tensors, where its caller finds them too."""
    masks = list(leaves(plain(given)))
    for position, x in enumerate(tensors_in(inputs)):
        mask = masks[position] if position < len(masks) else x._keras_mask
        if given is None:
            x._keras_mask = None
        elif mask is not None or dialect.version < (3,):
            x._keras_mask = mask


def build_lowered(spec: LayerSpec, caller: Any, input_shape: Any) -> list[Value]:
    """Finds the weights of a layer that is built and not called, by a call in a scratch graph."""
    b = Builder(Graph())
    inputs = _example(b, require_known(input_shape, f"the shape that {spec} is built for"))
    spread = inputs if "HeadAttention" in spec.class_name else [inputs]
    results: list[Value] = caller.view(spec, False).call(b, *spread)
    return results


def output_shape(layer: Any, trace: Trace, input_shape: Any) -> Any:
    """The shapes that a layer gives, found by a call in a scratch graph, which builds it too."""
    session, b = current(), Builder(Graph())
    inputs = _example(
        b, require_known(input_shape, f"the shape that {layer.name!r} is asked about")
    )
    session.trace = Trace(trace.layer, b, trace.spec, False, refusals=trace.refusals)
    try:
        return shapes_of(layer(map_leaves(Tensor, inputs)))
    finally:
        session.trace = trace


def _example(b: Builder, shape: Any) -> Any:
    if any(isinstance(item, list | tuple) for item in shape):
        return [_example(b, item) for item in shape]
    sizes = [size or Sym((f"D{axis}",)) for axis, size in enumerate(shape[1:], 1)]
    return b.add(ops.Input(TensorType((BATCH, *sizes))))


def shape_given(structure: Any) -> Any:
    """The shapes of tensors or arrays of any kind, if all are known."""
    found = [x for x in leaves(plain(structure)) if not isinstance(x, Value)]
    shapes = [getattr(x, "shape", None) for x in found]
    if not shapes or not all(isinstance(shape, tuple) for shape in shapes):
        return None
    fixed = [[int(n) if isinstance(n, int | np.integer) else None for n in s or ()] for s in shapes]
    return fixed if isinstance(structure, list | tuple) else fixed[0] if len(fixed) == 1 else None
