"""The functions of einops, which name a tensor's axes in a pattern such as `b (h d) -> b h d`."""

from __future__ import annotations

import re
import string
from collections.abc import Mapping
from typing import Any

from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import expect, product
from kcc.compiler.keras.functions import table
from kcc.compiler.keras.functions.constants import shape_tuple
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.movement import broadcast_to, reshape, transpose
from kcc.compiler.keras.functions.table import define
from kcc.compiler.keras.functions.values import refuse, shape_of, sizes, text

Group = list[str]
"""The names of the axes that one axis of a tensor is composed of."""

_REST = "..."
_AXIS = r"\.\.\.|\w+"
_REDUCTIONS = ("min", "max", "sum", "mean", "prod", "any", "all")


def _groups(side: str, rest: Group, lengths: dict[str, Any]) -> list[Group]:
    """One side of a pattern. A number is an axis of its own, which is added to `lengths`."""

    def named(word: str) -> Group:
        if not word.isdecimal():
            return rest if word == _REST else [word]
        name = f"{len(lengths)}:{word}"
        lengths[name] = int(word)
        return [name] * (int(word) != 1)

    groups = []
    for part in _parts(side):
        names = [name for word in re.findall(_AXIS, part) for name in named(word)]
        groups += [[name] for name in names] if part == _REST else [names]
    return groups


def _parts(side: str) -> list[str]:
    parts: list[str] = re.findall(rf"\([\w\s.]*\)|{_AXIS}", side)
    expect("".join("".join(parts).split()) == "".join(side.split()), f"{side!r} is no pattern")
    return parts


def _rest(side: str, rank: int) -> Group:
    """Names for the axes that `...` stands for."""
    parts = _parts(side)
    return [f"{_REST}{axis}" for axis in range(rank - len(parts) + 1)] * (_REST in parts)


def _split(c: Context, x: Value, groups: list[Group], lengths: Mapping[str, Any]) -> Value:
    """Gives each name an axis. In each group, one length may be left to follow from the others."""
    expect(len(groups) == x.rank, f"the pattern has {len(groups)} axes, and the tensor {x.rank}")
    for axis, group in reversed(list(enumerate(groups))):
        if len(group) != 1 or group[0] in lengths:
            shape = shape_tuple(c, x)
            factors = [lengths.get(name, -1) for name in group]
            x = reshape(c, x, [*shape[:axis], *factors, *shape[axis + 1 :]])
    return x


def _transform(
    c: Context, tensor: Any, pattern: Any, given: Mapping[str, Any], reduction: str = ""
) -> Value:
    """Splits axes, reduces those that the right side lacks, repeats along its new ones, merges."""
    x = c.b.stack(c.tensors(tensor), 0) if isinstance(tensor, list | tuple) else c.tensor(tensor)
    left, right = text(pattern).split("->")
    lengths, rest = dict(given), _rest(left, x.rank)
    before, after = _groups(left, rest, lengths), _groups(right, rest, lengths)
    old, new = ([name for group in side for name in group] for side in (before, after))
    expect(all(len(set(side)) == len(side) for side in (old, new)), "an axis is named twice")
    x = _split(c, x, before, lengths)
    if dropped := [axis for axis, name in enumerate(old) if name not in new]:
        expect(bool(reduction), f"the right side of {pattern!r} lacks an axis of the left")
        x = table.call(c, f"tf.reduce_{reduction}", (x, dropped), {})
    kept = [name for name in old if name in new]
    x = transpose(c, x, [kept.index(name) for name in new if name in kept])
    lengths |= zip((name for name in new if name in kept), shape_tuple(c, x), strict=True)
    expect(lengths.keys() >= set(new), f"a new axis of {pattern!r} has no length")
    if len(kept) < len(new):
        x = reshape(c, x, [lengths[name] if name in kept else 1 for name in new])
        x = broadcast_to(c, x, [lengths[name] for name in new])
    merged = [product(sizes([lengths[name] for name in group]).dims) for group in after]
    return reshape(c, x, shape_of(x).part(merged))


def _reduce(c: Context, tensor: Any, pattern: Any, reduction: Any, lengths: Any) -> Value:
    if text(reduction) not in _REDUCTIONS:
        refuse(f"kcc does not know the reduction {reduction!r}")
    return _transform(c, tensor, pattern, lengths, reduction)


def _parse_shape(c: Context, x: Any, pattern: Any) -> dict[str, Any]:
    shape = shape_tuple(c, x)
    groups = _groups(text(pattern), _rest(pattern, len(shape)), {})
    pairs = zip(groups, shape, strict=True)
    return {name: size for group, size in pairs for name in group if name[0].isalpha()}


def _einsum(c: Context, *arguments: Any) -> Any:
    *operands, pattern = arguments
    names = list(dict.fromkeys(re.findall(r"\w+", text(pattern))))
    equation = re.sub(r"\w+", lambda name: string.ascii_letters[names.index(name[0])], pattern)
    return table.call(c, "tf.einsum", (equation.replace(" ", ""), *operands), {})


define("einops.rearrange einops.repeat ops.rearrange", "tensor pattern **lengths", _transform)
define("einops.reduce", "tensor pattern reduction **lengths", _reduce)
define("einops.parse_shape", "x pattern", _parse_shape, folds=False)
define("einops.einsum", "*tensors_and_pattern", _einsum)
