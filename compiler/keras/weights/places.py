"""Where each layout keeps a layer's weights: their order in a list, their group in a tree."""

from __future__ import annotations

from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.model import LayerSpec, Variable
from kcc.compiler.keras.stored import Dialect, ObjectWeights, WeightTree

EMPTY = WeightTree()
_KERAS_3_ATTRIBUTES = {
    "depthwise_kernel": "kernel",
    "mean": "adapt_mean",
    "variance": "adapt_variance",
}
_HOLD_A_CELL = ("SimpleRNN", "LSTM", "GRU", "ConvLSTM1D", "ConvLSTM2D", "ConvLSTM3D")


def own_group(spec: LayerSpec) -> str:
    return "cell" if spec.class_name in _HOLD_A_CELL else ""


def trainable_first(spec: LayerSpec) -> list[Variable]:
    return sorted(spec.variables.values(), key=lambda variable: not variable.trainable)


def flat_variables(spec: LayerSpec, dialect: Dialect) -> list[Variable]:
    """In the order of the old layout: all that are trainable, then all others."""
    trainable, others = _split_variables(spec, dialect)
    return list(dict.fromkeys(trainable + others))


def _split_variables(spec: LayerSpec, dialect: Dialect) -> tuple[list[Variable], list[Variable]]:
    own = [[x for x in spec.variables.values() if x.trainable == flag] for flag in (True, False)]
    inner = [_split_variables(child, dialect) for child in spec.children]
    parts = [*inner, own] if spec.lists_own_last else [own, *inner]
    trainable, others = ([x for part in parts for x in part[half]] for half in (0, 1))
    if spec.trainable:
        return trainable, others
    if dialect.version >= (3,):
        return [], [variable for part in spec.walk() for variable in trainable_first(part)]
    return [], trainable + others


def descend(tree: WeightTree, path: str) -> WeightTree:
    for step in filter(None, path.split("/")):
        tree = tree.children.get(step) or tree.children.get(f"_{step}", EMPTY)
    return tree


def with_inner_whole(wrapper: LayerSpec, tree: WeightTree) -> WeightTree:
    """A wrapper that replaces weights of its `layer` may store them in that layer's stead."""
    variables, held = trainable_first(wrapper.children[0]), descend(tree, "layer")
    taken = sum(variable.is_rewritten for variable in variables)
    extra = tree.variables[: -len(wrapper.variables)]
    if not 0 < taken <= len(extra) or len(held.variables) + taken != len(variables):
        return tree
    outside, inside = iter(extra[-taken:]), iter(held.variables)
    whole = [next(outside if variable.is_rewritten else inside) for variable in variables]
    return WeightTree(tree.variables, tree.children | {"layer": WeightTree(whole, held.children)})


def follow(stored: ObjectWeights, path: str) -> ObjectWeights:
    for step in filter(None, path.split("/")):
        names = (step, f"_{step}", _KERAS_3_ATTRIBUTES.get(step, step))
        stored = next(filter(None, map(stored.children.get, names)), ObjectWeights())
    return stored


def operations_of(model: ObjectWeights) -> ObjectWeights | None:
    """Keras 3 keeps a model's layers and ops in one list, in the order of the config."""
    return model.children.get("_functional", model).children.get("_operations")


def held_model(root: ObjectWeights) -> ObjectWeights:
    """`tf.train.Checkpoint(model=model, optimizer=...)` holds the model under a name."""

    def is_model(stored: ObjectWeights) -> bool:
        return "layer_with_weights-0" in stored.children or operations_of(stored) is not None

    held = [child for child in root.children.values() if is_model(child)]
    return held[0] if len(held) == 1 and not is_model(root) else root


def holds_any(tree: WeightTree) -> bool:
    return first_leftover(tree, set(), set()) is not None


def first_leftover(tree: WeightTree, used: set[int], done: set[int]) -> Weight | None:
    """A weight outside the groups that are `used`, and outside the subtrees that are `done`."""
    if id(tree) in done:
        return None
    if tree.variables and id(tree) not in used:
        return tree.variables[0]
    return next(filter(None, (first_leftover(t, used, done) for t in tree.children.values())), None)
