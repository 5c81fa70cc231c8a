"""Pairs weights that are stored as a tree of groups, as in a .keras or .weights.h5 file."""

from __future__ import annotations

from kcc.compiler.errors import InputError
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.model import LayerSpec, Variable, snake_case
from kcc.compiler.keras.stored import OLD_LAYERS_GROUP, WeightTree
from kcc.compiler.keras.weights.assigner import Assigner, own_group, trainable_first

# A config gives a class's exported name, but its group of weights is named after the Python class.
_GROUPS_OF_EXPORTED = {"group_query_attention": "grouped_query_attention"}
_EMPTY = WeightTree()


def bind_tree(assigner: Assigner, spec: LayerSpec, tree: WeightTree) -> None:
    if spec.model:
        _bind_model_tree(assigner, spec, tree)
        return
    if not spec.built or (_is_bound(spec) and not _holds_any(tree)):
        return
    tree = _with_inner_whole(spec, tree) if spec.lists_own_last else tree
    groups: dict[str, list[Variable]] = {"": []}
    for variable in trainable_first(spec):
        group = variable.name.rpartition("/")[0]
        groups.setdefault(group or own_group(spec), []).append(variable)
    used = []
    for path, variables in groups.items():
        used.append(_descend(tree, path))
        assigner.assign(spec, variables, used[-1].variables)
    sublayers = spec.places.groups if spec.places else spec.sublayers
    subtrees = [_descend(tree, attribute) for attribute in sublayers]
    for child, subtree in zip(sublayers.values(), subtrees, strict=True):
        bind_tree(assigner, child, subtree)
    subtrees += [_descend(tree, name) for name in spec.places.unrelated] if spec.places else []
    if leftover := _first_leftover(tree, {id(t) for t in used}, {id(t) for t in subtrees}):
        raise assigner.mismatch(spec, f"has a weight left over, {leftover.name!r}")


def _bind_model_tree(assigner: Assigner, spec: LayerSpec, tree: WeightTree) -> None:
    """A layer's group is named for its class, and counts the earlier layers of that class."""
    skips = OLD_LAYERS_GROUP in tree.children
    groups = dict(tree.children.get(OLD_LAYERS_GROUP if skips else "layers", _EMPTY).children)
    present = set(groups)
    counts: dict[str, int] = {}
    for child in spec.children:
        if not child.is_op:
            kind = snake_case(child.stored_class)
            if _GROUPS_OF_EXPORTED.get(kind) in present and kind not in present:
                kind = _GROUPS_OF_EXPORTED[kind]
            count = counts.get(kind, 0)
            group = groups.pop(f"{kind}_{count}" if count else kind, _EMPTY)
            counts[kind] = count + (2 if skips and _holds_any(group) else 1)
            bind_tree(assigner, child, group)
    for name, group in groups.items():
        if _holds_any(group):
            raise InputError(
                f"{assigner.file}: the weights of {name!r} are left over, since {spec.name!r} "
                "has no such layer. Are they of another model?"
            )


def _is_bound(spec: LayerSpec) -> bool:
    """Whether it has weights already. A layer that two models share is stored with the first."""
    return any(v.source is not None for part in spec.walk() for v in part.variables.values())


def _descend(tree: WeightTree, path: str) -> WeightTree:
    for step in filter(None, path.split("/")):
        tree = tree.children.get(step) or tree.children.get(f"_{step}", _EMPTY)
    return tree


def _with_inner_whole(wrapper: LayerSpec, tree: WeightTree) -> WeightTree:
    """A wrapper that replaces weights of its `layer` may store them in that layer's stead."""
    variables, held = trainable_first(wrapper.children[0]), _descend(tree, "layer")
    taken = sum(variable.is_rewritten for variable in variables)
    extra = tree.variables[: -len(wrapper.variables)]
    if not 0 < taken <= len(extra) or len(held.variables) + taken != len(variables):
        return tree
    outside, inside = iter(extra[-taken:]), iter(held.variables)
    whole = [next(outside if variable.is_rewritten else inside) for variable in variables]
    return WeightTree(tree.variables, tree.children | {"layer": WeightTree(whole, held.children)})


def _holds_any(tree: WeightTree) -> bool:
    return _first_leftover(tree, set(), set()) is not None


def _first_leftover(tree: WeightTree, used: set[int], done: set[int]) -> Weight | None:
    """A weight outside the groups that are `used`, and outside the subtrees that are `done`."""
    if id(tree) in done:
        return None
    if tree.variables and id(tree) not in used:
        return tree.variables[0]
    return next(
        filter(None, (_first_leftover(t, used, done) for t in tree.children.values())), None
    )
