"""Lowers a layer that kcc does not know from the function that tf.keras traced for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from kcc.compiler.errors import UnsupportedError, printable
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Value
from kcc.compiler.ir.types import BATCH
from kcc.compiler.keras.containers.blob import damage_reported
from kcc.compiler.keras.model import LayerSpec, leaves
from kcc.compiler.keras.stored import StoredGraph
from kcc.compiler.keras.traced.messages import TensorSpec, specs_in
from kcc.compiler.keras.traced.program import KERAS_CALL, Program, Trace
from kcc.compiler.keras.traced.reasons import faults
from kcc.compiler.keras.traced.translator import Translator


class TracedLayers:
    def __init__(self, stored: StoredGraph) -> None:
        self._stored = stored
        self._program = Program(stored)

    def lower(
        self,
        spec: LayerSpec,
        b: Builder,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        has_mask: bool,
    ) -> list[Value] | None:
        """The results of a call, or None if it was not traced. `keywords` has `training`."""
        with damage_reported(self._stored.label):
            found = self._trace(spec, arguments, keywords)
            if found is None:
                return None
            trace, pairs = found
            captures, may_mask = self._program.captures(trace), has_mask or self._has_masks
        if may_mask:
            raise UnsupportedError("its traced function does not show what becomes of masks")
        batches = {s.shape[0] for s, x in pairs if s.shape and x.shape[0] == BATCH}
        translator = Translator(self._program, b.graph, max(batches, key=bool, default=None))
        function = self._program.function(trace.function)
        results = translator.run(function, [*(x for _, x in pairs), *captures], spec.path)
        results = results[: len(specs_in(leaves(trace.results)))]
        for _, fault in faults(results)[:1]:
            translator.prune([])
            raise UnsupportedError(
                f"its traced function has the op {printable(fault.class_name)}: {fault.reason}"
            )
        results = [translator.for_inference(x) for x in results]
        translator.prune(results)
        b.added += translator.added
        if not spec.built:
            spec.variables, spec.sublayers = {}, {}
            spec.captured = sum(weight.size for weight in translator.readers)
        return results or None

    def _trace(
        self, spec: LayerSpec, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[Trace, list[tuple[TensorSpec, Value]]] | None:
        """The trace of such a call, and the tensor for each of its parameters."""
        layer = self._stored.layers().get(_names(spec))
        function = None if layer is None else self._program.children(layer).get("__call__")
        if function is None:
            return None
        defaults = self._program.parameter_defaults(function)
        given = _by_name(list(defaults), arguments, keywords)
        for trace in self._program.traces(function):
            traced = _by_name(list(defaults), *trace.arguments)
            training = traced.pop("training", given["training"])
            wanted = {name: given.get(name, defaults.get(name)) for name in traced}
            if bool(training) is not given["training"] or not _fits(traced, wanted):
                continue
            if all(given[name] is None for name in given.keys() - traced.keys() - {"training"}):
                pairs = (zip(leaves(traced[n]), leaves(wanted[n]), strict=True) for n in traced)
                return trace, [(s, x) for each in pairs for s, x in each if isinstance(x, Value)]
        return None

    @cached_property
    def _has_masks(self) -> bool:
        """Whether the model may use a mask, which an unknown layer could be the one to make.

        A layer's trace takes its mask as an argument. MultiHeadAttention finds it on the tensor.
        """
        program = self._program
        for number in self._stored.layers().values():
            children = program.children(number)
            if "_query_dense" in children and self._compares:
                return True
            if (function := children.get("__call__")) is None:
                continue
            names = list(program.parameter_defaults(function))
            for trace in program.traces(function):
                if specs_in(leaves(_by_name(names, *trace.arguments).get("mask"))):
                    return True
        return False

    @cached_property
    def _compares(self) -> bool:
        whole = self._program.signature(KERAS_CALL)
        return not whole or self._program.has_op(
            whole.function, "(Not)?Equal|Greater.*|Less.*|Cast"
        )


def _names(spec: LayerSpec) -> tuple[str, ...]:
    return (*_names(spec.parent), spec.name) if spec.parent else ()


def _by_name(
    names: Sequence[str], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[Any, Any]:
    """A call's arguments, in the order in which TensorFlow takes their tensors."""
    keys = [*names, *range(len(names), len(arguments))]
    return dict(zip(keys, arguments, strict=False)) | dict(sorted(keywords.items()))


def _fits(traced: Any, given: Any) -> bool:
    if isinstance(traced, TensorSpec):
        return isinstance(given, Value) and traced.takes(given.type)
    if isinstance(traced, dict) and isinstance(given, dict) and traced.keys() == given.keys():
        return all(_fits(traced[key], given[key]) for key in traced)
    if isinstance(traced, list) and isinstance(given, list | tuple) and len(traced) == len(given):
        return all(map(_fits, traced, given))
    return isinstance(given, int | float | str | None) and traced == given
