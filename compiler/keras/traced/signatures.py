"""Lowers a whole SavedModel from one of its signatures."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from kcc.compiler.errors import UnsupportedError, UsageError, printable, unknown_name
from kcc.compiler.ir.graph import Graph, LayerOutput, Port, Value
from kcc.compiler.ir.model_info import KerasLayerInfo, ModelInfo
from kcc.compiler.ir.opaque import refuse_opaque
from kcc.compiler.ir.types import DType
from kcc.compiler.keras.containers.blob import damage_reported
from kcc.compiler.keras.lowering.ports import add_inputs
from kcc.compiler.keras.model import Call, LayerSpec, Names, Ref, Terminal
from kcc.compiler.keras.options import LoadOptions
from kcc.compiler.keras.stored import StoredGraph
from kcc.compiler.keras.traced.messages import REALS, TensorSpec
from kcc.compiler.keras.traced.program import KERAS_CALL, Program, Signature
from kcc.compiler.keras.traced.reasons import is_unknown
from kcc.compiler.keras.traced.translator import Translator

_DEFAULT = "serving_default"


def lower_signature(
    stored: StoredGraph,
    options: LoadOptions,
    info: ModelInfo,
    trim: re.Pattern[str] | None,
    for_config: bool = False,
) -> Graph:
    """With `for_config`, it must compute what the model's config describes."""
    info = replace(info, container=f"{info.container} (traced graph)")
    program, graph, names = Program(stored), Graph(info), Names()
    signature = program.signature(KERAS_CALL) if for_config else None
    signature = signature or _chosen(program, options.signature, graph, for_config)
    specs = list(signature.inputs.values())
    _add_inputs(graph, specs, options, names)
    given = {n: port.value for n, port in zip(signature.inputs, graph.inputs, strict=True)}
    arguments = {**given, **signature.captures}
    translator = Translator(program, graph, _fixed_batch(graph, specs))
    results = translator.run(
        signature.function, [arguments[n] for n in signature.function.parameters]
    )
    with damage_reported(stored.label):
        outputs = [(name, results[position]) for name, position in signature.outputs.items()]
    trimmed = _trimmed(translator, trim) if trim else []
    graph.info = replace(graph.info, layers=_layers(translator))
    for name, value in trimmed or outputs:
        graph.outputs.append(Port(names.claim(name), translator.for_inference(value)))
    if not graph.outputs:
        raise info.unsupported("its signature returns no tensor")
    translator.prune([port.value for port in graph.outputs])
    if trimmed:
        unused = [port.value.node for port in graph.inputs if not graph.is_used(port.value)]
        graph.inputs = [port for port in graph.inputs if port.value.node not in unused]
        graph.remove_dead(unused)
    _mark_outputs(translator)
    return graph


def _chosen(program: Program, name: str | None, graph: Graph, for_config: bool) -> Signature:
    known = program.signature_names()
    if for_config or (name is None and not known):
        raise graph.info.unsupported(
            "it holds no traced function to compile; save it with model.export(), or give "
            "tf.saved_model.save() its `signatures`"
        )
    listed = ", ".join(map(printable, known[:30]))
    if name is None and len(known) > 1 and _DEFAULT not in known:
        problem = f"it has several signatures; give --signature with one of {listed}"
        raise UsageError(f"{program.label}: {problem}")
    wanted = name if name is not None else _DEFAULT if _DEFAULT in known else known[0]
    if (signature := program.signature(wanted)) is None:
        raise UsageError(f"{program.label}: {unknown_name('signature', wanted, known)}")
    if name is None and set(known) - {wanted, "serve"}:  # Keras exports one under both names
        graph.warn(f"kcc compiles the signature {wanted!r}; --signature chooses among {listed}")
    return signature


def _add_inputs(
    graph: Graph, specs: Sequence[TensorSpec], options: LoadOptions, names: Names
) -> None:
    ends = []
    for spec in specs:
        if spec.dtype not in (*REALS, *DType) or spec.shape == ():
            kind = "a scalar, with no batch axis" if spec.shape == () else spec.dtype
            raise graph.info.unsupported(
                f"its input {spec.name!r} is {kind}, and kcc takes batches of floats, int32, "
                "int64, uint8 or bool; save a signature that takes those"
            )
        config = {"batch_shape": spec.shape and list(spec.shape), "dtype": str(spec.dtype)}
        layer = LayerSpec(spec.name, spec.name, "InputLayer", "InputLayer", config)
        ends.append(Terminal(spec.name, Ref(Call(layer))))
    add_inputs(graph, ends, options, names)
    refuse_opaque(graph, [port.value for port in graph.inputs if is_unknown(port.value)])
    for spec, port in zip(specs, graph.inputs, strict=True):
        if not spec.takes(port.value.type):
            raise UsageError(
                f"{graph.info.source}: its functions were traced for an input {spec.name!r} of "
                f"shape {spec.shape}, so --input-shape can fix only the sizes that are None"
            )


def _fixed_batch(graph: Graph, specs: Sequence[TensorSpec]) -> int | None:
    sizes = {spec.shape[0] if spec.shape else None for spec in specs}
    if len(sizes) > 1:
        raise UnsupportedError(
            f"{graph.info.source}: kcc takes the first axis of every input for the batch, but "
            "those of this signature's inputs differ; save one in which each is None"
        )
    return next(iter(sizes), None)


def _trimmed(translator: Translator, pattern: re.Pattern[str]) -> list[tuple[str, Value]]:
    """A nested scope is matched whole, or, if nothing else matches, by its last name."""
    scopes = translator.returned
    matched = [scope for scope in scopes if pattern.match(scope)]
    matched = matched or [scope for scope in scopes if pattern.match(scope.rpartition("/")[2])]
    if not matched:
        translator.graph.warn(f"--trim {pattern.pattern!r} matches no layer, so all are kept")
    return [(scope, value) for scope in matched for value in scopes[scope]]


def _layers(translator: Translator) -> dict[str, KerasLayerInfo]:
    """Each scope stands for a layer, whose class is the op that gives its result."""
    parameters: Counter[str] = Counter()
    for weight, scope in translator.readers.items():
        parameters[scope] += weight.size
    layers = {
        x.name: KerasLayerInfo(x.name, "InputLayer", (x.value.type,))
        for x in translator.graph.inputs
    }
    for scope in dict.fromkeys(node.origin for node in translator.added):
        made = translator.returned.get(scope, {})
        if made or parameters[scope]:
            types = tuple(value.type for value in made)
            op = next(reversed(made.values()), "")
            layers[scope] = KerasLayerInfo(scope, op, types, parameters[scope])
    return layers


def _mark_outputs(translator: Translator) -> None:
    for scope, made in translator.returned.items():
        for position, value in enumerate(made):
            if value.node in translator.graph:
                value.layer_outputs.append(LayerOutput(scope, position))
