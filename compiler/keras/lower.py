"""Lowers a stored Keras model to a graph."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from typing import Any

from kcc.compiler import ops
from kcc.compiler.errors import (
    DynamicSizeError,
    InputError,
    KccError,
    Refusal,
    TypeRuleError,
    UnsupportedError,
    UsageError,
)
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, Node, Port, Value, operands_first
from kcc.compiler.ir.model_info import KerasLayerInfo, ModelInfo
from kcc.compiler.ir.opaque import SOURCE_ADVICE, refuse_opaque
from kcc.compiler.ir.types import has_batch
from kcc.compiler.keras.containers.contents import text_of
from kcc.compiler.keras.dialects import namesakes
from kcc.compiler.keras.dialects.compile_config import read_training_spec
from kcc.compiler.keras.dialects.detect import (
    detect_dialect,
    other_possible_dialects,
    weights_dialect,
)
from kcc.compiler.keras.layers import find_table
from kcc.compiler.keras.lowering.differences import first_differences
from kcc.compiler.keras.lowering.faults import MisfitError
from kcc.compiler.keras.lowering.inliner import Inliner, Result, TracedLowering, as_value
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.lowering.parser import Parser
from kcc.compiler.keras.lowering.ports import StatePorts, add_inputs
from kcc.compiler.keras.lowering.precision import declared_type
from kcc.compiler.keras.model import ConfigError, LayerSpec, Names, dicts_in
from kcc.compiler.keras.options import LoadOptions
from kcc.compiler.keras.stored import Dialect, StoredModel
from kcc.compiler.keras.weights.binding import bind_weights

_Outputs = list[tuple[str, Any]]


def lower_model(stored: StoredModel, options: LoadOptions) -> Graph:
    """A layer that cannot be lowered becomes an `Opaque` node, for `trim` to delete or refuse."""
    graph = _from_config_or_trace(stored, options)
    _warn_of_short_inputs(graph)
    return graph


def _from_config_or_trace(stored: StoredModel, options: LoadOptions) -> Graph:
    if options.signature is not None and (stored.traced is None or options.code):
        raise UsageError(
            f"{stored.source}: --signature is for a SavedModel, without --weights or --source"
        )
    if options.starts_later and (stored.config is None or options.signature is not None):
        raise UsageError(
            f"{stored.source}: --start-at and --start-after name a layer of a Keras config, and "
            "a signature has none; save the model with model.save()"
        )
    if stored.traced is None or options.code or options.starts_later:
        return _from_config(stored, options)
    if stored.config is None or options.signature is not None:
        return _from_signature(stored, options, for_config=False)
    return _from_config_or_signature(stored, options)


def _from_config_or_signature(stored: StoredModel, options: LoadOptions) -> Graph:
    """A SavedModel's traced graph serves where its config does not, as for a subclassed model."""
    try:
        graph = _from_config(stored, options)
    except (UnsupportedError, InputError) as error:
        traced = _traced_instead(stored, options)
        if traced and not _faults(traced):
            return traced
        if traced and isinstance(error, UnsupportedError):
            refusals = [*error.refusals, *_faults(traced)]
            raise UnsupportedError(error.headline, refusals, error.hint) from None
        raise
    traced = _traced_instead(stored, options) if _faults(graph) else None
    return traced if traced and not _faults(traced) else graph


def _traced_instead(stored: StoredModel, options: LoadOptions) -> Graph | None:
    try:
        return _from_signature(stored, options, for_config="layers" in stored.config["config"])
    except UsageError:
        if "layers" not in stored.config["config"]:
            raise
    except UnsupportedError:
        pass
    return None


def _faults(graph: Graph) -> list[Refusal]:
    nodes = operands_first(port.value.node for port in graph.outputs)
    unknown = [(node, node.op) for node in nodes if isinstance(node.op, ops.Opaque)]
    return [Refusal(node.origin, op.class_name, op.reason) for node, op in unknown if op.reason]


def _from_signature(stored: StoredModel, options: LoadOptions, for_config: bool) -> Graph:
    from kcc.compiler.keras.traced.signatures import lower_signature

    assert stored.traced
    name = text_of(stored.config and stored.config["config"], "name") or "model"
    info = replace(_model_info(stored, options, name, "tensorflow"), has_weights=True)
    return lower_signature(stored.traced, options, info, _compile_pattern(options.trim), for_config)


def _from_config(stored: StoredModel, options: LoadOptions) -> Graph:
    if stored.traced and any(x.get("vocabulary", ()) is None for x in dicts_in(stored.config)):
        from kcc.compiler.keras.traced.vocabularies import add_vocabularies

        add_vocabularies(stored.config, stored.traced)
    try:
        with options.code.active() if options.code else nullcontext():
            return _lower(stored, options)
    except (ConfigError, TypeRuleError) as error:
        hint = " (with this --input-shape)" if options.input_shapes else ""
        problem = f"the model is malformed{hint}: {error}"
        if isinstance(error, MisfitError) and namesakes.may_be_namesake(error.spec):
            problem = (
                f"{error}{hint}. If this is a class of your own with the name of one of Keras's, "
                f"{namesakes.plugin_advice(error.spec)}; otherwise the model is malformed"
            )
        raise InputError(f"{stored.source}: {problem}") from None
    except RecursionError:
        raise InputError(f"{stored.source}: the model's config is nested too deeply") from None


def _lower(stored: StoredModel, options: LoadOptions) -> Graph:
    dialect = detect_dialect(stored, options)
    graph, root, inliner = _build(stored, options, dialect)
    version_warnings = list(_version_warnings(stored, options, dialect, graph))
    for warning in version_warnings + inliner.parser.warnings:
        graph.warn(warning)
    _warn_of_namesakes(graph, root, dialect)
    try:
        saved_by = weights_dialect(stored, options, dialect)
        bind_weights(root.wraps or root, stored, options, saved_by, graph)
    except InputError as error:
        if not version_warnings:
            raise
        raise InputError(f"{error}\nOr the cause is that {version_warnings[0]}") from None
    inliner.keras_types.warn(graph)
    layers = {spec.path: _layer_info(spec, values) for spec, values in inliner.returned.items()}
    graph.info = replace(graph.info, layers=layers, training=read_training_spec(stored))
    return graph


def _build(
    stored: StoredModel, options: LoadOptions, dialect: Dialect
) -> tuple[Graph, LayerSpec, Inliner]:
    """The graph, before its variables have values."""
    pattern = _compile_pattern(options.trim)
    parser = Parser(stored, options, dialect, find_table)
    root = parser.layer(stored.config, None)
    if root.traced:
        root = options.code.as_model(root, stored.config, options)
    if root.model is None:
        reason = "a subclassed model's graph exists only in its Python code"
        raise UnsupportedError(
            f"{stored.source}: kcc cannot tell what this model computes",
            [Refusal(root.name, root.stored_class, reason)],
            f"{SOURCE_ADVICE} Or call its layers on a keras.Input, and save the functional model "
            "that this gives.",
        )
    graph = Graph(_model_info(stored, options, root.name, dialect.backend))
    names = Names()
    states = StatePorts(options.stateful, names)
    inliner = Inliner(graph, parser, states, options.inference, _traced_lowering(stored))
    starts = None
    if options.starts_later:
        from kcc.compiler.keras.lowering.starts import Starts

        starts = Starts(graph, root, options, names)
        inliner.cut = starts.cut
    add_inputs(graph, root.model.inputs, starts.other_options if starts else options, names)
    inputs = [Result(port.value) for port in graph.inputs]
    for end, result in zip(root.model.inputs, inputs, strict=True):
        result.keras_type = declared_type(end.ref.call.layer)
        inliner.record(end.ref.call.layer, [result])
    results = inliner.inline(root, inputs)
    outputs = [
        (end.name, result.value)
        for end, group in zip(root.model.outputs, results, strict=True)
        for result in group
    ]
    if options.code:
        options.code.settle(root, Layer(root, inliner, False))
    if root.wraps and root.wraps.result_names:
        outputs = [(name, x) for name, (_, x) in zip(root.wraps.result_names, outputs, strict=True)]
    trimmed = _trimmed_outputs(root, pattern, inliner) if pattern else []
    _add_outputs(graph, root, trimmed or outputs, names)
    if starts:
        starts.add_ports()
    elif shapeless := [x.value for x in inputs if x.is_unknown]:
        refuse_opaque(graph, [*shapeless, *(port.value for port in graph.outputs)])
    _close_ports(graph, inliner.states, bool(trimmed or starts))
    return graph, root, inliner


def _traced_lowering(stored: StoredModel) -> TracedLowering | None:
    """Reads a SavedModel's functions only when a layer needs its own."""

    @cache
    def opened() -> TracedLowering:
        from kcc.compiler.keras.traced.layers import TracedLayers

        assert stored.traced
        return TracedLayers(stored.traced).lower

    return (lambda *call: opened()(*call)) if stored.traced else None


def _version_warnings(
    stored: StoredModel, options: LoadOptions, dialect: Dialect, graph: Graph
) -> Iterator[str]:
    """If the release is a guess, lowers the model as other releases would and names differences."""
    for candidate in other_possible_dialects(stored, dialect):
        try:
            other = _build(stored, options, candidate)[0]
        except (KccError, ConfigError, TypeRuleError):
            continue  # then that release did not write it
        assumed, possible = (".".join(map(str, d.version)) for d in (dialect, candidate))
        if warning := release_warning(graph, other, assumed, possible):
            yield f"the file records no version of Keras, and {warning}"


def release_warning(graph: Graph, other: Graph, assumed: str, possible: str) -> str:
    """Says where the model's graphs under two releases differ, if they do."""
    layers = first_differences(graph, other)
    if not layers:
        return ""
    named = ", ".join(map(repr, layers[:3])) + (" and more" if layers[3:] else "")
    refusals = (n.op for n in other.nodes() if layers[0] in n.layers)
    reason = next((f" ({op.reason})" for op in refusals if isinstance(op, ops.Opaque)), "")
    return (
        f"kcc assumes {assumed}; the release {possible} fits it too, and differs at layer "
        f"{named}{reason}. Say which with --keras-version"
    )


def _warn_of_short_inputs(graph: Graph) -> None:
    """A slice of a dynamic axis may have a fixed size, which holds only for a long enough axis."""
    nodes = operands_first(port.value.node for port in graph.outputs)
    for node in nodes:
        if isinstance(op := node.op, ops.Loop):
            nodes += op.body.nodes()
        elif isinstance(op, ops.Slice) and (least := op.assumed_size(node.operands[0].type)):
            what, advice = "an axis", "; for shorter inputs, give their sizes with --input-shape"
            if has_batch([node.operands[0].shape[op.axis]]):
                what, advice = "the batch, which is an axis", ""
            graph.warn(
                f"layer {node.origin!r} slices {what} of dynamic size, and kcc takes that size "
                f"to be at least {least}{advice}"
            )


def _warn_of_namesakes(graph: Graph, root: LayerSpec, dialect: Dialect) -> None:
    """Warns once for each class that may be a user's own."""
    warned: set[str] = set()
    for spec in root.walk():
        warning = spec.built and spec.class_name not in warned and namesakes.warning(spec, dialect)
        if warning:
            warned.add(spec.class_name)
            graph.warn(warning)


def _model_info(stored: StoredModel, options: LoadOptions, name: str, backend: str) -> ModelInfo:
    return ModelInfo(
        name=name,
        source=stored.source,
        container=stored.container,
        keras_version=stored.keras_version,
        backend=backend,
        has_weights=stored.weights is not None or options.init_weights is not None,
        source_config=stored.config,
        compile_config=stored.compile_config,
        files=stored.files,
        checksums=stored.checksums,
    )


def _layer_info(spec: LayerSpec, returned: Sequence[Any]) -> KerasLayerInfo:
    """A nested model has no parameters of its own, since its layers are listed too."""
    parts = [] if spec.model else spec.walk()
    count = sum(math.prod(v.shape) for part in parts for v in part.variables.values())
    count += spec.captured or 0
    types = tuple(value.type for value in returned if isinstance(value, Value))
    return KerasLayerInfo(spec.path, spec.stored_class, types, count, spec.trains)


def _compile_pattern(pattern: str | None) -> re.Pattern[str] | None:
    try:
        return None if pattern is None else re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise UsageError(f"--trim {pattern!r} is no regular expression: {error}") from None


def _trimmed_outputs(root: LayerSpec, pattern: re.Pattern[str], inliner: Inliner) -> _Outputs:
    """A nested layer is matched as "model/layer", or, if nothing else matches, by its own name."""
    called = [spec for spec in root.walk() if spec in inliner.returned]
    matched = {spec for spec in called if pattern.match(spec.path)}
    matched = matched or {spec for spec in called if pattern.match(spec.name)}
    if not matched:
        inliner.graph.warn(f"--trim {pattern.pattern!r} matches no layer, so all are kept")
    inside = {part for spec in matched for part in spec.walk()[1:]}
    chosen = [spec for spec in called if spec in matched and spec not in inside]
    return [(spec.path, value) for spec in chosen for value in inliner.returned[spec]]


def _add_outputs(graph: Graph, root: LayerSpec, outputs: _Outputs, names: Names) -> None:
    has_own_loss = any(spec.class_name == "AddLoss" for spec in root.walk())
    for name, item in outputs:
        b = Builder(graph, (name,))
        try:
            value = as_value(b, item)
        except (UnsupportedError, DynamicSizeError) as error:
            value = b.add(ops.Opaque("", str(error), remedy=ops.Remedy.NONE))
        if has_own_loss:
            value = b.add(ops.TrainingEffect("a loss added with add_loss"), value)
        graph.outputs.append(Port(names.claim(name), value))


def _close_ports(graph: Graph, states: StatePorts, trimmed: bool) -> None:
    """Adds the ports of states, and drops the inputs that `--trim` or a start leaves unused."""
    if not trimmed and not states.first:
        states.close(graph, set())
        return
    needed = set(operands_first(port.value.node for port in graph.outputs))
    states.close(graph, needed)
    needed.update(operands_first(port.value.node for port in graph.outputs))
    unused = [port for port in graph.inputs if port.value.node not in needed]
    doomed: dict[Node, None] = {p.value.node: None for p in unused if trimmed or p.state}
    graph.inputs = [port for port in graph.inputs if port.value.node not in doomed]
    for node in graph.nodes():
        if any(operand.node in doomed for operand in node.operands):
            doomed[node] = None
    for node in reversed(doomed):
        graph.remove(node)
