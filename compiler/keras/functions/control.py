"""Loops and branches that are given a function. Each is settled while compiling, or refused."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kcc.compiler.ir.types import expect
from kcc.compiler.keras.functions import python, table
from kcc.compiler.keras.functions.context import MAX_ITEMS, Context
from kcc.compiler.keras.functions.movement import stack, unstack
from kcc.compiler.keras.functions.table import apply, define
from kcc.compiler.keras.functions.values import Name, describe, integer, refuse, truth


def _call(c: Context, function: Any, *arguments: Any) -> Any:
    if isinstance(function, Name):
        return table.call(c, function.path, arguments, {})
    if not callable(function):
        refuse(f"expected a function, found {describe(function)}")
    return function(*arguments)


def _like(structure: Sequence[Any], parts: Sequence[Any]) -> Any:
    return list(parts) if isinstance(structure, list) else tuple(parts)


def _steps(c: Context, x: Any, axis: int = 0) -> list[Any]:
    """The slices of a tensor along an axis, or of each tensor in a list, side by side."""
    if isinstance(x, list | tuple):
        return [_like(x, step) for step in zip(*(_steps(c, part, axis) for part in x), strict=True)]
    return list(apply(c, unstack, x, None, axis))


def _stacked(c: Context, steps: Sequence[Any], axis: int = 0) -> Any:
    """The inverse of `_steps`."""
    first = steps[0]
    if isinstance(first, list | tuple):
        return _like(first, [_stacked(c, parts, axis) for parts in zip(*steps, strict=True)])
    return None if first is None else apply(c, stack, list(steps), axis)


def _ordered(steps: list[Any], reverse: Any) -> list[Any]:
    return steps[::-1] if truth(reverse) else steps


def _map(c: Context, function: Any, x: Any) -> Any:
    return _stacked(c, [_call(c, function, step) for step in _steps(c, x)])


def _keras_scan(c: Context, function: Any, carry: Any, x: Any, length: Any, reverse: Any) -> Any:
    steps = [None for _ in c.count(integer(length))] if x is None else _steps(c, x)
    expect(length is None or integer(length) == len(steps), "`length` is not that of the tensor")
    outputs = []
    for step in _ordered(steps, reverse):
        carry, output = _call(c, function, carry, step)
        outputs.append(output)
    if outputs[0] is None:
        refuse("Keras's backends differ on a `scan` whose function gives no output")
    return carry, _stacked(c, _ordered(outputs, reverse))


def _running(c: Context, function: Any, x: Any, start: Any, reverse: Any) -> list[Any]:
    """The total after each step. Without a start, the first step is the first total."""
    steps = _ordered(_steps(c, x), reverse)
    totals = [steps.pop(0) if start is None else start]
    for step in steps:
        totals.append(_call(c, function, totals[-1], step))
    return totals if start is None else totals[1:]


def _tf_scan(c: Context, function: Any, x: Any, start: Any, reverse: Any) -> Any:
    return _stacked(c, _ordered(_running(c, function, x, start, reverse), reverse))


def _fold(reverse: bool) -> Callable[..., Any]:
    return lambda c, function, x, start: _running(c, function, x, start, reverse)[-1]


def _fori_loop(c: Context, lower: Any, upper: Any, body: Any, value: Any) -> Any:
    for step in c.count(integer(upper) - integer(lower)):
        value = _call(c, body, np.array(integer(lower) + step, np.int32), value)
    return value


def _while_loop(c: Context, condition: Any, body: Any, start: Any, most: Any) -> Any:
    several = isinstance(start, list | tuple)
    values = list(start) if several else [start]
    values = [c.array(x) if isinstance(x, int | float) else x for x in values]
    for _ in c.count(MAX_ITEMS if most is None else min(integer(most), MAX_ITEMS)):
        if not truth(_call(c, condition, *values)):
            break
        result = _call(c, body, *values)
        values = list(result) if isinstance(result, list | tuple) else [result]
    else:
        if most is None or integer(most) > MAX_ITEMS:
            refuse(f"a loop takes more than {MAX_ITEMS} steps")
    return _like(start, values) if several else values[0]


def _cond(c: Context, condition: Any, yes: Any, no: Any) -> Any:
    return _call(c, yes if truth(condition) else no)


def _rnn(
    c: Context, step: Any, x: Any, states: Any, backwards: Any, constants: Any
) -> tuple[Any, Any, list[Any]]:
    fixed = python.items(c, constants or [])
    outputs = []
    for inputs in _ordered(_steps(c, x, 1), backwards):
        output, states = _call(c, step, inputs, (*states, *fixed))
        outputs.append(output)
    return outputs[-1], _stacked(c, outputs, 1), list(states)


_TUNING = "~parallel_iterations ~back_prop ~swap_memory"
for _paths, _signature, _function in (
    ("ops.map ops.vectorized_map", "f|function xs|elements", _map),
    ("tf.map_fn", f"fn elems ~dtype {_TUNING} ~infer_shape ~name ~fn_output_signature", _map),
    ("tf.vectorized_map", "fn elems ~fallback_to_while_loop ~warn", _map),
    ("K.map_fn", "fn elems ~name ~dtype", _map),
    ("ops.scan", "f init xs=None length=None reverse=False ~unroll", _keras_scan),
    ("tf.scan", f"fn elems initializer=None {_TUNING} ~infer_shape reverse=False ~name", _tf_scan),
    ("tf.foldl K.foldl", f"fn elems initializer=None * {_TUNING} ~name", _fold(False)),
    ("tf.foldr K.foldr", f"fn elems initializer=None * {_TUNING} ~name", _fold(True)),
    ("ops.fori_loop", "lower upper body_fun init_val", _fori_loop),
    ("ops.while_loop", "cond body loop_vars maximum_iterations=None", _while_loop),
    (
        "tf.while_loop",
        f"cond body loop_vars ~shape_invariants {_TUNING} * maximum_iterations=None ~name",
        _while_loop,
    ),
    ("ops.cond tf.cond", "pred true_fn false_fn * ~name", _cond),
    (
        "K.rnn",
        "step_function inputs initial_states go_backwards=False !mask constants=None ~unroll "
        "~input_length !time_major=False",
        _rnn,
    ),
):
    define(_paths, _signature, _function, folds=False)
