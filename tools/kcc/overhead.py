"""Compares the cost of a target's output with the model's, and warns if it is far higher."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from kcc.backends import cost
from kcc.backends.cost import Cost
from kcc.backends.registry import targets
from kcc.backends.target import Program, Target
from kcc.compiler.errors import printable
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.model_info import ModelInfo
from kcc.reporting import format_bytes

FAR_COSTLIER = 10
TRIVIAL_BYTES = 1 << 20
TRIVIAL_MULTIPLY_ADDS = 10_000_000


class Tally(NamedTuple):
    """Bytes, and multiply-adds for one sample, by Keras layer."""

    bytes: Counter[str]
    multiply_adds: Counter[str]
    is_dynamic: bool
    """Whether some multiply-adds are missing, because they depend on a dynamic dimension."""

    @staticmethod
    def of(costs: Iterable[Cost]) -> Tally:
        sizes: Counter[str] = Counter()
        work: Counter[str] = Counter()
        is_dynamic = False
        for part in costs:
            count = cost.per_sample(part.multiply_adds)
            sizes[part.layer] += part.bytes
            work[part.layer] += count or 0
            is_dynamic |= count is None
        return Tally(sizes, work, is_dynamic)

    @property
    def work(self) -> int | None:
        return None if self.is_dynamic else self.multiply_adds.total()


def tally_model(graph: Graph) -> Tally:
    """For a graph as it was loaded: its weights as float32, and the text of its architecture."""
    info = graph.info
    weights = [Cost(name, 4 * layer.parameters) for name, layer in info.layers.items()]
    text = Cost("", len(str(info.source_config or "")))
    return Tally.of([*(weights or cost.graph_constants(graph)), text, *cost.graph_work(graph)])


@dataclass(frozen=True)
class Overhead:
    """The cost of a target's output, beside that of the model."""

    info: ModelInfo
    model: Tally
    output: Tally
    bytes: int
    """The output's size: an estimate, until it is written."""
    native_target: str | None = None
    """Another target whose output is not far costlier than the model, if one was found."""

    @staticmethod
    def of(model: Tally, graph: Graph, target: Target, program: Program) -> Overhead:
        output = Tally.of(target.costs(graph, program))
        return Overhead(graph.info, model, output, output.bytes.total())

    @property
    def is_large(self) -> bool:
        return self.bytes > max(TRIVIAL_BYTES, FAR_COSTLIER * self.model.bytes.total())

    @property
    def is_slow(self) -> bool:
        needed, done = self.model.work, self.output.work
        if needed is None or done is None:
            return False
        return done > max(TRIVIAL_MULTIPLY_ADDS, FAR_COSTLIER * needed)

    @property
    def is_costly(self) -> bool:
        return self.is_large or self.is_slow

    @property
    def layer_at_fault(self) -> str | None:
        """The layer that adds the most cost. None if the estimates cannot explain the size."""
        if self.is_large and 2 * self.output.bytes.total() > self.bytes:
            added = self.output.bytes - self.model.bytes
        elif self.is_slow:
            added = self.output.multiply_adds - self.model.multiply_adds
        else:
            return None
        return next((layer for layer, _ in added.most_common() if layer), None)

    @property
    def warning(self) -> str | None:
        if not self.is_costly:
            return None
        figures = f"{format_bytes(self.bytes)} against {format_bytes(self.model.bytes.total())}"
        if self.model.work is not None and self.output.work is not None:
            figures += (
                f", and {self.output.work:,} multiply-adds for a sample against {self.model.work:,}"
            )
        parts = [f"the output is far costlier than the model: {figures}"]
        if layer := self.layer_at_fault:
            kind = printable(self.info.class_of(layer))
            parts.append(f"layer {layer!r}{f' ({kind})' if kind else ''} adds the most")
        if self.native_target:
            return "; ".join([*parts, f"--target {self.native_target} takes it natively"])
        return "; ".join([*parts, "no other target takes it natively with these flags"])

    def as_json(self) -> dict[str, Any]:
        return {
            "costly": self.is_costly,
            "bytes": self.bytes,
            "model_bytes": self.model.bytes.total(),
            "multiply_adds": self.output.work,
            "model_multiply_adds": self.model.work,
            "layer": self.layer_at_fault,
            "native_target": self.native_target if self.is_costly else None,
            "warning": self.warning,
        }


def likeliest_native_first(costly: str) -> list[str]:
    """The costly target's successor, and then ONNX, which has an op for nearly everything."""
    successor = targets()[costly].successor
    return sorted(targets(), key=lambda name: (name != successor, name != "onnx"))
