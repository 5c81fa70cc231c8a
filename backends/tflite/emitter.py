"""Builds the tensors and the operators of one subgraph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from kcc.backends.common.emitter import Emitter
from kcc.backends.common.listing import LayerInfo, tensor_info
from kcc.backends.common.names import Names, utf8_name
from kcc.backends.common.shapes import INFER, declared_sizes, with_batch
from kcc.backends.tflite.schema import TYPES, Operator, Subgraph, Tensor
from kcc.compiler.ir.graph import Port, Value
from kcc.compiler.ir.types import Dim, Shape, Sym
from kcc.compiler.ir.weights import Weight

Source: TypeAlias = Tensor | Value | Weight


class TfliteEmitter(Emitter[Tensor, Operator]):
    """Every tensor has its true shape, since Micro infers none."""

    def input(self, port: Port) -> Tensor:
        return self.tensor(port.value.shape, port.value.type.dtype)

    def constant(self, value: Value) -> Tensor:
        return self[value.weight]

    def can_be_output(self, tensor: Tensor, port: Port) -> bool:
        return tensor.producer is not None

    def alias(self, tensor: Tensor, port: Port) -> Tensor:
        return self.copy(tensor)

    def producer(self, tensor: Tensor) -> Operator | None:
        return tensor.producer

    def reads(self, layer: Operator) -> list[Tensor]:
        return [tensor for tensor in layer.inputs if tensor]

    def describe(self, layer: Operator) -> LayerInfo:
        read, options = self.reads(layer), layer.options
        info = LayerInfo(
            name=layer.outputs[0].name,
            type=layer.kind,
            inputs=[x.name for x in read if x.weight is None],
            outputs=[x.name for x in layer.outputs],
            tensors=[tensor_info(x.name, x.weight.shape, x.weight.read) for x in read if x.weight],
            attributes={k: v for k, v in options.items() if not isinstance(v, Subgraph)},
        )
        if isinstance(body := options.get("body"), Subgraph):
            info["modules"] = [operator.kind for operator in body.operators]
        return info

    def subgraph(self) -> Subgraph:
        return Subgraph(self.inputs, self.outputs, self.live_layers())

    def name_ports(self) -> None:
        """The signature takes its names from the tensors. An input and an output may share one."""
        for ports, tensors in (self.graph.inputs, self.inputs), (self.graph.outputs, self.outputs):
            names = Names(utf8_name)
            for port, tensor in zip(ports, tensors, strict=True):
                tensor.name = names.fresh(port.name)

    def __getitem__(self, source: Source) -> Tensor:
        if isinstance(source, Weight):
            return self.once(source, lambda: self._stored(source))
        return source if isinstance(source, Tensor) else super().__getitem__(source)

    def _stored(self, weight: Weight) -> Tensor:
        """A runtime widens a float16 constant once, when it loads the model."""
        name = self.names.fresh(weight.name or "const")
        tensor = Tensor(name, weight.shape, weight.dtype.name, weight=weight)
        if weight.dtype == np.float16:
            return self.add("DEQUANTIZE", tensor, shape=weight.shape, dtype="float32")
        return tensor

    def fixed(self, shape: Sequence[Dim]) -> Shape:
        return with_batch(tuple(shape), self.settings.batch_size)

    def tensor(self, shape: Sequence[Dim], dtype: str) -> Tensor:
        return Tensor(self.names.fresh(self.base_name), self.fixed(shape), str(dtype))

    def add(
        self,
        kind: str,
        *inputs: Source | None,
        shape: Sequence[Dim] | None = None,
        dtype: str = "",
        **options: Any,
    ) -> Tensor:
        """Adds an operator. Its one result has the shape and the type of the node's, by default."""
        shape = self.result.shape if shape is None else shape
        result = self.tensor(shape, dtype or self.result.type.dtype)
        return self.add_many(kind, inputs, [result], **options)[0]

    def add_like(self, kind: str, x: Tensor, *others: Source, shape: Shape | None = None) -> Tensor:
        """Adds an operator whose result is like `x`, unless it has another `shape`."""
        result = self.add(kind, x, *others, shape=x.shape if shape is None else shape)
        result.dtype, result.quantization = x.dtype, x.quantization
        return result

    def add_many(
        self, kind: str, inputs: Sequence[Source | None], outputs: list[Tensor], **options: Any
    ) -> list[Tensor]:
        operator = Operator(
            kind, [None if x is None else self[x] for x in inputs], outputs, options
        )
        for tensor in outputs:
            tensor.producer = operator
        return self.append(operator).outputs

    def literal(self, data: Any, dtype: str = "int32") -> Tensor:
        array = np.asarray(data, dtype)
        key = (array.dtype, array.shape, array.tobytes())
        return self.once(key, lambda: self[Weight.of(array, array.dtype)])

    def copy(self, x: Tensor) -> Tensor:
        return self.add_like("RESHAPE", x, self._reshape_sizes(x.shape, [x]))

    def reshape(self, source: Source, shape: Sequence[Dim], *like: Source) -> Tensor:
        """If several sizes are open, all but one must be found in the source or in `like`."""
        x, shape = self[source], self.fixed(shape)
        if x.shape == shape:
            return x
        if declared_sizes(shape).count(INFER) > 1:
            if (axis := _added_axis(x.shape, shape)) is not None:
                return self.add_like("EXPAND_DIMS", x, self.literal(axis), shape=shape)
            if (axis := _added_axis(shape, x.shape)) is not None:
                return self.add("SQUEEZE", x, shape=shape, dtype=x.dtype, axes=(axis,))
        return self.add_like("RESHAPE", x, self._reshape_sizes(shape, [x, *like]), shape=shape)

    def _reshape_sizes(self, shape: Shape, like: Sequence[Source]) -> Tensor:
        sizes = declared_sizes(shape)
        return self.literal(sizes) if sizes.count(INFER) <= 1 else self.sizes(shape, like)

    def slice(self, x: Tensor, shape: Sequence[Dim], cuts: dict[int, slice]) -> Tensor:
        """`x` cut along some axes. Masks stand for the ends, which may be open."""
        spans = [cuts.get(axis, slice(None)) for axis in range(len(x.shape))]
        starts, stops = [span.start for span in spans], [span.stop for span in spans]
        bounds = (self.literal([end or 0 for end in ends]) for ends in (starts, stops))
        steps = self.literal([span.step or 1 for span in spans])
        begin, end = (sum((e is None) << i for i, e in enumerate(ends)) for ends in (starts, stops))
        masks: dict[str, Any] = {"begin_mask": begin, "end_mask": end}
        return self.add("STRIDED_SLICE", x, *bounds, steps, shape=shape, dtype=x.dtype, **masks)

    def sizes(self, shape: Sequence[Dim], like: Sequence[Source]) -> Tensor:
        """The sizes as a vector. An open one is worked out from a tensor in `like`, or is -1."""
        shape = self.fixed(shape)
        if all(isinstance(size, int) for size in shape):
            return self.literal(shape)
        parts = [self.literal([n]) if isinstance(n, int) else self._measure(n, like) for n in shape]
        if len(parts) == 1:
            return parts[0]
        return self.add("CONCATENATION", *parts, shape=[len(parts)], dtype="int32", axis=0)

    def _measure(self, wanted: Sym, like: Sequence[Source]) -> Tensor:
        for x in map(self.__getitem__, like):
            for axis, size in enumerate(x.shape):
                if isinstance(size, int) or size.names != wanted.names or wanted.scale % size.scale:
                    continue
                found = self.slice(self._shape_of(x), [1], {0: slice(axis, axis + 1)})
                if (times := wanted.scale // size.scale) != 1:
                    found = self.add_like("MUL", found, self.literal([times]))
                rest = wanted.offset - times * size.offset
                return self.add_like("ADD", found, self.literal([rest])) if rest else found
        return self.literal([INFER])

    def _shape_of(self, x: Tensor) -> Tensor:
        def make() -> Tensor:
            rank = len(x.shape)
            return self.add("SHAPE", x, shape=[rank], dtype="int32", index_type=TYPES["int32"])

        return self.once(("shape", x), make)


def _added_axis(short: Shape, long: Shape) -> int | None:
    """Where `long` has an axis of size 1, if it is otherwise `short`."""
    return next((i for i in range(len(long)) if long == (*short[:i], 1, *short[i:])), None)
