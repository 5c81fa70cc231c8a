"""Weighs a target's output against the model, and says so if it is far costlier."""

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
    is_open: bool
    """Whether some multiply-adds are missing, because they depend on an open size."""

    @staticmethod
    def of(costs: Iterable[Cost]) -> Tally:
        sizes: Counter[str] = Counter()
        work: Counter[str] = Counter()
        is_open = False
        for part in costs:
            count = cost.per_sample(part.multiply_adds)
            sizes[part.layer] += part.bytes
            work[part.layer] += count or 0
            is_open |= count is None
        return Tally(sizes, work, is_open)

    @property
    def work(self) -> int | None:
        return None if self.is_open else self.multiply_adds.total()


def tally_model(graph: Graph) -> Tally:
    """For a graph as it was loaded: its weights as float32, and the text of its architecture."""
    info = graph.info
    weights = [Cost(name, 4 * layer.parameters) for name, layer in info.layers.items()]
    text = Cost("", len(str(info.source_config or "")))
    return Tally.of([*(weights or cost.graph_constants(graph)), text, *cost.graph_work(graph)])


@dataclass(frozen=True)
class Overhead:
    info: ModelInfo
    model: Tally
    output: Tally
    bytes: int
    """The output's size: an estimate, until it is written."""
    native_target: str | None = None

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
        """The one that adds most. None if a writer wrote far more than its plan showed."""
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


def likeliest_native_first() -> list[str]:
    """ONNX has an op for nearly everything, so the search usually ends with it."""
    return sorted(targets(), key=lambda name: name != "onnx")
