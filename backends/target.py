"""What a target is: a table of the ops that it takes, passes of its own, and a writer."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from kcc.backends import cost
from kcc.backends.common.op_table import OpTable
from kcc.backends.cost import Cost
from kcc.backends.output import Destination
from kcc.backends.settings import Settings
from kcc.compiler import ops
from kcc.compiler.errors import InputError
from kcc.compiler.ir.graph import Graph, Node, Port
from kcc.compiler.ir.types import Array, Dim, inverse
from kcc.passes.driver import Rule
from kcc.passes.manager import Pass
from kcc.passes.pipeline import PREPARE
from kcc.passes.target_info import TargetInfo


@dataclass(frozen=True)
class PortInfo:
    """How to call an artifact: its tensor is `keras_tensor.transpose(axes).reshape(shape)`."""

    name: str
    dtype: str
    axes: tuple[int, ...]
    shape: tuple[int, ...]
    """With -1 for the batch, and for any other size left dynamic."""
    state: str = ""
    """The same on the input and the output that carry one recurrent state."""
    scale: float | None = None
    """For an int8 port, whose integers stand for `scale * (integer - zero_point)`."""
    zero_point: int = 0

    @staticmethod
    def of(
        port: Port, name: str = "", shape: Sequence[Dim] | None = None, dtype: str = ""
    ) -> PortInfo:
        """A graph's port, with whatever the artifact has differently."""
        dims = port.value.shape if shape is None else shape
        sizes = tuple(dim if isinstance(dim, int) else -1 for dim in dims)
        return PortInfo(
            name or port.name, dtype or str(port.value.type.dtype), port.perm, sizes, port.state
        )

    def on_grid(self, grid: ops.FakeQuantize | None) -> PortInfo:
        """The same port as int8, if it has a grid."""
        if grid is None:
            return self
        return replace(self, dtype="int8", scale=grid.scale, zero_point=grid.zero_point)

    def from_keras(self, array: Array) -> Array:
        """A tensor in Keras's layout, as the artifact wants it."""
        if self.scale:
            grid = ops.FakeQuantize(self.scale, self.zero_point)
            array = grid.integers(np.asarray(array, np.float32))
        moved = np.asarray(array).astype(self.dtype).transpose(self.axes)
        shape = list(self.shape)
        dynamic_axes = [axis for axis, size in enumerate(shape) if size == -1]
        if len(dynamic_axes) > 1:
            # Several dynamic sizes: the port is the transposed tensor, but for axes of size 1.
            wide = [axis for axis, size in enumerate(shape) if size != 1]
            for axis, size in zip(
                wide, _matching(moved.shape, [shape[a] for a in wide]), strict=True
            ):
                shape[axis] = size
        return np.asarray(moved.reshape(shape), order="C")

    def to_keras(self, array: Array, keras_shape: Sequence[int]) -> Array:
        """The artifact's tensor in Keras's layout, where it has `keras_shape`."""
        if self.scale:
            array = (np.asarray(array, np.float32) - self.zero_point) * np.float32(self.scale)
        moved = np.reshape(array, [keras_shape[axis] for axis in self.axes])
        return moved.transpose(inverse(self.axes))


def _matching(sizes: Sequence[int], declared: Sequence[int]) -> list[int]:
    """`sizes` without as many of its 1s as it takes to fit `declared`, where -1 is any size."""
    ones = [axis for axis, size in enumerate(sizes) if size == 1]
    for dropped in itertools.combinations(reversed(ones), max(len(sizes) - len(declared), 0)):
        kept = [size for axis, size in enumerate(sizes) if axis not in dropped]
        if len(kept) == len(declared) and all(
            d in (-1, k) for d, k in zip(declared, kept, strict=True)
        ):
            return kept
    raise InputError(f"a tensor of shape {tuple(sizes)} does not fit sizes {tuple(declared)}")


@dataclass(frozen=True)
class Program:
    """A model ready to be written. `write` reads the weights, and may be called more than once."""

    inputs: Sequence[PortInfo]
    outputs: Sequence[PortInfo]
    write: Callable[[Destination], None]
    layers: Sequence[Mapping[str, Any]] = ()
    """The artifact's own layers, each with the keys of a `LayerInfo`."""
    details: dict[str, Any] = field(default_factory=dict)
    """Further entries for the report."""
    costs: Sequence[Cost] | None = None
    """From a writer that builds more than its graph and its `layers` show."""

    def feeds(self, inputs: Sequence[Array]) -> dict[str, Array]:
        """The inputs of `execute` by the names of their ports, and in those ports' types."""
        return {p.name: x.astype(p.dtype) for p, x in zip(self.inputs, inputs, strict=True)}


class Target(TargetInfo):
    """Subclass this, give a `table` and `emit`, and register it with `@target`."""

    table: OpTable | None = None
    """Without one, give `why_illegal` and `rewrites`; the target gets no default decompositions."""

    early_passes: Sequence[Pass] = ()
    """They run just before the graph is first legalized."""
    late_passes: Sequence[Pass] = ()
    """They run on the legal graph, after its fusions, and must leave it legal."""

    supports_training: bool = False
    supports_state: bool = False
    """Whether it takes the extra ports of `--stateful`."""
    one_step_when_stateful: bool = False
    """Whether `--stateful` also cuts every recurrent layer down to one step per call."""
    layer_bytes: int = 90
    """About what one of the artifact's layers takes up, without its weights and operands."""
    shares_weights: bool = False
    """Whether a tensor that several of its layers list is stored only once."""
    unrolls_evenly: bool = False
    """Whether every step of an unrolled layer costs the same, and it takes any number of them.
    The summary then writes out only a few."""
    why_not_run: str = ""
    """What `--verify` says if `execute` gives None."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def why_illegal(self, node: Node) -> str | None:
        if self.table is None:
            raise NotImplementedError("a target needs a table, or a why_illegal of its own")
        return self.table.why_illegal(node, self.settings)

    @property
    def decompositions(self) -> Sequence[Rule]:
        return self.table.decompositions if isinstance(self.table, OpTable) else ()

    def all_early_passes(self) -> Sequence[Pass]:
        """`early_passes`, and then `prepare` if the target has its own."""
        if type(self).prepare is Target.prepare:
            return self.early_passes

        def prepare(graph: Graph) -> None:
            self.prepare(graph)
            graph.remove_dead(graph.nodes())

        own = replace(PREPARE, function=prepare, changes_results=self.prepare_changes_results)
        return [*self.early_passes, own]

    def prepare(self, graph: Graph) -> None:
        """The short way to have one early pass, which is named "prepare"."""

    @property
    def prepare_changes_results(self) -> bool:
        """Whether the user asked `prepare` for other results than Keras's, such as logits."""
        return False

    def emit(self, graph: Graph) -> Program:
        """Plans the artifact for a legal graph, with ports in the graph's order.

        It may raise `UnsupportedError`, and call `graph.warn`.
        """
        raise NotImplementedError

    def costs(self, graph: Graph, program: Program) -> Iterable[Cost]:
        """What the artifact takes to store and to run, without reading a weight."""
        if program.costs is not None:
            return program.costs
        is_listed = not self.shares_weights and any(x.get("tensors") for x in program.layers)
        number_bytes = (2 if self.settings.compress_f16 else 4) if is_listed else 0
        stored = [*cost.listed_layers(graph, program.layers, self.layer_bytes, number_bytes)]
        if not is_listed:
            stored += cost.graph_constants(graph)
        return [*stored, *cost.graph_work(graph)]

    def check_output(self, path: Path) -> None:
        """Raises `InputError` if what is at `path` must not be replaced."""

    def execute(self, path: Path, program: Program, inputs: Sequence[Array]) -> list[Array] | None:
        """Runs a written artifact for `--verify`, on tensors shaped as its ports say.

        None means that this target cannot be run in-process.
        """
        return None
