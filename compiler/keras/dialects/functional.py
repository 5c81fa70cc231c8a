"""Joins the layers of a functional model, from the nodes of any Keras."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kcc.compiler import limits
from kcc.compiler.keras.dialects.semantics import (
    ATTENTION_ERASES_MASKS_SINCE,
    SAVED_MODE_LASTS_SINCE,
)
from kcc.compiler.keras.dialects.values import as_array, decode_argument, plain_setting
from kcc.compiler.keras.model import (
    Call,
    ConfigError,
    LayerSpec,
    ModelSpec,
    Ref,
    Terminal,
    brief,
    dicts_in,
    expect_kind,
    leaves,
    map_leaves,
)
from kcc.compiler.keras.stored import Dialect

_CONSTANT = "_CONSTANT_VALUE"
_OP_LAYERS = ("TFOpLambda", "SlicingOpLambda")
"""Keras passes these their first argument as it is, be it a list of one or a plain number."""


@dataclass(frozen=True)
class _Address:
    """A tensor as the file names it."""

    layer: str
    node: int
    tensor: int


def join_functional(
    config: dict[str, Any], layers: Sequence[LayerSpec], dialect: Dialect
) -> ModelSpec:
    """`layers` are those of the entries in `config["layers"]`."""
    entries = config["layers"]
    names = [str(entry.get("name", spec.name)) for entry, spec in zip(entries, layers, strict=True)]
    calls: dict[str, list[Call]] = {name: [] for name in names}
    reader = _NodeReader(calls)
    for name, entry, spec in zip(names, entries, layers, strict=True):
        if calls[name]:
            raise ConfigError(f"two layers are named {name!r}")
        nodes = expect_kind(entry.get("inbound_nodes", []), list, f"the inbound_nodes of {spec}")
        calls[name] = [Call(spec)] if spec.is_input else [reader.call(spec, n) for n in nodes]
    inputs = reader.terminals(config.get("input_layers"), "input_layers")
    outputs = reader.terminals(config.get("output_layers"), "output_layers")

    linker = _Linker(calls, reader.first_nodes, dialect)
    listed = [call for group in calls.values() for call in group]
    for call in listed:
        linker.link(call)
    sources = [_true_input(linker.terminal(*item), len(listed)) for item in inputs]
    given = {source.ref.call for source in sources}
    ordered = _schedule(listed, given)
    ends = [linker.terminal(*item) for item in outputs]
    if _order_matters(entries, layers, dialect):
        ordered = _schedule([*_as_keras_runs(ends, given), *ordered], given)
    return ModelSpec(list(layers), ordered, sources, ends)


def _true_input(end: Terminal, longest: int) -> Terminal:
    """Follows an input back to its InputLayer.

    Keras 1 may name a later layer as the input, if that layer returns its input unchanged.
    """
    for _ in range(longest):
        call = end.ref.call
        if call.layer.is_input:
            return end
        config = call.layer.config
        is_linear = call.layer.class_name == "Activation" and config.get("activation") == "linear"
        is_idle = call.layer.class_name == "Dropout" and not config.get("rate")
        source = next(iter(call.arguments), None)
        if not (is_linear or is_idle) or not isinstance(source, Ref):
            break
        end = Terminal(source.call.layer.name, source)
    raise ConfigError(f"{end.ref.call.layer} is among the inputs, but is no InputLayer")


class _NodeReader:
    def __init__(self, names: dict[str, Any]) -> None:
        self._names = names
        self.first_nodes: dict[str, int] = {}
        """For each layer, the lowest node number by which it is referred to."""

    def call(self, spec: LayerSpec, node: Any) -> Call:
        try:
            if isinstance(node, dict) and isinstance(node.get("kwargs"), dict) and "args" in node:
                arguments, keywords = self._modern(node)
            else:
                arguments, keywords = self._legacy(spec, node)
        except ConfigError as error:
            raise ConfigError(f"{spec}: {error}") from None
        return Call(spec, arguments, keywords)

    def terminals(self, structure: Any, what: str) -> list[tuple[str, _Address]]:
        """Each with its key if the model takes or gives a dict, else with its layer's name."""
        decoded = decode_argument(structure, self._triple)
        found = list(leaves(decoded))
        if not found or not all(isinstance(item, _Address) for item in found):
            raise ConfigError(f"{what} must list tensors, not {brief(structure)}")
        if isinstance(decoded, dict) and len(decoded) == len(found):
            return list(zip(sorted(map(str, decoded)), found, strict=True))
        return [(address.layer, address) for address in found]

    def _modern(self, node: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        arguments = decode_argument(node["args"], self._keras_tensor)
        if not isinstance(arguments, list | tuple):
            raise ConfigError(f"a call's arguments must be a list, not {brief(arguments)}")
        keywords = {k: decode_argument(v, self._keras_tensor) for k, v in node["kwargs"].items()}
        return list(arguments), keywords

    def _legacy(self, spec: LayerSpec, node: Any) -> tuple[list[Any], dict[str, Any]]:
        """Only the first argument is positional, and each of its entries repeats the keywords."""
        stored_keywords: list[Any] = []
        first = self._entries(spec, node, stored_keywords)
        if isinstance(first, list) and len(first) == 1 and spec.class_name not in _OP_LAYERS:
            first = first[0]
        keywords = expect_kind(next(iter(stored_keywords), None) or {}, dict, "a call's keywords")
        return [first], {k: decode_argument(v, self._known_triple) for k, v in keywords.items()}

    def _entries(self, spec: LayerSpec, node: Any, keywords: list[Any]) -> Any:
        node = plain_setting(node) if isinstance(node, dict) else node
        if isinstance(node, dict):
            return {key: self._entries(spec, item, keywords) for key, item in node.items()}
        expect_kind(node, list, "a node")
        if len(node) not in (3, 4) or not isinstance(node[0], str):
            return [self._entries(spec, item, keywords) for item in node]
        keywords += node[3:]
        if node[0] == _CONSTANT:
            constant = decode_argument(node[2], lambda _: None)
            return constant if spec.class_name in _OP_LAYERS else as_array(constant)
        return self._address(node[:3])

    def _keras_tensor(self, value: Any) -> _Address | None:
        if isinstance(value, dict) and value.get("class_name") == "__keras_tensor__":
            config = expect_kind(value.get("config"), dict, "a tensor")
            return self._address(plain_setting(config.get("keras_history")))
        return None

    def _triple(self, value: Any) -> _Address | None:
        return self._address(value) if _is_triple(value) else None

    def _known_triple(self, value: Any) -> _Address | None:
        return self._address(value) if _is_triple(value) and value[0] in self._names else None

    def _address(self, triple: Any) -> _Address:
        if not _is_triple(triple):
            raise ConfigError(f"{brief(triple)} does not name a tensor")
        address = _Address(*triple)
        lowest = self.first_nodes.get(address.layer, address.node)
        self.first_nodes[address.layer] = min(lowest, address.node)
        return address


def _is_triple(value: Any) -> bool:
    return isinstance(value, list | tuple) and [type(item) for item in value] == [str, int, int]


class _Linker:
    def __init__(
        self, calls: dict[str, list[Call]], first_nodes: dict[str, int], dialect: Dialect
    ) -> None:
        self._calls = calls
        self._first_nodes = first_nodes
        self._modern = dialect.version >= (3,)

    def link(self, call: Call) -> None:
        def resolve(item: Any) -> Any:
            return self._ref(item, call.layer, False) if isinstance(item, _Address) else item

        call.arguments = map_leaves(resolve, call.arguments)
        call.keywords = map_leaves(resolve, call.keywords)

    def terminal(self, name: str, address: _Address) -> Terminal:
        return Terminal(name, self._ref(address, "the model", True))

    def _ref(self, address: _Address, reader: object, is_terminal: bool) -> Ref:
        calls = self._calls.get(address.layer)
        if calls is None:
            raise ConfigError(f"{reader} refers to a layer {address.layer!r} that does not exist")
        node = address.node
        if calls and node > 0 and self._counts_from_one(address, calls[0].layer, is_terminal):
            node -= 1
        if not 0 <= node < len(calls) or not 0 <= address.tensor < limits.MAX_RESULTS:
            raise ConfigError(
                f"{reader} refers to result {address.tensor} of call {address.node} of "
                f"{address.layer!r}, which does not exist"
            )
        calls[node].results = max(calls[node].results, address.tensor + 1)
        return Ref(calls[node], address.tensor)

    def _counts_from_one(self, address: _Address, layer: LayerSpec, is_terminal: bool) -> bool:
        """Most kinds of nested model keep node 0 for their own graph, and do not save it."""
        if self._modern:
            return is_terminal and layer.class_name == "Functional"
        may_be_model = layer.model is not None or "layers" in layer.config or layer.traced
        return may_be_model and self._first_nodes[address.layer] == 1


def _schedule(calls: Sequence[Call], inputs: set[Call]) -> list[Call]:
    """The calls in the file's order, except that each comes after those that it reads."""
    order: list[Call] = []
    done, started = set(inputs), set()
    for root in calls:
        stack = [] if root.layer.is_input else [root]
        while stack:
            call = stack[-1]
            if call in done:
                stack.pop()
            elif call in started:
                done.add(call)
                order.append(stack.pop())
            else:
                started.add(call)
                stack += reversed(_unmet(call, done, started))
    return order


def _order_matters(entries: Any, layers: Sequence[LayerSpec], dialect: Dialect) -> bool:
    """Whether a call changes what later ones see: by a saved mode, or by erasing a mask."""
    if dialect.version < ATTENTION_ERASES_MASKS_SINCE:
        return False
    # Traced code may hold an attention that no config shows.
    return any(part.traced for layer in layers for part in layer.walk()) or any(
        item.get("class_name") == "MultiHeadAttention"
        or ("training" in item and dialect.version >= SAVED_MODE_LASTS_SINCE)
        for item in dicts_in(entries)
    )


def _as_keras_runs(outputs: Sequence[Terminal], inputs: set[Call]) -> list[Call]:
    """The order in which Keras runs the calls: the farthest from the outputs first.

    Ties go in the order that a walk back from the outputs finds them.
    """
    depths: dict[Call, int] = {}
    layer_depths: dict[LayerSpec, int] = {}
    for call in reversed(_schedule([end.ref.call for end in outputs], inputs)):
        depth = max(depths.get(call, 0), layer_depths.get(call.layer, 0))
        depths[call] = layer_depths[call.layer] = depth
        for source in _sources(call):
            depths[source] = max(depths.get(source, 0), depth + 1)
    return sorted(depths, key=lambda call: -depths[call])


def _sources(call: Call) -> list[Call]:
    return [item.call for item in leaves([call.arguments, call.keywords]) if isinstance(item, Ref)]


def _unmet(call: Call, done: set[Call], started: set[Call]) -> list[Call]:
    unmet = [source for source in _sources(call) if source not in done]
    for other in unmet:
        if other in started:
            raise ConfigError(f"{call.layer} is part of a cycle")
        if other.layer.is_input:
            raise ConfigError(f"{call.layer} reads {other.layer}, which is not among the inputs")
    return unmet
