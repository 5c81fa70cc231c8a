"""Pairs weights that are stored as objects and their attributes, as in a TensorFlow checkpoint."""

from __future__ import annotations

from kcc.compiler.errors import InputError
from kcc.compiler.keras.model import LayerSpec
from kcc.compiler.keras.stored import ObjectWeights
from kcc.compiler.keras.weights.assigner import Assigner, is_known, own_group

_MAX_DEPTH = 4
_NO_WEIGHTS = ("save_counter", "_train_counter", "_test_counter", "_predict_counter")
_KERAS_3_ATTRIBUTES = {
    "depthwise_kernel": "kernel",
    "mean": "adapt_mean",
    "variance": "adapt_variance",
}


def bind_checkpoint(assigner: Assigner, root: LayerSpec, stored: ObjectWeights) -> None:
    """`tf.train.Checkpoint(generator=a, critic=b)` holds its models by name."""
    if assigner.options.by_name:
        assigner.graph.warn(
            f"{assigner.file}: a checkpoint has no names of layers, so --by-name is passed over"
        )
    held = _held_models(stored) if root.model else {"": stored}
    if not held and "_all_variables" in stored.children:
        raise InputError(
            f"{assigner.file}: these are the variables of model.export(), which do not say "
            "whose they are; give the exported folder as the model, without --weights"
        )
    if len(held) > 1:
        _bind_one_of(assigner, root, held)
    else:
        bind_object(assigner, root, next(iter(held.values()), stored))


def _bind_one_of(assigner: Assigner, root: LayerSpec, models: dict[str, ObjectWeights]) -> None:
    fitting = [name for name, model in models.items() if _fits(assigner, root, model)]
    listed = ", ".join(map(repr, list(fitting or models)[:10]))
    if len(fitting) == 1:
        assigner.graph.warn(
            f"{assigner.file}: it holds several models, and kcc takes the weights of {listed}, "
            "the only one that fits"
        )
        bind_object(assigner, root, models[fitting[0]])
    elif not fitting:
        raise InputError(
            f"{assigner.file}: none of its models ({listed}) has the layers of {root.name!r}. "
            "Is it of another model?"
        )
    elif is_known(root):  # otherwise the unknown layers are the cause, and are refused later
        raise InputError(
            f"{assigner.file}: several of its models ({listed}) fit {root.name!r}; restore it, "
            "and save the one that you want with its save_weights()"
        )


def _is_model(stored: ObjectWeights) -> bool:
    return "layer_with_weights-0" in stored.children or _operations_of(stored) is not None


def _held_models(root: ObjectWeights) -> dict[str, ObjectWeights]:
    """The models that are fewest attributes away from the root, by the path to each."""
    level, seen = {"": root}, {root}
    for _ in range(_MAX_DEPTH):
        if models := {path[1:]: x for path, x in level.items() if _is_model(x)}:
            return models
        paths = {x: f"{path}/{name}" for path in level for name, x in level[path].children.items()}
        level = {path: x for x, path in paths.items() if x not in seen}
        seen.update(paths)
    return {}


def _fits(assigner: Assigner, root: LayerSpec, stored: ObjectWeights) -> bool:
    """Tries to bind the weights, and takes them back."""
    before = {x: x.source for spec in root.walk() for x in spec.variables.values()}
    try:
        bind_object(assigner, root, stored)
    except InputError:
        return False
    finally:
        for variable, source in before.items():
            variable.source = source
    return True


def bind_object(assigner: Assigner, spec: LayerSpec, stored: ObjectWeights) -> None:
    """A checkpoint keeps a model's layers by number, and a layer's parts by attribute."""
    if spec.model:
        _bind_model_object(assigner, spec, stored)
        return
    if not spec.built or any(v.source is not None for v in spec.variables.values()):
        return
    attributes = spec.places.attributes if spec.places else {}
    found = []
    for variable in spec.variables.values():
        path = attributes.get(variable, f"{own_group(spec)}/{variable.name}")
        found.append(_follow(stored, path))
        if found[-1].weight is None:
            raise assigner.mismatch(spec, f"needs a {variable.name}, which is not stored")
    weights = [x.weight() for x in found if x.weight]
    assigner.assign(spec, list(spec.variables.values()), weights)
    found += _follow(stored, "layer").children.values()  # a wrapper may name those again
    for name, other in stored.children.items():
        if other.weight and other not in found and name not in _NO_WEIGHTS:
            raise assigner.mismatch(spec, f"has a weight left over, {name!r}")
    for position, (key, child) in enumerate(spec.sublayers.items()):
        path = f"{key.partition('/')[0]}/{position}" if "/" in key else key  # one of a list
        bind_object(assigner, child, _follow(stored, attributes.get(child, path)))


def _bind_model_object(assigner: Assigner, spec: LayerSpec, stored: ObjectWeights) -> None:
    if operations := _operations_of(stored):
        _bind_operations(assigner, spec, operations)
        return
    count = sum(name.startswith("layer_with_weights-") for name in stored.children)
    layers = [child for child in spec.children if any(map(_has_variables, child.walk()))]
    if not is_known(spec) or (spec.idle and not layers):
        return
    if count != len(layers):
        raise InputError(
            f"{assigner.file}: it has weights for {count} layers of {spec.name!r}, which has "
            f"{len(layers)} that need them. Are they of another model?"
        )
    for number, child in enumerate(layers):
        bind_object(assigner, child, _follow(stored, f"layer_with_weights-{number}"))


def _bind_operations(assigner: Assigner, spec: LayerSpec, operations: ObjectWeights) -> None:
    first = 0 if any(child.is_input for child in spec.children) else 1
    layers = {str(n): x for n, x in enumerate(spec.children, first) if not x.is_op}
    if operations.children.keys() - {"0"} != layers.keys() - {"0"}:
        raise InputError(
            f"{assigner.file}: its layers are not those of {spec.name!r}. Is it of another model?"
        )
    for number, child in layers.items():
        bind_object(assigner, child, _follow(operations, number))


def _has_variables(spec: LayerSpec) -> bool:
    return bool(spec.variables or spec.captured)


def _follow(stored: ObjectWeights, path: str) -> ObjectWeights:
    for step in filter(None, path.split("/")):
        names = (step, f"_{step}", _KERAS_3_ATTRIBUTES.get(step, step))
        stored = next(filter(None, map(stored.children.get, names)), ObjectWeights())
    return stored


def _operations_of(model: ObjectWeights) -> ObjectWeights | None:
    """Keras 3 keeps a model's layers and ops in one list, in the order of the config."""
    return model.children.get("_functional", model).children.get("_operations")
