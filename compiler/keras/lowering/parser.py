"""Turns a config into `LayerSpec`s, with each layer in one spelling."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from kcc.compiler import limits
from kcc.compiler.keras.dialects import semantics
from kcc.compiler.keras.dialects.detect import TFJS
from kcc.compiler.keras.dialects.functional import join_functional
from kcc.compiler.keras.dialects.sequential import join_sequential
from kcc.compiler.keras.dialects.values import plain_setting
from kcc.compiler.keras.lowering.replicas import merge_replicas
from kcc.compiler.keras.model import (
    ConfigError,
    LayerSpec,
    ModelSpec,
    Names,
    expect_kind,
    is_keras_module,
    snake_case,
)
from kcc.compiler.keras.options import LoadOptions
from kcc.compiler.keras.registry import KERAS_OP, PLUGIN_LOWERINGS, LayerTable, Lowering
from kcc.compiler.keras.stored import Dialect, StoredModel

_MODELS = ("Sequential", "Model", "Functional")
_GRAPH_KEYS = {"layers", "input_layers", "output_layers"}
_TAKE_OBJECTS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer", "Lambda")
_OP_MODULES = ("keras.src.ops", "keras.src.activations", "keras.ops", "keras.src.backend")
BUILT_IN: Any = object()
"""The key of an entry that no plugin or source may take over. No file can hold it."""


class Code(Protocol):
    """The user's classes and functions, which take the place of the names in a file."""

    def handle_of(self, entry: dict[str, Any]) -> int | None:
        """A number for the object that an entry was made from, if it was made from one."""

    def resolve(self, parser: Parser, entry: dict[str, Any]) -> dict[str, Any]:
        """The entry to parse in place of this one."""

    def complete(self, spec: LayerSpec, given: dict[str, Any], resolved: dict[str, Any]) -> None:
        """Ties a parsed layer to its object."""

    def globals_for(self, layer: Any, filename: str) -> Mapping[str, object]:
        """What the globals of a function from that file are, in this call of a layer."""


class Parser:
    def __init__(
        self,
        stored: StoredModel,
        options: LoadOptions,
        dialect: Dialect,
        find_table: Callable[[str], LayerTable | None],
    ) -> None:
        """`find_table` gives the table with the built-in lowering of a class, if there is one."""
        self.dialect = dialect
        self.options = options
        self.code: Code | None = options.code
        self.objects: dict[int, LayerSpec] = {}
        """The layers that are objects of the user's program, by `Code.handle_of`."""
        self._find_table = find_table
        self.warnings: list[str] = []
        self._paths = Names()
        self._shared: dict[tuple[str, str, int], tuple[Any, LayerSpec]] = {}
        self._architecture = stored.config
        self._keras1 = None
        if dialect.version < (2,):
            from kcc.compiler.keras.dialects.keras1 import Keras1

            self._keras1 = Keras1(stored, options)

    def for_trial(self) -> Parser:
        """A copy for a trial lowering, whose layers and warnings leave this parser unchanged."""
        other = copy.copy(self)
        other.warnings, other._paths, other._shared = [], Names(), {}
        other.objects = {}
        return other

    def layer(self, entry: Any, parent: LayerSpec | None, is_node: bool = False) -> LayerSpec:
        """`entry` is {"class_name", "config"}; `is_node` if a functional model lists it."""
        where = f" in {parent}" if parent and parent.parent else ""
        expect_kind(entry, dict, f"a layer{where}")
        stored_class = expect_kind(entry.get("class_name"), str, f"a layer's class_name{where}")
        config = entry.get("config")
        if stored_class == "Sequential" and isinstance(config, list):
            config = {"layers": config}
        expect_kind(config, dict, f"the config of a {stored_class!r}{where}")
        name = entry.get("name") or config.get("name") or snake_case(stored_class) or "layer"
        expect_kind(name, str, f"the name of a {stored_class!r}{where}")
        shared_id = entry.get("shared_object_id")
        key = (name, stored_class, shared_id) if isinstance(shared_id, int) else None
        handle = self.code.handle_of(entry) if self.code else None
        if handle is not None and handle in self.objects:
            return self.objects[handle]
        if key in self._shared and (handle is not None or self._shared[key][0] == config):
            spec = self._shared[key][1]
        elif self.code and BUILT_IN not in entry:
            given = {**entry, "config": config}
            resolved = self.code.resolve(self, given)
            spec = self._parse(name, resolved, resolved["config"], parent, is_node)
            self.code.complete(spec, given, resolved)
            handle = self.code.handle_of(resolved)
        else:
            spec = self._parse(name, entry, config, parent, is_node)
        if key:
            self._shared[key] = (config, spec)
        if handle is not None:
            self.objects[handle] = spec
        return spec

    def _parse(
        self,
        name: str,
        entry: dict[str, Any],
        config: dict[str, Any],
        parent: LayerSpec | None,
        is_node: bool,
    ) -> LayerSpec:
        stored_class = entry["class_name"]
        spec = self._new_spec(name, stored_class, config, parent)
        # People often give their subclass the name of its base.
        is_subclass = stored_class == "Model" and not config.keys() & _GRAPH_KEYS
        if stored_class in _MODELS and not is_subclass:
            spec.model = self._model(spec, entry)
        elif (base := _base_model(config)) and not (parent and _plugin_lowering(spec, entry)):
            spec.class_name = base
            spec.model = self._model(spec, entry)
            self.warnings.append(
                f"{name!r} is of the class {stored_class!r}, whose code is not in the file; kcc "
                "compiles the graph in its config, which is right unless the class overrides "
                "call() or predict_step()"
            )
        else:
            self._normalize(spec, entry, is_node)
        return spec

    def _new_spec(
        self, name: str, stored_class: str, config: dict[str, Any], parent: LayerSpec | None
    ) -> LayerSpec:
        path = f"{parent.path}/{name}" if parent and parent.parent else name
        spec = LayerSpec(name, path, stored_class, stored_class, dict(config), parent=parent)
        spec.trainable = bool(config.get("trainable", True))
        if parent:
            spec.path, spec.depth = self._paths.claim(path), parent.depth + 1
        if spec.depth > limits.MAX_MODEL_DEPTH:
            raise ConfigError(
                f"models are nested past the limit of {limits.MAX_MODEL_DEPTH} levels"
            )
        return spec

    def _model(self, spec: LayerSpec, entry: dict[str, Any]) -> ModelSpec:
        entries = expect_kind(spec.config.get("layers"), list, f"the layers of {spec.name!r}")
        if spec.class_name == "Sequential":
            model = self._sequential(spec, entries, entry.get("build_config"))
        else:
            layers = [self.layer(item, spec, is_node=True) for item in entries]
            model = join_functional(spec.config, layers, self.dialect)
            if merged := merge_replicas(model):
                model = merged
                self.warnings.append(
                    f"multi_gpu_model made {spec.name!r}; kcc runs the model inside it once, on "
                    "the whole batch"
                )
        if model.inlined_calls > limits.MAX_NODES:
            raise ConfigError(f"{spec.name!r} makes over the limit of {limits.MAX_NODES:,} calls")
        return model

    def _sequential(self, spec: LayerSpec, entries: list[Any], build_config: Any) -> ModelSpec:
        layers = [self.layer(item, spec) for item in entries]
        branches = []
        if layers and layers[0].class_name == "Merge":
            merged = layers[0].config.pop("layers", [])
            branches = [self._branch(spec, item) for item in expect_kind(merged, list, "branches")]
        built_for = spec.config.get("build_input_shape")
        if not built_for and isinstance(build_config, dict):
            built_for = build_config.get("input_shape")
        return join_sequential(layers, branches, plain_setting(built_for), self.dialect)

    def _branch(self, owner: LayerSpec, entry: Any) -> ModelSpec:
        """The layers of a merged model count as those of the Sequential that merges it."""
        config = expect_kind(entry, dict, "a merged model").get("config")
        if entry.get("class_name") not in _MODELS:
            return self._sequential(owner, [entry], None)
        if isinstance(config, list):
            return self._sequential(owner, config, None)
        entries = expect_kind(config, dict, "a merged model's config").get("layers")
        expect_kind(entries, list, "a merged model's layers")
        if entry["class_name"] == "Sequential":
            return self._sequential(owner, entries, None)
        return join_functional(config, [self.layer(item, owner) for item in entries], self.dialect)

    def _normalize(self, spec: LayerSpec, entry: dict[str, Any], is_node: bool) -> None:
        module = entry.get("module")
        spec.module = str(module or "")
        spec.is_op = is_node and self._is_op(spec, module)
        spec.takes_objects = spec.is_op or spec.class_name in _TAKE_OBJECTS
        if spec.is_op and module:
            spec.config["module"] = module
        if not spec.takes_objects:
            spec.config = {key: plain_setting(value) for key, value in spec.config.items()}
        spec.lowering = None if BUILT_IN in entry else _plugin_lowering(spec, entry)
        if spec.lowering or _is_foreign(entry):
            return
        spec.class_name = semantics.RENAMED_CLASSES.get(spec.class_name, spec.class_name)
        if self._keras1:
            self._keras1.normalize(spec)
        key = KERAS_OP if spec.is_op else spec.class_name
        spec.lowering = None if spec.is_input or BUILT_IN in entry else PLUGIN_LOWERINGS.get(key)
        table = None if spec.is_input or spec.lowering else self._find_table(key)
        if table:
            spec.lowering = table.lowerings[key]
        if not spec.takes_objects:
            self.warnings += semantics.normalize_activations(spec, self.dialect)
        semantics.table.normalize(key, spec.config, self.dialect)
        if table:
            table.normalize(key, spec.config, self.dialect)
        if table and self.dialect.backend == TFJS:
            from kcc.compiler.keras.dialects import tfjs

            tfjs.normalize(spec, self._architecture)

    def _is_op(self, spec: LayerSpec, module: Any) -> bool:
        if self.dialect.version < (3,) or spec.is_input:
            return False
        if module is None:  # HDF5 records no module
            return "trainable" not in spec.config and not self._names_only_a_layer(spec.class_name)
        return str(module).startswith(_OP_MODULES)

    def _names_only_a_layer(self, class_name: str) -> bool:
        """An op saves no `trainable`, but neither do a few layers, such as SpatialDropout."""
        from kcc.compiler.keras.functions.table import is_keras_op

        if class_name in PLUGIN_LOWERINGS:
            return True
        return not is_keras_op(class_name) and self._find_table(class_name) is not None


def _base_model(config: dict[str, Any]) -> str | None:
    """The kind of model whose whole graph a subclass's config holds, if it holds one."""
    if config.keys() >= _GRAPH_KEYS:
        return "Functional"
    layers = config.get("layers")
    first = layers[0] if isinstance(layers, list) and layers else None
    # A list of layers alone could be anything, such as the members of an ensemble.
    if not isinstance(first, dict) or first.get("class_name") != "InputLayer":
        return None
    return None if "inbound_nodes" in first else "Sequential"


def _plugin_lowering(spec: LayerSpec, entry: dict[str, Any]) -> Lowering | None:
    """A user's lowering, which gets the config as the file spells it."""
    names = (entry.get("registered_name"), spec.stored_class, spec.stored_class.rpartition(">")[2])
    lowering = next(filter(None, (PLUGIN_LOWERINGS.get(str(name)) for name in names)), None)
    if lowering and spec.is_op:
        from kcc.compiler.keras.functions.table import is_keras_op

        # One for a layer called "Add" is not meant for the op of that name.
        return None if is_keras_op(spec.class_name) else lowering
    return lowering


def _is_foreign(entry: dict[str, Any]) -> bool:
    """Whether the file says that a class is not Keras's, whatever its name."""
    module = entry.get("module")
    if module is None:
        return "module" in entry and bool(entry.get("registered_name"))
    return not is_keras_module(module)
