"""Builds connected modules, avoiding the places where BigDL guesses a shape wrongly."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from kcc.backends.bigdl.modules import GraphModule, Module, Regularizer, frozen
from kcc.backends.bigdl.topology import arrange, reachable
from kcc.backends.common.emitter import Emitter
from kcc.backends.common.listing import LayerInfo, tensor_info
from kcc.backends.common.shapes import INFER, reshape_sizes
from kcc.backends.target import Target
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.graph import Graph, Port, Value
from kcc.compiler.ir.types import Dim, Shape, Sym, known
from kcc.compiler.ir.weights import Weight

NEEDS_SIZES = "BigDL needs its sizes to be known; give them with --input-shape"


class BigDLEmitter(Emitter[Module, Module]):
    """The modules for one graph. Axes count from 0 here, and from 1 in the file."""

    def __init__(self, graph: Graph, target: Target) -> None:
        super().__init__(graph, target)
        self.sources: list[Module] = []
        """The Input modules. Every other module must depend on one, even a constant."""
        self._runs: int | None = 1
        """How many times the graph runs in one forward pass, if that is known."""
        self._trained: set[Weight] = set()
        """Trainable weights that a module holds. A second copy would train apart from the first."""

    def for_body(self, body: Graph, steps: Dim) -> BigDLEmitter:
        """An emitter for the body of a loop, with one source so far."""
        inner = BigDLEmitter(body, self.target)
        inner.node, inner.sources, inner._trained = self.node, [Module("Input")], self._trained
        inner._runs = steps if isinstance(steps, int) else None
        return inner

    def input(self, port: Port) -> Module:
        self.sources.append(source := Module("Input"))
        # A Sample has no tensor of rank 0, so a batch of scalars comes as a column.
        return self.infer_reshape(source, -1) if port.value.rank == 1 else source

    def constant(self, value: Value) -> Module:
        return self.load(value.weight)

    def after_node(self, results: Sequence[Module], added: Sequence[Module]) -> None:
        """The node's primary module takes its name, and the others are `name/Kind`."""
        for module in added:
            for part in module.walk():
                part.name, part.layer = f"{self.base_name}/{part.kind.split('.')[-1]}", self.origin
        if added:
            next(filter(_is_primary, reversed(added)), added[-1]).name = self.base_name

    def can_be_output(self, tensor: Module, port: Port) -> bool:
        """A module that holds weights keeps its layer's name."""
        return bool(tensor.operands) and (not tensor.parameters or tensor.name == port.name)

    def placeholder(self, value: Value) -> Module:
        return Module("Input")

    def alias(self, tensor: Module, port: Port) -> Module:
        return self.add("Identity", tensor)

    def describe(self, layer: Module) -> LayerInfo:
        return LayerInfo(
            name=layer.name,
            type=layer.kind,
            inputs=[operand.name for operand in layer.operands],
            modules=[part.name for part in layer.parts()],
            tensors=[tensor_info(w.name, w.shape, w.read) for w in layer.parameters],
        )

    def finish(self) -> GraphModule:
        """The root module, with every name final. Call it once, after `run`."""
        live = reachable(self.outputs)
        if self.training:
            self._refuse_without_backward_pass(live)
        used = set(live)
        if unused := [source for source in self.sources if source not in used]:
            # BigDL refuses an input that leads to no output.
            self.outputs[0] = self.add("SelectTable", self.outputs[0], *unused, index=1)
        ports = (*self.graph.inputs, *self.graph.outputs)
        for port, module in zip(ports, (*self.sources, *self.outputs), strict=True):
            module.name = self.names.fresh(port.name)
        root = arrange(self.sources, self.outputs)
        root.name = self.graph.info.name
        named = {*root.inputs, *root.outputs}
        # Primary modules go first, so that a clash renames a helper and not a layer.
        for module in sorted(root.walk(), key=lambda each: each.name.count("/") or not each.name):
            if module not in named:
                module.name = self.names.fresh(module.name or module.kind)
        return root

    def _refuse_without_backward_pass(self, live: Sequence[Module]) -> None:
        """This finds the casts that round. They are legal, since a lookup needs none of its own."""
        self.refusals += [
            self.graph.info.refusal(
                part.layer, f"BigDL's {part.kind[4:].lower()} has no backward pass"
            )
            for module in live
            for part in module.walk()
            if part.kind.startswith("ops.")
        ]
        self.raise_refusals()

    # For the functions of the op table.

    def add(self, kind: str, *operands: Module, **attributes: Any) -> Module:
        return self.attach(self.module(kind, **attributes), *operands)

    def module(self, kind: str, *parameters: Weight, **attributes: Any) -> Module:
        """A module that is not connected yet."""
        return self.append(Module(kind, attributes, parameters))

    def attach(self, module: Module, *operands: Module) -> Module:
        module.operands = operands
        return module

    def holding(self, module: Module, *weights: Weight) -> Module:
        """`module`, whose parameters come from `weights`, made to train only if they do."""
        if not self.training:
            return module
        if not weights[0].trainable:
            return frozen(module)
        if not self._trained.isdisjoint(weights):
            raise UnsupportedError("BigDL cannot tie its weights to another layer's in training")
        self._trained.update(weights)
        for key, weight in zip(("wRegularizer", "bRegularizer"), weights, strict=False):
            if regularizer := self._regularizer(weight):
                module.attributes[key] = regularizer
        return module

    def load(self, weight: Weight) -> Module:
        """A constant as the only row of a lookup table, which can train and be shared.

        BigDL's own Const is left empty in the caller's model once that has been sent to Spark.
        """
        one = self.once("one", self._one)
        table = self.module("LookupTable", weight, nIndex=1, nOutput=weight.size)
        row = self.attach(self.holding(table, weight), one)
        return self.reshape(row, (1, weight.size), weight.shape or (1,))

    def _one(self) -> Module:
        return self.filled(self.narrow(self.infer_reshape(self.sources[0], -1), 0, 0, 1), 1.0)

    def infer_reshape(self, x: Module, *sizes: int) -> Module:
        """A size of 0 copies the one at the same axis. Exactly one must be -1."""
        return self.add("InferReshape", x, size=list(sizes), batchMode=False)

    def reshape(self, x: Module, before: Shape, after: Shape) -> Module:
        if tuple(before) == tuple(after):
            return x
        if (sizes := reshape_sizes(before, after)) is None:
            raise UnsupportedError(NEEDS_SIZES)
        if INFER not in sizes:
            sizes[0] = INFER
        return self.infer_reshape(x, *sizes)

    def transpose(self, x: Module, perm: Sequence[int]) -> Module:
        order = list(range(len(perm)))
        swaps: dict[str, list[int]] = {}
        for axis, wanted in enumerate(perm):
            if (other := order.index(wanted)) != axis:
                order[axis], order[other] = order[other], order[axis]
                swaps[f"permutation_{len(swaps)}"] = [axis + 1, other + 1]
        return self.add("Transpose", x, size=len(swaps), **swaps) if swaps else x

    def narrow(self, x: Module, axis: int, start: int, length: int) -> Module:
        """A negative length counts from the end: -1 keeps all the rest."""
        return self.add("Narrow", x, dimension=axis + 1, offset=start + 1, length=length)

    def join(self, parts: Sequence[Module], axis: int) -> Module:
        if len(parts) == 1:
            return parts[0]
        return self.add("JoinTable", *parts, dimension=axis + 1, nInputDims=-1)

    def pad(self, x: Module, pads: Sequence[tuple[int, int]], value: float = 0.0) -> Module:
        for axis, (before, after) in enumerate(pads):
            for amount in filter(None, (-before, after)):
                x = self.add(
                    "Padding", x, dim=axis + 1, pad=amount, nInputDim=len(pads), value=float(value)
                )
        return x

    def on_rows(self, module: Module, x: Module, rank: int) -> Module:
        """Applies a module for matrices along the last axis of `x`."""
        for _ in range(rank - 2):
            module = Module("TimeDistributed", {"layer": module})
        if rank > 1:
            return self.attach(module, x)
        row = self.infer_reshape(x, 1, -1)
        return self.infer_reshape(self.attach(module, row), -1)

    def on_axis(self, module: Module, x: Value, axis: int) -> Module:
        """Applies a module for matrices along any axis."""
        swap = list(range(x.rank))
        swap[axis], swap[-1] = swap[-1], swap[axis]
        return self.transpose(self.on_rows(module, self.transpose(self[x], swap), x.rank), swap)

    def filled(self, like: Module, number: float) -> Module:
        """`number` in the shape of `like`, even where that holds NaN; no gradient comes back."""
        return self.add("Threshold", like, th=math.inf, v=number)

    def broadcast(self, x: Value, shape: Shape, like: Sequence[Value]) -> Module:
        """`x` at full size. BigDL's own broadcasting is wrong for some shapes, and in training."""
        if x.shape == shape:
            return self[x]
        full_size = next((other for other in like if other.shape == shape), None)
        if full_size and (number := self.scalar(x)) is not None:
            return self.filled(self[full_size], number)
        missing = [dim if have == 1 else 1 for have, dim in zip(x.shape, shape, strict=True)]
        if known(missing) is not None:
            return self.expand(self[x], missing)
        # A sum broadcasts its second operand soundly, if the first has the full shape.
        return self.add("CAddTable", self._zeros(shape, like), self[x])

    def expand(self, x: Module, shape: Sequence[Dim]) -> Module:
        """Repeats axes of size 1 up to the known sizes in `shape`."""
        sizes = [dim if isinstance(dim, int) and dim > 1 else -1 for dim in shape]
        if max(sizes) == -1:
            return x
        return self.add("Contiguous", self.add("ExpandSize", x, targetSizes=sizes))

    def _zeros(self, shape: Shape, like: Sequence[Value]) -> Module:
        """Zeros of a shape whose dynamic sizes, in order, are sizes of one value in `like`."""
        wanted = [dim for dim in shape if isinstance(dim, Sym)]
        for other in like:
            if other.shape == shape:
                return self.filled(self[other], 0.0)
            if [dim for dim in other.shape if dim in wanted] != wanted:
                continue
            x = self[other]
            for axis, dim in enumerate(other.shape):
                x = x if dim == 1 or dim in wanted else self.narrow(x, axis, 0, 1)
            thin = [tuple(d if d in wanted else 1 for d in dims) for dims in (other.shape, shape)]
            return self.expand(self.reshape(self.filled(x, 0.0), *thin), shape)
        raise UnsupportedError(NEEDS_SIZES)

    def _regularizer(self, weight: Weight) -> Regularizer | None:
        parameter = weight.parameter
        if parameter is None or not (parameter.l1 or parameter.l2):
            return None
        if self._runs is None:
            raise UnsupportedError(NEEDS_SIZES)
        # Keras's penalty is l2 * w * w. BigDL applies a regularizer each time the module runs.
        return Regularizer(parameter.l1 / self._runs, 2 * parameter.l2 / self._runs)


def _is_primary(module: Module) -> bool:
    """Whether it is the module that a user would look for under the layer's name."""
    is_constant = module.attributes.get("nIndex") == 1
    return module.kind == "Recurrent" or (bool(module.parameters) and not is_constant)
