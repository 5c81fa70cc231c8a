"""Loops over the steps of a sequence, which is how Keras writes its recurrent layers.

Such a loop counts from 0 to the number of steps, reads each step from a list of tensors, and
writes each output to another. Any other loop is written out, if its course is known in advance.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from kcc.compiler import limits, ops
from kcc.compiler.errors import DynamicSizeError, TypeRuleError, printable
from kcc.compiler.ir.builder import Builder, Operand
from kcc.compiler.ir.graph import Graph, Node, Value, operands_first
from kcc.compiler.ir.types import BATCH, Dim, DType, Sym, TensorType, expect, has_batch
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.values import Sizes, integer, is_number, refuse, sizes
from kcc.compiler.keras.traced import messages
from kcc.compiler.keras.traced.cells import Found, find_cell
from kcc.compiler.keras.traced.messages import Endpoint, Function, array_of
from kcc.compiler.keras.traced.patterns import filling
from kcc.compiler.keras.traced.reasons import faults, is_unknown

LOOPS = ("While", "StatelessWhile")
_SHRINK = {"shrink_axis_mask": 1}
_NEVER_SET = "it reads an item of a list that was never set"
_OTHER_LOOP = (
    "it is a loop, as from `tf.while_loop`, and only a run can tell how often it repeats; "
    "a loop with a fixed number of steps would do"
)


class Host(Protocol):
    """What a loop needs of the translator."""

    graph: Graph
    bearers: dict[Sym, Value]
    last_steps: dict[Value, Node]

    def call(self, function: Function, arguments: Sequence[Any], scope: str) -> list[Any]: ...
    def builder(self, layer: str) -> Builder: ...


@dataclass(frozen=True, eq=False)
class TensorList:
    size: Dim
    whole: Value | None = None
    """The items along its first axis, if it was made from a tensor."""
    written: tuple[Any, Value, TensorList] | None = None
    """The latest item that was set, after its index, and then the list before that."""


def _list(x: Any) -> TensorList:
    expect(isinstance(x, TensorList), "it needs a list of tensors")
    found: TensorList = x
    return found


def _from_tensor(host: Host, c: Context, x: Any, shape: Any) -> TensorList:
    whole = c.tensor(x)
    return TensorList(whole.shape[0], whole)


def _get_item(host: Host, c: Context, items: Any, index: Any, shape: Any) -> Value:
    source = _list(items)
    if source.whole is None or source.written:
        return _items(source).get(integer(index)) or refuse(_NEVER_SET)
    if isinstance(index, Value):
        return c.b.add(ops.Gather(0), source.whole, index)
    return c.b.index(source.whole, 0, integer(index))


def _set_item(host: Host, c: Context, items: Any, index: Any, item: Any) -> TensorList:
    size = _list(items).size
    if is_number(index) and isinstance(size, int):  # a TensorArray of dynamic size grows
        size = max(size, integer(index) + 1)
    return TensorList(size, written=(index, c.tensor(item), items))


def _items(source: TensorList) -> dict[int, Value]:
    found: dict[int, Value] = {}
    while source.written:
        index, item, source = source.written
        found.setdefault(integer(index), item)
    return found


def _stack(host: Host, c: Context, items: Any, shape: Any = None) -> Value:
    source = _list(items)
    if source.whole is not None and not source.written:
        return source.whole
    found = _items(source)
    if len(found) != source.size or sorted(found) != list(range(len(found))) or not found:
        refuse(_NEVER_SET)
    return c.b.stack([found[index] for index in range(len(found))], 0)


LIST_OPS: Mapping[str, Callable[..., Any]] = {
    "TensorListFromTensor": _from_tensor,
    "TensorListReserve": lambda host, c, shape, size: TensorList(sizes(size).dims[0]),
    "TensorListGetItem": _get_item,
    "TensorListSetItem": _set_item,
    "TensorListLength": lambda host, c, items: Sizes((_list(items).size,), (), scalar=True),
    "TensorListStack": _stack,
}


class _Loop(NamedTuple):
    body: Function
    first: list[Any]
    steps: Dim
    counters: list[int]
    changing: list[int]
    """The positions of the other variables that the body does not hand on as they are."""


def lower_loop(
    host: Host, c: Context, condition: Function, body: Function, first: list[Any]
) -> list[Any]:
    """The last values of the loop's variables."""
    expect(len(first) == len(body.parameters) == len(body.results), "its body does not fit it")
    if any("/pfor/" in name for name in body.nodes):
        refuse(
            "it is a loop of `vectorized_map`, as Keras 3 writes for TimeDistributed over a "
            "dynamic number of steps; fix that number before you export, or save as .keras"
        )
    if loop := _over_sequence(condition, body, first):
        return _as_recurrence(host, c, loop) or _unrolled(host, c, loop)
    values = first
    for _ in range(limits.MAX_UNROLLED_STEPS):
        (goes_on,) = host.call(condition, values, c.b.prefix)
        if not is_number(goes_on):
            refuse(_OTHER_LOOP)
        if not goes_on:
            return values
        values = host.call(body, values, c.b.prefix)
    return refuse(f"its steps are past the limit of {limits.MAX_UNROLLED_STEPS:,}")


def _over_sequence(condition: Function, body: Function, first: list[Any]) -> _Loop | None:
    """The loop, if it only counts from 0 to the length of a list that it is given."""
    own = zip(body.parameters, body.results, strict=True)
    changing = [i for i, (name, end) in enumerate(own) if body.origin(end) != Endpoint(name)]
    counters = [i for i in changing if _counts(body, i) and is_number(first[i]) and first[i] == 0]
    positions = dict(zip(condition.parameters, range(len(first)), strict=True))
    bounds = set()
    for test in _conjuncts(condition, condition.results[0]):
        if test is None or test.op != "Less":
            return None
        counter, bound = map(condition.origin, test.inputs)
        position = positions.get(bound.node)
        if positions.get(counter.node) not in counters or position in changing:
            return None
        limit = _constant(condition, bound) if position is None else first[position]
        if not (isinstance(limit, Sizes) or is_number(limit)):
            return None
        bounds |= {*sizes(limit).dims} - {-1}
    sequences = [x for x in first if isinstance(x, TensorList) and x.whole is not None]
    if len(bounds) != 1 or not any(x.size in bounds for x in sequences):
        return None
    return _Loop(body, first, bounds.pop(), counters, [i for i in changing if i not in counters])


def _constant(function: Function, end: Endpoint) -> Any:
    node = function.nodes.get(function.origin(end).node)
    return array_of(node) if node and node.op == "Const" else None


def _counts(body: Function, position: int) -> bool:
    """Whether the body adds 1 to this variable."""
    node = body.nodes.get(body.origin(body.results[position]).node)
    if node is None or node.op not in ("Add", "AddV2"):
        return False
    step = _constant(body, node.inputs[1])
    is_own = body.origin(node.inputs[0]).node == body.parameters[position]
    return is_own and is_number(step) and step.dtype.kind == "i" and bool(step == 1)


def _conjuncts(function: Function, end: Endpoint, depth: int = 2) -> list[messages.Node | None]:
    """The nodes that must all give true."""
    node = function.nodes.get(function.origin(end).node)
    if node and node.op == "LogicalAnd" and depth:
        return [x for part in node.inputs for x in _conjuncts(function, part, depth - 1)]
    return [node]


def _unrolled(host: Host, c: Context, loop: _Loop) -> list[Any]:
    if loop.steps == BATCH:
        refuse(
            "it is a loop over the batch, as from `tf.map_fn`; compute on the whole batch at once"
        )
    if not isinstance(loop.steps, int):
        problem = "a loop that is none of Keras's cells needs a fixed number of steps"
        raise DynamicSizeError(problem, has_batch([loop.steps]))
    if loop.steps > limits.MAX_UNROLLED_STEPS:
        refuse(f"{loop.steps:,} steps are past the limit of {limits.MAX_UNROLLED_STEPS:,}")
    values = loop.first
    for _ in range(loop.steps):
        values = host.call(loop.body, values, c.b.prefix)
    return values


def _as_recurrence(host: Host, c: Context, loop: _Loop) -> list[Any] | None:
    """Lowers one step on stand-ins for the variables, and looks for Keras's cells in it."""
    b, given = c.b, list(loop.first)
    time = b.add(ops.Input(TensorType((), DType.INT32)))
    lists = [i for i in loop.changing if isinstance(given[i], TensorList)]
    states = [i for i in loop.changing if i not in lists and not is_unknown(given[i])]
    first = {i: c.tensor(given[i]) for i in states}
    batch = next(x.whole.shape[1:2] for x in given if isinstance(x, TensorList) and x.whole)
    for i in loop.counters:
        given[i] = time
    for i in states:
        given[i] = b.add(ops.Input(first[i].type.with_shape((*batch, *first[i].shape[1:]))))
    bearers = dict(host.bearers)
    new = host.call(loop.body, given, b.prefix)
    host.bearers = bearers
    for _, fault in faults([new[i] for i in (*lists, *states)])[:1]:
        if isinstance(loop.steps, Sym):
            refuse(f"in its body, {printable(fault.class_name)}: {fault.reason}")
        return None
    if len(lists) != 1 or not all(isinstance(new[i], Value) for i in states):
        return None
    index, output, before = getattr(new[lists[0]], "written", None) or (None, None, None)
    keeps_all = index is time and given[lists[0]].size == loop.steps
    keeps_last = is_number(index) and index == 0 and given[lists[0]].size == 1
    if not output or before is not given[lists[0]] or not (keeps_all or keeps_last):
        return None
    step = _Step(time, {given[i]: (first[i], new[i]) for i in states}, output)
    try:
        found = step.recurrences(b, loop.steps)
    except TypeRuleError:  # it looks like a cell, but its gates differ in width
        return None
    if not found:
        return None
    whole, last, final = found
    results = [final.get(x, x) if isinstance(x, Value) else x for x in given]
    for i in loop.counters:
        results[i] = Sizes((loop.steps,), (), scalar=True)
    if keeps_all:
        host.last_steps[whole] = last
    stacked = whole if keeps_all else b.expand_dims(last.result, 0)
    results[lists[0]] = TensorList(stacked.shape[0], stacked)
    return results


@dataclass
class _Step:
    time: Value
    states: dict[Value, tuple[Value, Value]]
    """For each stand-in, its first value and its next."""
    output: Value

    def recurrences(self, b: Builder, steps: Dim) -> tuple[Value, Node, dict[Value, Value]] | None:
        """All outputs, time first; a node that gives only the last; each stand-in's last value."""
        mask, output, fallback = self._unmasked(self.output)
        # A masked step gives zeros, or the output before it, which the loop then carries too.
        repeated = [x for x, (_, new) in self.states.items() if mask and new is self.output]
        zero = fallback is not None and filling(fallback) == 0
        repeats = fallback in repeated and filling(self.states[fallback][0]) == 0
        if mask and not (zero or repeats):
            return None
        pending, new = [x for x in self.states if x not in repeated], []
        for state in pending:
            own_mask, value, kept = self._unmasked(self.states[state][1])
            if own_mask is not mask or (mask and kept is not state):
                return None
            new.append(value)
        read = [x.result for x in operands_first([output.node]) if self._sequence(x.result)]
        if len(read) != 1 or not (found := _stack_of_cells(read[0], pending, new, output)):
            return None
        sequence = read[0].node.operands[0]
        if sequence.shape[0] != steps or sequence.type.dtype is not DType.FLOAT32:
            return None
        reverse = sequence.op == ops.Slice(0, *_reversal(steps))
        x, flags = _batch_first(b, sequence, reverse), []
        if mask:
            flags = [b.reshape(flag := _batch_first(b, mask, reverse), flag.shape[:2])]
        final: dict[Value, Value] = {}
        for (cell, weights), own in found:
            starts = [self.states[state][0] for state in own]
            if all(map(_is_zero, starts)):
                starts = []
            starts = [
                b.broadcast(y, (x.shape[0], *y.shape[1:]), [x]) if y.shape[0] == 1 else y
                for y in starts
            ]
            on_top = own is found[-1][1]
            op = ops.Recurrent(cell, True, reverse, bool(starts), bool(flags), zero and on_top)
            operands: list[Operand] = [x, *weights, *starts, *flags]
            x, *ends = b.add_node(op, *operands).results
            if on_top:
                last = b.add_node(replace(op, sequences=False), *operands)
                ends = list(last.results[1:])
            final |= zip(own, ends, strict=True)
        final |= dict.fromkeys(repeated, last.result)
        return b.move_axis(b.reverse(x, 1) if reverse else x, 1, 0), last, final

    def _sequence(self, x: Value) -> Value | None:
        """The tensor that `x` is the current step of."""
        is_step = x.op == ops.Gather(0) and x.node.operands[1] is self.time
        return x.node.operands[0] if is_step else None

    def _unmasked(self, y: Value) -> tuple[Value | None, Value, Value | None]:
        """Reads `where(mask[time], new, old)` as the mask, new and old."""
        if isinstance(y.op, ops.Where):
            flag, new, old = y.node.operands
            while (
                isinstance(flag.op, ops.Tile | ops.Reshape)
                and flag.shape[0] == flag.node.operands[0].shape[0]
            ):
                flag = flag.node.operands[0]
            if (mask := self._sequence(flag)) and set(flag.shape[1:]) <= {1}:
                return mask, new, old
        return None, y, None


def _stack_of_cells(
    x: Value, states: list[Value], new: list[Value], output: Value
) -> list[tuple[Found, list[Value]]]:
    """Each cell with its states, if every one reads the one before and the last gives `output`."""
    stack = []
    while states:
        if not (found := find_cell(x, states, new)):
            return []
        count = found.cell.states
        stack.append((found, states[:count]))
        x, states, new = new[0], states[count:], new[count:]
    return stack if x is output else []


def _is_zero(x: Value) -> bool:
    """tf.keras gets the shape of a ConvLSTM's first state by convolving zeros."""
    if isinstance(x.op, ops.Conv) and filling(x.node.operands[2]) == 0:
        x = x.node.operands[0]
    return filling(x.node.operands[0] if isinstance(x.op, ops.Reduce) else x) == 0


def _reversal(steps: Dim) -> tuple[int, None, int]:
    return steps - 1 if isinstance(steps, int) else -1, None, -1


def _batch_first(b: Builder, sequence: Value, reverse: bool) -> Value:
    """A sequence with time first, as `Recurrent` takes it: with each step in its original place."""
    if reverse:
        is_reversed = sequence.op == ops.Slice(0, *_reversal(sequence.shape[0]))
        sequence = sequence.node.operands[0] if is_reversed else b.reverse(sequence, 0)
    return b.move_axis(sequence, 0, 1)


def last_step(host: Host, operands: Sequence[Any], masks: Mapping[str, Any]) -> Value | None:
    """`outputs[-1]` of a recurrence, without all the others."""
    x, begin, *_ = operands
    if not isinstance(x, Value) or x not in host.last_steps or not isinstance(begin, np.ndarray):
        return None
    is_last = begin.tolist() == [-1] and {k: v for k, v in masks.items() if v} == _SHRINK
    return host.last_steps[x].result if is_last else None


def without_twins(host: Host, results: list[Value]) -> list[Value]:
    """Where a model needs both all the steps and the last, one node gives both."""
    needed = set(operands_first(x.node for x in results))
    whole_nodes = [x for x in needed if isinstance(x.op, ops.Recurrent) and x.op.sequences]
    for whole in sorted(whole_nodes, key=lambda node: node.name):
        op = whole.op
        assert isinstance(op, ops.Recurrent)
        only_last = replace(op, sequences=False)
        for twin in host.graph.users(whole.operands[1]):
            if twin in needed and twin.op == only_last and twin.operands == whole.operands:
                last = host.builder(whole.origin).index(whole.result, 1, 0 if op.reverse else -1)
                same = dict(zip(twin.results, (last, *whole.results[1:]), strict=True))
                for old, new in same.items():
                    host.graph.replace(old, new)
                results = [same.get(x, x) for x in results]
    return results
