"""Once a model is traced: the weights and sub-layers of each layer, and where files keep them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.model import LayerSpec, Names, Places, snake_case
from kcc.compiler.keras.source.script.unknown import Unknown
from kcc.compiler.keras.source.standins import layer as standins
from kcc.compiler.keras.source.standins import tracking
from kcc.compiler.keras.source.standins.builtin import BuiltIn
from kcc.compiler.keras.source.standins.lowered import build_lowered
from kcc.compiler.keras.source.standins.modules import Bystander
from kcc.compiler.keras.source.standins.session import current
from kcc.compiler.keras.source.standins.variables import Variable


def settle(root: LayerSpec, view: Layer) -> None:
    """`view` is that of any layer of the model, and lowers those that were only built."""
    _gather(root, view, set())
    held = set(root.walk())
    for spec in held:
        if spec.traced:
            spec.places = _places(spec)
    _group(root, set())
    for spec in view.parser.objects.values():
        for variable in () if spec in held else spec.variables.values():
            variable.source = UnsupportedError(
                f"{spec} has weights, but no attribute of a layer holds it, so Keras did not "
                "save them; make it in __init__() or build(), and keep it in an attribute"
            )


def _gather(spec: LayerSpec, view: Layer, seen: set[LayerSpec]) -> None:
    if spec in seen:
        return
    seen.add(spec)
    if spec.traced and (spec.built or spec.idle):
        layer = spec.instance
        if spec.base and not spec.base.built and layer._kcc.input_shape is not None:
            build_lowered(spec.base, view, layer._kcc.input_shape)
        own = [(x.key, x.declare(spec)) for x in layer._kcc.variables]
        inherited = [item for item in spec.variables.items() if item not in own]
        place = layer._kcc.built_after
        spec.variables = dict([*own[:place], *inherited, *own[place:]])
        for variable in spec.variables.values():
            variable.spec = spec
        spec.sublayers = dict(spec.sublayers)
        for position, inner in enumerate(tracking.sublayers(layer)):
            if not spec.trainable and not current().dialect.standalone:
                inner.trainable = False  # also if `build` has made it since
            child = _sublayer(inner, spec, view)
            for part in child.walk():
                part.trainable = part.trainable and getattr(part.instance, "trainable", True)
            if child not in spec.sublayers.values():
                spec.sublayers[str(position)] = child
        if isinstance(layer, standins.Model) and current().dialect.in_tensorflow:
            spec.lists_own_last = bool(spec.children)
    for child in spec.children:
        child.idle = child.idle or (spec.idle and not child.built)
        _gather(child, view, seen)
    if spec.idle and any(part.variables for part in spec.walk()):
        spec.built = True


def _sublayer(layer: Any, owner: LayerSpec, view: Layer) -> LayerSpec:
    """One that inference never calls has weights only if the code has built it."""
    parser = view.parser
    spec = parser.objects.get(layer.object_id)
    is_built = isinstance(layer, BuiltIn) and layer._kcc.input_shape is not None
    if spec is None and (layer.is_traced or is_built):
        spec = parser.layer(layer.entry(), owner)
    elif spec is None:
        kind = type(layer).__name__
        spec = LayerSpec(layer.name, layer.name, kind, kind, {}, parent=owner, instance=layer)
        parser.objects[layer.object_id] = spec
    if is_built and not spec.built and not spec.traced:
        build_lowered(spec, view, layer._kcc.input_shape)
    spec.idle = not spec.built
    return spec


def _unrelated(layer: Any) -> list[str]:
    """The attributes that hold only what kcc does not make, or that `compile` would set."""
    held = tracking.attributes(layer)
    names = [
        name
        for name, value in held.items()
        if (items := [item for _, item in tracking.members(value)])
        and all(isinstance(item, Unknown | Bystander) for item in items)
    ]
    if standins.overrides(layer, "compile"):
        names += [name for name in layer.compile.__code__.co_names if name not in held]
    return names


def _places(spec: LayerSpec) -> Places:
    """The attribute of each part. Its groups are only those of a built-in base class so far."""
    specs = {id(child.instance): child for child in spec.children}
    inherited = dict(spec.base.sublayers) if spec.base else {}
    paths: dict[Any, str] = {child: key for key, child in inherited.items()}
    for path, item in tracking.members(tracking.attributes(spec.instance)):
        if (
            isinstance(item, Variable)
            and item.owner is spec.instance
            and item.key in spec.variables
        ):
            paths.setdefault(spec.variables[item.key], path)
        elif id(item) in specs:
            paths.setdefault(specs[id(item)], path)
    return Places(inherited, paths, _unrelated(spec.instance))


def _group(spec: LayerSpec, stored: set[LayerSpec]) -> None:
    """Keras's own format keeps a layer once, under the first attribute that reaches it."""
    stored.add(spec)
    if (places := spec.places) is None:
        for child in spec.children:
            if child not in stored:
                _group(child, stored)
        return
    stored.update(places.groups.values())
    specs = {id(child.instance): child for child in spec.children}
    attributes = tracking.attributes(spec.instance)
    if isinstance(spec.instance, standins.Model):
        attributes["layers"] = spec.instance.layers
    is_keras_3 = current().dialect.version >= (3,)
    order = sorted(attributes, key=lambda name: (is_keras_3 and name.startswith("_"), name))

    def groups(value: Any, path: str) -> Iterator[tuple[str, LayerSpec]]:
        if id(value) in specs:
            yield path, specs[id(value)]
        elif isinstance(value, list | tuple | dict):
            names = Names()
            for item in value.values() if isinstance(value, dict) else value:
                if id(item) in specs and (is_keras_3 or specs[id(item)] not in stored):
                    kind = snake_case(specs[id(item)].stored_class)
                    yield f"{path}/{names.claim(kind)}", specs[id(item)]
                elif isinstance(item, list | tuple | dict) and is_keras_3:
                    yield from groups(item, f"{path}/{names.claim('container')}")

    for name in order if is_keras_3 else reversed(order):
        for path, child in groups(attributes[name], name):
            if child not in stored:
                places.groups[path] = child
                _group(child, stored)
