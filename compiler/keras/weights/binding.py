"""Gives each variable its stored weight, as Keras's `load_weights` would."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from kcc.compiler.errors import InputError, UnsupportedError, UsageError, printable
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.types import Array
from kcc.compiler.ir.weights import Weight
from kcc.compiler.keras.dialects import namesakes
from kcc.compiler.keras.model import LayerSpec, Variable, snake_case
from kcc.compiler.keras.options import LoadOptions
from kcc.compiler.keras.stored import (
    Dialect,
    ListedWeights,
    NamedWeights,
    ObjectWeights,
    PairedWeights,
    StoredModel,
    WeightTree,
)
from kcc.compiler.keras.weights.layouts import normalize_weights, parts_per_variable
from kcc.compiler.keras.weights.places import (
    EMPTY,
    descend,
    first_leftover,
    flat_variables,
    follow,
    held_model,
    holds_any,
    operations_of,
    own_group,
    trainable_first,
    with_inner_whole,
)
from kcc.compiler.keras.weights.scopes import misplaced, without_metrics

OLD_LAYERS_GROUP = "_layer_checkpoint_dependencies"
# A config gives a class's exported name, but its group of weights is named after the Python class.
_GROUPS_OF_EXPORTED = {"group_query_attention": "grouped_query_attention"}
_NO_WEIGHTS = ("save_counter", "_train_counter", "_test_counter", "_predict_counter")


class Binder:
    def __init__(
        self, stored: StoredModel, options: LoadOptions, dialect: Dialect, graph: Graph
    ) -> None:
        self._stored = stored
        self._options = options
        self._dialect = dialect
        self._graph = graph
        self._late_warnings: dict[str, str] = {}
        graph.late_warnings.append(self._late_warnings)
        self._file = stored.weights_source or stored.source

    def bind(self, root: LayerSpec) -> None:
        weights = self._stored.weights
        if isinstance(weights, ListedWeights):
            self._bind_listed(root, weights.layers)
            if root.traced and root.built:
                self._assign(root, trainable_first(root), list(weights.own))
        elif isinstance(weights, PairedWeights):
            self._bind_paired(weights)
        elif isinstance(weights, ObjectWeights):
            self._bind_object(root, held_model(weights) if root.model else weights)
        elif isinstance(weights, NamedWeights) and weights.objects and _has_traced(root):
            self._bind_object(root, weights.objects())
        elif isinstance(weights, NamedWeights):
            self._bind_named(root, (), weights)
        elif weights is not None and self._options.by_name:
            raise UsageError(
                f"{self._file}: this kind of file ties weights to layers by position, and Keras "
                "cannot load it by name either; leave out --by-name"
            )
        elif weights is not None:
            self._bind_tree(root, weights)
        self._fill_rest(root)

    def _fill_rest(self, root: LayerSpec) -> None:
        missing = [v for spec in root.walk() if spec.built for v in spec.variables.values()]
        missing = [variable for variable in missing if variable.source is None]
        seed = self._options.init_weights
        if seed is not None and not missing and self._stored.weights is not None:
            self._graph.warn("every layer has stored weights, so --init-weights changes nothing")
        way_out = "define those in a file given with --source or --plugin"
        if missing and self._names_would_do(root, missing):
            way_out = "try --by-name"
        for variable in missing:
            if self._stored.weights is None and seed is None:
                variable.source = InputError(
                    f"{self._file}: it holds an architecture and no weights; give their file with "
                    "--weights, or start from random ones with --init-weights SEED"
                )
            elif seed is not None and (self._stored.weights is None or self._options.by_name):
                from kcc.compiler.keras.weights.initializers import initialize

                initialize(variable, seed)
            elif self._options.by_name:
                variable.source = InputError(
                    f"{self._file}: no weights are named after {variable.spec}; "
                    "--init-weights SEED gives such layers random ones"
                )
            else:
                variable.source = UnsupportedError(
                    f"{self._file}: the weights of {variable.spec} cannot be told from those of "
                    f"layers that kcc does not know; {way_out}"
                )

    def _names_would_do(self, root: LayerSpec, missing: Sequence[Variable]) -> bool:
        """Whether `--by-name` would find weights for all of these."""
        weights = self._stored.weights
        groups = weights.layers if isinstance(weights, ListedWeights) else []
        names = {name for name, group in groups if group}
        found = [x for x in root.children if x.name in names and (x.model or _is_known(x))]
        return {v.spec for v in missing} <= {part for spec in found for part in spec.walk()}

    def _bind_listed(self, root: LayerSpec, groups: list[tuple[str, list[Weight]]]) -> None:
        if root.traced and not root.built:
            return
        filled = [(name, weights) for name, weights in groups if weights]
        by_name = dict(filled)
        if self._options.by_name:
            pairs = [(spec, by_name[spec.name]) for spec in root.children if spec.name in by_name]
            if not pairs and flat_variables(root, self._dialect):
                self._graph.warn(f"no layer has the name of any group of weights in {self._file}")
        else:
            layers = [spec for spec in root.children if self._has_weights(spec, by_name)]
            if len(layers) != len(filled):
                if not _is_known(root):
                    return
                raise self._miscounted(root, layers, [name for name, _ in filled])
            pairs = [(spec, weights) for spec, (_, weights) in zip(layers, filled, strict=True)]
        for spec, weights in pairs:
            self._bind_flat(spec, weights)

    def _has_weights(self, spec: LayerSpec, by_name: dict[str, list[Weight]]) -> bool:
        if any(part.built and part.variables for part in spec.walk()):
            return True
        return not _is_known(spec) and spec.name in by_name

    def _miscounted(
        self, root: LayerSpec, layers: Sequence[LayerSpec], names: Sequence[str]
    ) -> InputError:
        model_names, file_names = {spec.name for spec in layers}, set(names)
        odd = [f"{spec} has none" for spec in layers if spec.name not in file_names]
        odd = odd or [f"those of {n!r} are left over" for n in names if n not in model_names]
        hint = "Are they of another model?"
        if model_names <= file_names:
            hint += " --by-name takes those whose names match"
        elif model_names & file_names:
            hint += (
                " --by-name takes those whose names match, and --init-weights SEED draws the rest"
            )
        strangers = [spec for spec in root.children if spec.name in file_names - model_names]
        if strangers and self._may_be_namesake(strangers[0]):
            hint = _namesake_hint(strangers[0])
        return InputError(
            f"{self._file}: it has weights for {len(names)} layers, and the model has "
            f"{len(layers)} that need them{f' (by name, {odd[0]})' if odd else ''}. {hint}"
        )

    def _bind_flat(self, spec: LayerSpec, weights: list[Weight]) -> None:
        """One list holds the weights of a layer and of all that is inside it."""
        if not _is_known(spec):
            self._bind_by_weight_names(spec, weights)
            return
        variables = flat_variables(spec, self._dialect)
        is_traced = _has_traced(spec)
        if is_traced and len(weights) > len(variables):
            weights = without_metrics(variables, weights)
        if all(variable.spec is spec for variable in variables):
            self._assign(spec, variables, weights)
            return
        owners = [
            variable.spec
            for variable in variables
            for _ in range(parts_per_variable(variable.spec, self._dialect))
        ]
        if len(owners) != len(weights):
            raise self._mismatch(spec, f"needs {len(owners)} weights, but has {len(weights)}")
        pairs = list(zip(owners, weights, strict=True))
        if is_traced and (stray := misplaced(spec, pairs)):
            raise InputError(
                f"{self._file}: the weights of {spec} are not in the order that its code gives, "
                f"as {stray.name!r} shows. If parts of it were frozen before saving, or the code "
                "has changed since, build it as it was with --build, or save it as .keras"
            )
        self._assign_owned(pairs)

    def _bind_by_weight_names(self, spec: LayerSpec, weights: list[Weight]) -> None:
        """Inside a model with unknown layers, only the names tell where their weights lie."""
        parts = spec.walk()[1:]
        owners: dict[str, LayerSpec | None] = {}
        for part in parts:
            owners[part.name] = None if part.name in owners else part
        pairs = []
        for weight in weights:
            steps = weight.name.split("/")[:-1]
            scopes = ["/".join(steps[i:j]) for j in range(len(steps), 0, -1) for i in range(j)]
            owner = next((owners[scope] for scope in scopes if scope in owners), None)
            if owner and owner.built and owner.variables:
                pairs.append((owner, weight))
        self._assign_owned(pairs)

    def _assign_owned(self, pairs: list[tuple[LayerSpec, Weight]]) -> None:
        shares: dict[LayerSpec, list[Weight]] = {}
        for owner, weight in pairs:
            shares.setdefault(owner, []).append(weight)
        for owner, share in shares.items():
            self._assign(owner, trainable_first(owner), share)

    def _bind_named(self, spec: LayerSpec, path: tuple[str, ...], stored: NamedWeights) -> None:
        for child in spec.children:
            key = (*path, child.name)
            if child.captured is not None:
                continue
            if key in stored.layers:
                self._bind_flat(child, stored.layers[key])
            elif child.model:
                self._bind_named(child, key, stored)
            elif not self._options.by_name and flat_variables(child, self._dialect):
                self._bind_flat(child, [])

    def _bind_paired(self, stored: PairedWeights) -> None:
        for spec, weights in stored.layers.items():
            if spec.traced or any(child.instance is not None for child in spec.children):
                self._assign(spec, trainable_first(spec), weights)
            else:
                self._bind_flat(spec, weights)

    def _bind_tree(self, spec: LayerSpec, tree: WeightTree) -> None:
        if spec.model:
            self._bind_model_tree(spec, tree)
            return
        if not spec.built or (_is_bound(spec) and not holds_any(tree)):
            return
        tree = with_inner_whole(spec, tree) if spec.lists_own_last else tree
        groups: dict[str, list[Variable]] = {"": []}
        for variable in trainable_first(spec):
            group = variable.name.rpartition("/")[0]
            groups.setdefault(group or own_group(spec), []).append(variable)
        used = []
        for path, variables in groups.items():
            used.append(descend(tree, path))
            self._assign(spec, variables, used[-1].variables)
        sublayers = spec.places.groups if spec.places else spec.sublayers
        subtrees = [descend(tree, attribute) for attribute in sublayers]
        for child, subtree in zip(sublayers.values(), subtrees, strict=True):
            self._bind_tree(child, subtree)
        subtrees += [descend(tree, name) for name in spec.places.unrelated] if spec.places else []
        if leftover := first_leftover(tree, {id(t) for t in used}, {id(t) for t in subtrees}):
            raise self._mismatch(spec, f"has a weight left over, {leftover.name!r}")

    def _bind_model_tree(self, spec: LayerSpec, tree: WeightTree) -> None:
        """A layer's group is named for its class, and counts the earlier layers of that class."""
        skips = OLD_LAYERS_GROUP in tree.children
        groups = dict(tree.children.get(OLD_LAYERS_GROUP if skips else "layers", EMPTY).children)
        present = set(groups)
        counts: dict[str, int] = {}
        for child in spec.children:
            if not child.is_op:
                kind = snake_case(child.stored_class)
                if _GROUPS_OF_EXPORTED.get(kind) in present and kind not in present:
                    kind = _GROUPS_OF_EXPORTED[kind]
                count = counts.get(kind, 0)
                group = groups.pop(f"{kind}_{count}" if count else kind, EMPTY)
                counts[kind] = count + (2 if skips and holds_any(group) else 1)
                self._bind_tree(child, group)
        for name, group in groups.items():
            if holds_any(group):
                raise InputError(
                    f"{self._file}: the weights of {name!r} are left over, since {spec.name!r} "
                    "has no such layer. Are they of another model?"
                )

    def _bind_object(self, spec: LayerSpec, stored: ObjectWeights) -> None:
        """A checkpoint keeps a model's layers by number, and a layer's parts by attribute."""
        if spec.model:
            self._bind_model_object(spec, stored)
            return
        if not spec.built or any(v.source is not None for v in spec.variables.values()):
            return
        attributes = spec.places.attributes if spec.places else {}
        found = []
        for variable in spec.variables.values():
            path = attributes.get(variable, f"{own_group(spec)}/{variable.name}")
            found.append(follow(stored, path))
            if found[-1].weight is None:
                raise self._mismatch(spec, f"needs a {variable.name}, which is not stored")
        weights = [x.weight() for x in found if x.weight]
        self._assign(spec, list(spec.variables.values()), weights)
        found += follow(stored, "layer").children.values()  # a wrapper may name those again
        for name, other in stored.children.items():
            if other.weight and other not in found and name not in _NO_WEIGHTS:
                raise self._mismatch(spec, f"has a weight left over, {name!r}")
        for position, (key, child) in enumerate(spec.sublayers.items()):
            path = f"{key.partition('/')[0]}/{position}" if "/" in key else key  # one of a list
            self._bind_object(child, follow(stored, attributes.get(child, path)))

    def _bind_model_object(self, spec: LayerSpec, stored: ObjectWeights) -> None:
        if operations := operations_of(stored):
            self._bind_operations(spec, operations)
            return
        count = sum(name.startswith("layer_with_weights-") for name in stored.children)
        layers = [child for child in spec.children if any(map(_has_variables, child.walk()))]
        if not _is_known(spec) or (spec.idle and not layers):
            return
        if count != len(layers):
            raise InputError(
                f"{self._file}: it has weights for {count} layers of {spec.name!r}, which has "
                f"{len(layers)} that need them. Are they of another model?"
            )
        for number, child in enumerate(layers):
            self._bind_object(child, follow(stored, f"layer_with_weights-{number}"))

    def _bind_operations(self, spec: LayerSpec, operations: ObjectWeights) -> None:
        first = 0 if any(child.is_input for child in spec.children) else 1
        layers = {str(n): x for n, x in enumerate(spec.children, first) if not x.is_op}
        if operations.children.keys() - {"0"} != layers.keys() - {"0"}:
            raise InputError(
                f"{self._file}: its layers are not those of {spec.name!r}. Is it of another model?"
            )
        for number, child in layers.items():
            self._bind_object(child, follow(operations, number))

    def _assign(self, spec: LayerSpec, variables: list[Variable], stored: list[Weight]) -> None:
        weights = normalize_weights(spec, variables, stored, self._dialect) if variables else stored
        if len(weights) != len(variables):
            names = f" ({', '.join(v.name for v in variables)})" if variables else ""
            raise self._mismatch(
                spec, f"needs {len(variables)} weights{names}, but has {len(weights)}"
            )
        for variable, weight in zip(variables, weights, strict=True):
            if weight.shape != variable.shape:
                problem = f"needs a {variable.name} of shape {variable.shape}, not {weight.shape}"
                raise self._mismatch(spec, problem)
            if weight.dtype == np.int8:
                raise self._mismatch(spec, f"has an int8 {variable.name} without its scale")
            variable.source = variable.source or self._watched(variable, weight)
        if any(weight.dtype == np.int8 for weight in stored):
            self._graph.warn(
                "int8 weights are widened to float32; Keras also rounds the activations of such "
                "layers, so its results differ slightly"
            )

    def _watched(self, variable: Variable, weight: Weight) -> Weight:
        """Checks for NaN and infinity when the weight is read, to save reading it twice."""
        warnings = self._late_warnings

        def read() -> Array:
            data = weight.read()
            if not _is_finite(data):
                warnings[variable.weight.name] = (
                    f"{self._file}: {variable.spec} has NaN or infinite values in its "
                    f"{printable(variable.name)}; did its training diverge?"
                )
            return data

        return Weight(weight.shape, read, dtype=weight.dtype, name=weight.name)

    def _mismatch(self, spec: LayerSpec, problem: str) -> InputError:
        hint = " Are the weights of another model?"
        if self._options.input_shapes:
            hint = " Do the weights suit this --input-shape?"
        elif self._may_be_namesake(spec):
            hint = f" {_namesake_hint(spec)}"
        return InputError(f"{self._file}: {spec} {problem}.{hint}")

    def _may_be_namesake(self, spec: LayerSpec) -> bool:
        """Weights saved with the model belong to it, so a misfit suggests a user's class."""
        return not self._stored.weights_source and namesakes.may_be_namesake(spec)


def _is_finite(data: Array) -> bool:
    """The sum of squares is the quickest test. It may overflow, and then the extremes tell."""
    with np.errstate(all="ignore"):
        return math.isfinite(np.vdot(data, data)) or math.isfinite(data.min() / 2 + data.max() / 2)


def _namesake_hint(spec: LayerSpec) -> str:
    return f"If {spec} is a class of your own, {namesakes.plugin_advice(spec)}"


def _is_known(spec: LayerSpec) -> bool:
    parts = (x for x in spec.walk() if x.captured is None)
    return all(x.built or x.idle or x.model or x.is_input or x.is_op for x in parts)


def _has_variables(spec: LayerSpec) -> bool:
    return bool(spec.variables or spec.captured)


def _has_traced(spec: LayerSpec) -> bool:
    return any(part.traced for part in spec.walk())


def _is_bound(spec: LayerSpec) -> bool:
    """Whether it has weights already. A layer that two models share is stored with the first."""
    return any(v.source is not None for part in spec.walk() for v in part.variables.values())
