"""Recurrent layers, and cells that are called for a single step."""

from __future__ import annotations

from typing import Any, NamedTuple

from kcc.compiler import ops
from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import DType, expect
from kcc.compiler.keras.builders.casts import floats
from kcc.compiler.keras.layers.cells import build_cell, mark_dropout
from kcc.compiler.keras.layers.common import is_channels_first, tensor_list, trailing_axes
from kcc.compiler.keras.layers.stepwise import stepper_of, unroll
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.model import leaves
from kcc.compiler.keras.registry import LayerTable, ranked

table = LayerTable()


class _Run(NamedTuple):
    """How a stack of cells is run. All but the last give sequences."""

    sequences: bool = False
    reverse: bool = False
    mask: Value | None = None
    zero_masked: bool = False
    stateful: bool = False


@table.lowers("SimpleRNN", "GRU", "LSTM", "RNN", *ranked("ConvLSTM{}D"))
def recurrent(layer: Layer, b: Builder, inputs: Any, initial_state: Any = None) -> list[Value]:
    layer.ignore("unroll", "use_cudnn")
    x, states = sequence_and_states(layer, inputs, initial_state)
    expect(x.rank >= 3, f"it needs a sequence, not shape {x.shape}")
    time_major = layer.get("time_major", bool, False)
    first = layer.class_name.startswith("Conv") and is_channels_first(layer)
    x = b.move_axis(b.move_axis(floats(b, x), int(time_major), 0), 2 if first else -1, -1)
    states = [b.move_axis(floats(b, state), 1 if first else -1, -1) for state in states]
    run = _Run(
        layer.get("return_sequences", bool, False),
        layer.get("go_backwards", bool, False),
        _step_mask(b, _mask_in_use(layer, bool(states)), time_major),
        layer.get("zero_output_for_mask", bool, False),
        layer.get("stateful", bool, False),
    )
    holder = layer.sublayer("cell") if layer.class_name == "RNN" else layer
    y, last = _run_stack(layer, b, holder, x, states, run)
    if layer.get("masked_gives_state", bool, False) and run.mask and states:
        y = _start_from_state(b, y, states[0], run.mask, run.reverse) if run.sequences else last[0]
    if first:
        y = b.move_axis(y, -1, 1 + run.sequences)
    if run.sequences:
        y = b.move_axis(b.reverse(y, 1) if run.reverse else y, 0, int(time_major))
    if layer.get("keep_mask", bool, False) and run.sequences:
        layer.output_masks = layer.masks[:1]
    if not layer.get("return_state", bool, False):
        return [y]
    return [y, *(b.move_axis(state, -1, 1 if first else -1) for state in last)]


@table.lowers("SimpleRNNCell", "GRUCell", "LSTMCell", "StackedRNNCells")
def single_step(layer: Layer, b: Builder, x: Value, given: Any = None) -> list[Value]:
    states = [floats(b, state) for state in tensor_list([*leaves(layer.argument("states", given))])]
    y, last = _run_stack(layer, b, layer, b.expand_dims(floats(b, x), 1), states, _Run())
    return [y, *last]


def sequence_and_states(layer: Layer, inputs: Any, positional: Any) -> tuple[Value, list[Value]]:
    """Initial states come after the sequence in a list, as the second argument, or by keyword."""
    x, *states = tensor_list(list(leaves(inputs)))
    given = layer.argument("initial_state", positional)
    states = states if given is None else list(leaves(given))
    # Keras 2 saves a constant keyword as lists of plain numbers.
    if any(isinstance(s, float) or (isinstance(s, Value) and s.is_constant) for s in states):
        layer.refuse("its initial_state is a constant, which ties the model to one batch size")
    return x, tensor_list(states) if states else []


def _mask_in_use(layer: Layer, has_states: bool) -> Value | None:
    is_explicit = any(leaves(layer.argument("mask")))
    hidden = layer.get("states_hide_mask", bool, False) and has_states and not is_explicit
    return None if hidden else layer.masks[0]


def _step_mask(b: Builder, mask: Value | None, time_major: bool) -> Value | None:
    if mask is None:
        return None
    if mask.rank > 2 and set(mask.shape[2:]) == {1}:
        mask = b.reshape(mask, mask.shape[:2])
    if mask.rank != 2:
        raise UnsupportedError(f"its mask has shape {mask.shape}, not one flag for each step")
    return b.transpose(mask, (1, 0)) if time_major else mask


def _run_stack(
    layer: Layer, b: Builder, holder: Layer, x: Value, states: list[Value], run: _Run
) -> tuple[Value, list[Value]]:
    """The output, with each step at its input's position, and all last states in Keras's order."""
    stacked = holder.class_name == "StackedRNNCells"
    cells = holder.sublayers("cells") if stacked else [holder]
    backwards = stacked and holder.get("reverse_state_order", bool, False)
    expect(bool(cells), "it has no cells")
    pending, last = list(states), list[Value]()
    for cell_layer in cells:
        stepper = stepper_of(cell_layer, b, x)
        cell, weights, shapes = (
            (ops.Cell(), [], stepper.state_shapes) if stepper else build_cell(cell_layer, b, x)
        )
        if states:
            expect(len(pending) >= len(shapes), "it is given too few states")
            taken = slice(-len(shapes), None) if backwards else slice(len(shapes))
            first, pending[taken] = pending[taken], []
        else:
            first = layer.carried_states(b, shapes) if run.stateful else []
        on_top = cell_layer is cells[-1]
        masked = run.mask is not None
        zero = masked and on_top and run.zero_masked
        op = ops.Recurrent(
            cell, run.sequences or not on_top, run.reverse, bool(first), masked, zero
        )
        masks = [run.mask] if run.mask else []
        is_own = cell_layer.spec.traced or getattr(cell_layer.spec.lowering, "state_size", None)
        x = x if is_own else mark_dropout(cell_layer, b, x)
        if stepper:
            x, *new = unroll(op, b, stepper, x, first, run.mask)
        else:
            x, *new = b.add_node(op, x, *weights, *first, *masks).results
        layer.carry_states(new)
        last = new + last if backwards else last + new
    expect(not pending, "it is given too many states")
    if states and run.stateful:
        b.graph.warn(f"layer {layer.name!r} is stateful, but here it starts from its initial_state")
    return x, last


def _start_from_state(b: Builder, y: Value, state: Value, mask: Value, reverse: bool) -> Value:
    """Outputs the initial state, in place of zeros, until the first unmasked step."""
    steps = b.reverse(floats(b, mask), 1) if reverse else floats(b, mask)
    seen = b.add(ops.CumSum(1), steps)
    started = b.cast(b.reverse(seen, 1) if reverse else seen, DType.BOOL)
    return b.where(trailing_axes(b, started, y.rank), y, b.expand_dims(state, 1))
