"""The public functions. None prints, changes its arguments, or leaves a file open."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, overload

from kcc.artifact import Artifact
from kcc.backends.settings import Settings
from kcc.compilation import Compilation, Request, quantization_of
from kcc.compiler.errors import UsageError
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.verifier import require_sound
from kcc.compiler.keras.options import InputShape
from kcc.loading import LOAD_KEYWORDS, open_source
from kcc.passes.manager import Instrument, PassRecord
from kcc.passes.pipeline import AddedPass, PassLike
from kcc.plugins import load_installed_plugins
from kcc.survey import warn_of_cost

if TYPE_CHECKING:
    from kcc.verification.verifier import Verification
    from kcc.views.layer_table import LayerSummary


class LiveModel(Protocol):
    """A model of any Keras, in memory."""

    def to_json(self) -> Any: ...


PathLike = str | os.PathLike[str]
Model = Graph | PathLike | LiveModel
Observer = Callable[[PassRecord, Graph], object]


def load(
    model: Model,
    *,
    weights: PathLike | None = None,
    by_name: bool = False,
    keras_backend: str | None = None,
    dim_ordering: str | None = None,
    input_shape: InputShape | Sequence[InputShape] | Mapping[str, InputShape] | None = None,
    trim: str | None = None,
    stateful: bool = False,
    init_weights: int | None = None,
    keras_version: str | None = None,
    inference: bool = False,
    source: PathLike | Sequence[PathLike] | None = None,
    build: str | None = None,
    define: Mapping[str, object] | None = None,
    rename: Mapping[str, str] | None = None,
    signature: str | None = None,
    start_at: str | None = None,
    start_after: str | None = None,
) -> Graph:
    """Lowers a path, a URL, a JSON string or a live Keras model to a graph, not yet optimised.

    A file that `Graph.save` wrote gives the graph as it was saved.

    The keywords are the command line's flags. `input_shape` leaves out the batch: it is one shape,
    a shape for each input, or a mapping from input names. `source` is one Python file or notebook,
    or several, and kcc runs them. `define` maps the names of globals to their values.
    """
    load_installed_plugins()
    return open_source(
        model,
        weights=weights,
        by_name=by_name,
        keras_backend=keras_backend,
        dim_ordering=dim_ordering,
        input_shape=input_shape,
        trim=trim,
        start_at=start_at,
        start_after=start_after,
        stateful=stateful,
        init_weights=init_weights,
        keras_version=keras_version,
        inference=inference,
        source=source,
        build=build,
        define=define,
        rename=rename,
        signature=signature,
    )()


def optimize(
    graph: Graph,
    *,
    opt_level: int = 2,
    passes: Sequence[PassLike] | None = None,
    add_passes: Sequence[AddedPass] = (),
    train: bool = False,
    observe: Observer | None = None,
    quantize: str | None = None,
    calibrate: Any = None,
    keep_float: str | None = None,
) -> Graph:
    """A new graph, after the passes of `opt_level` or after `passes`: names or functions.

    `insert-input`, `toposort` and `trim` run in either case. Each of `add_passes` runs after the
    others, or is a pair of a pass and the name of the one that it follows. `observe` is called
    after each pass, with its record and a copy of the graph.
    """
    load_installed_plugins()
    settings = Settings(train=train, quantization=quantization_of(quantize, calibrate, keep_float))
    request = Request(None, opt_level, passes, (), settings, {}, add_passes, observe is not None)
    return Compilation(request).run(_as_graph(graph).copy(), _instruments(observe)).graph


def compile(
    model: Model,
    target: str,
    *,
    opt_level: int = 2,
    passes: Sequence[PassLike] | None = None,
    add_passes: Sequence[AddedPass] = (),
    disable_passes: Sequence[str] = (),
    batch_size: int | None = None,
    compress_f16: bool = False,
    stateful: bool = False,
    train: bool = False,
    observe: Observer | None = None,
    quantize: str | None = None,
    calibrate: Any = None,
    keep_float: str | None = None,
    int8_ports: bool = False,
    **options: Any,
) -> Artifact:
    """Compiles a graph, or anything that `load` takes, for a target.

    `options` are the keywords of `load` and the target's own options, such as `opset=13`.
    `calibrate` is a file, arrays, or an iterable of rows or batches.
    """
    load_installed_plugins()
    if not isinstance(target, str):
        raise UsageError(f"the target is a name, such as 'onnx', not {target!r}")
    for_loading = {key: options.pop(key) for key in LOAD_KEYWORDS if key in options}
    quantization = quantization_of(quantize, calibrate, keep_float, int8_ports)
    settings = Settings(None, batch_size, compress_f16, stateful, train, quantization)
    wants_remarks = observe is not None
    compilation = Compilation(
        Request(
            target, opt_level, passes, disable_passes, settings, options, add_passes, wants_remarks
        )
    )
    source = open_source(model, stateful=stateful, **for_loading)
    return Artifact(warn_of_cost(compilation.run(source(), _instruments(observe)), source), source)


@overload
def run(model: Model, *inputs: Any, layer: str | None = None) -> Any: ...
@overload
def run(model: Model, *inputs: Any, layer: Iterable[str]) -> dict[str, Any]: ...
def run(model: Model, *inputs: Any, layer: str | Iterable[str] | None = None) -> Any:
    """Evaluates a model with NumPy, on arrays in Keras's order or on one dict by input name.

    Returns an array, or a list of them if there are several outputs. With `layer`, it returns what
    that Keras layer or that node does; with a list of names, a dict of their results.
    """
    from kcc.running import run_graph, run_layers

    def unpacked(results: list[Any]) -> Any:
        return results[0] if len(results) == 1 else results

    graph = _as_graph(model)
    if layer is None:
        return unpacked(run_graph(graph, inputs))
    if isinstance(layer, str) or not isinstance(layer, Iterable):
        return unpacked(run_layers(graph, inputs, [layer])[layer])
    return {name: unpacked(found) for name, found in run_layers(graph, inputs, layer).items()}


def summary(model: Model) -> list[LayerSummary]:
    """The table of layers that `kcc MODEL` prints. For a changed graph, the figures are new."""
    from kcc.views.layer_table import layer_table

    return layer_table(_as_graph(model))


def verify(
    subject: Artifact | Model,
    *,
    recorded: PathLike | Mapping[str, Any] | None = None,
    tolerance: float | None = None,
) -> Verification:
    """Checks each pass, and an artifact's bytes, against the model as it was loaded.

    `recorded` holds inputs and outputs from Keras (`in_0`, `out_0`, ...) to check against as well.
    Raises `VerificationError`, which names the pass and the first layer that differs.
    """
    from kcc.verification.verifier import verify_passes

    if isinstance(subject, Artifact):
        return subject.verify(recorded=recorded, tolerance=tolerance)
    graph = _as_graph(subject).copy()
    return verify_passes(graph, Compilation(Request()), recorded, tolerance).result()


def draw(model: Model, *, format: str = "svg") -> str:
    """A picture of the graph, as "svg" (which needs Graphviz) or as "dot" source."""
    from kcc.compiler.ir.drawing import render_svg, to_dot
    from kcc.compiler.ir.snapshot import Snapshot

    if format not in ("svg", "dot"):
        raise UsageError(f"a picture's format is 'svg' or 'dot', not {format!r}")
    dot = to_dot(Snapshot.of(model if isinstance(model, Graph) else load(model)))
    return render_svg(dot) if format == "svg" else dot


def _as_graph(model: Model) -> Graph:
    return require_sound(model) if isinstance(model, Graph) else load(model)


def _instruments(observe: Observer | None) -> list[Instrument]:
    def show_copy(record: PassRecord, graph: Graph) -> None:
        assert observe is not None
        observe(record, graph.copy())

    return [] if observe is None else [show_copy]
