"""Runs the passes and the target that the options choose. Every compile goes through here."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from kcc.backends.registry import TargetEntry, find_target, targets
from kcc.backends.settings import Settings
from kcc.backends.target import Program, Target
from kcc.compiler.errors import NoDataError, UnsupportedError, UsageError, cause_of
from kcc.compiler.ir import syntax
from kcc.compiler.ir.graph import Graph
from kcc.compiler.ir.large_integers import warn_of_large_integers
from kcc.missing_code import naming_sources
from kcc.overhead import Overhead, Tally, tally_model
from kcc.passes.abridgement import Abridgement
from kcc.passes.decompose.quantization import with_constant_kernels
from kcc.passes.manager import Context, Instrument, Pass, PassRecord, run_passes
from kcc.passes.pipeline import AddedPass, PassLike, Pipeline
from kcc.passes.quantization.options import Quantization
from kcc.plugins import load_installed_plugins

if TYPE_CHECKING:
    from kcc.passes.quantization.report import Report


@dataclass(frozen=True)
class Request:
    """The options of a compile. Without a target, only the passes run."""

    target: str | None = None
    opt_level: int = 2
    passes: Sequence[PassLike] | None = None
    disabled: Sequence[str] = ()
    settings: Settings = field(default_factory=Settings)
    target_options: Mapping[str, Any] = field(default_factory=dict)
    added: Sequence[AddedPass] = ()
    wants_remarks: bool = False


@dataclass(frozen=True)
class Result:
    """What `Compilation.run` made. `program` and `overhead` are None if it has no target."""

    compilation: Compilation
    graph: Graph
    records: Sequence[PassRecord]
    program: Program | None = None
    overhead: Overhead | None = None
    quantization: Report | None = None


class Compilation:
    """A request, checked before any model is read, and ready to run on any number of graphs."""

    def __init__(self, request: Request) -> None:
        settings = request.settings
        if request.opt_level not in (0, 1, 2):
            raise UsageError(f"the optimisation level is 0, 1 or 2, not {request.opt_level!r}")
        for names in (request.passes, request.disabled, request.added):
            if isinstance(names, str):
                raise UsageError(f"give passes as a list, such as [{names!r}]")
        if settings.batch_size is not None and settings.batch_size < 1:
            raise UsageError(f"the batch size must be at least 1, not {settings.batch_size}")
        if settings.quantization and (settings.compress_f16 or settings.train):
            other = "--train" if settings.train else "--compress-f16"
            raise UsageError(f"give --quantize or {other}, not both")
        self.request = request
        self.progress: Callable[[str], None] = lambda activity: None
        """Told what a long pass is doing."""
        self.abridgement: Abridgement | None = None
        self.entry: TargetEntry | None = None
        self.target: Target | None = None
        if request.target is not None:
            self.entry = find_target(request.target)
            self.target = self.entry.create(settings, request.target_options)
            _check_abilities(self.target)
        elif request.target_options:
            option = next(iter(request.target_options)).replace("_", "-")
            raise UsageError(f"--{option} is an option of a target; choose one with --target")
        self.pipeline = Pipeline(
            opt_level=request.opt_level,
            target=self.target,
            training=settings.train,
            compress_f16=settings.compress_f16,
            one_step=bool(settings.stateful and self.target and self.target.one_step_when_stateful),
            chosen=request.passes,
            added=request.added,
            disabled=request.disabled,
            quantization=settings.quantization,
            early_passes=self.target.all_early_passes() if self.target else (),
            late_passes=self.target.late_passes if self.target else (),
        )
        self.passes: list[Pass] = self.pipeline.passes()
        self._fresh_target = dict(vars(self.target)) if self.target else {}

    def __getstate__(self) -> tuple[Request, dict[str, Any]]:
        """A copy makes a new target, and gives it what the passes have noted in this one."""
        attributes: Any = self.target.__getstate__() if self.target else {}
        notes = {
            key: value
            for key, value in attributes.items()
            if value is not self._fresh_target.get(key, MISSING)
            or (isinstance(value, list | dict | set) and not hasattr(Target, key))
        }
        return self.request, notes

    def __setstate__(self, state: tuple[Request, dict[str, Any]]) -> None:
        request, notes = state
        load_installed_plugins()
        Compilation.__init__(self, request)
        if self.target:
            vars(self.target).update(notes)

    def run(
        self, graph: Graph, instruments: Sequence[Instrument] = (), baseline: Tally | None = None
    ) -> Result:
        """Runs the passes on `graph`, in place, and plans the target's output. Writes nothing.

        The output's cost is compared with that of `graph`, or with `baseline` if it is given.
        """
        if self.target is None:
            return self.transform(graph, instruments)
        baseline = baseline or tally_model(graph)
        result = self.transform(graph, instruments)
        program = self.emit(graph)
        overhead = Overhead.of(baseline, graph, self.target, program)
        return replace(result, program=program, overhead=overhead)

    def transform(self, graph: Graph, instruments: Sequence[Instrument] = ()) -> Result:
        """The first half of `run`: the passes."""
        settings = self.request.settings
        if settings.train and self.target and graph.info.container == syntax.CONTAINER:
            raise UsageError(
                f"{graph.info.source}: the text of a graph does not say how its weights train; "
                "leave out --train, or compile the model itself"
            )
        as_floats = self.entry is not None and self.entry.float_integers
        warn_of_large_integers(graph, self.request.target if as_floats else None)
        if reordering := self.pipeline.reordering():
            graph.warn(reordering)
        context = Context(self.target, settings.train, abridgement=self.abridgement)
        context.wants_remarks = self.request.wants_remarks
        report = None
        if settings.quantization:
            from kcc.passes.quantization.session import Session

            context.quantization = Session(graph, settings.quantization, self.target, self.progress)
            report = context.quantization.report
        with naming_sources(graph.info.source):
            records = run_passes(graph, self.passes, context, instruments)
        if settings.stateful and not any(port.state for port in graph.inputs):
            graph.warn("no layer is stateful, so --stateful changes nothing")
        return Result(self, graph, records, quantization=report)

    def emit(self, graph: Graph) -> Program:
        """The second half of `run`: the target's plan for a legal graph."""
        assert self.target is not None
        if any(port.state for port in graph.inputs) and not self.target.supports_state:
            raise UnsupportedError(f"the {self.target.name} target has no ports for a state")
        try:
            return self.target.emit(with_constant_kernels(graph))
        except UnsupportedError as error:
            if error.source or cause_of(error, NoDataError):  # it names its file
                raise
            raise graph.info.unsupported(
                error.message, error.refusals, error.hint, error.other_targets
            ) from error


def quantization_of(
    quantize: str | None, calibrate: Any, keep_float: str | None, int8_ports: bool = False
) -> Quantization | None:
    """From the flags of these names."""
    if quantize is None:
        if calibrate is not None or keep_float is not None or int8_ports:
            raise UsageError("--calibrate, --keep-float and --int8-ports are for --quantize")
        return None
    from kcc.calibration import calibration_data

    data = None if calibrate is None else calibration_data(calibrate)
    return Quantization(quantize, data, keep_float, int8_ports)


def _check_abilities(target: Target) -> None:
    settings = target.settings
    if settings.quantization and not target.supports_int8:
        able = [
            name for name, entry in targets().items() if entry.create(Settings(), {}).supports_int8
        ]
        raise UnsupportedError(
            f"the {target.name} target has no int8; leave out --quantize, "
            f"or choose --target {' or '.join(able)}"
        )
    features = (
        (settings.compress_f16, target.supports_f16, "has no float16", "--compress-f16"),
        (settings.train, target.supports_training, "is for inference only", "--train"),
        (settings.stateful, target.supports_state, "has no ports for a state", "--stateful"),
    )
    if unmet := {option: lack for asked, able, lack, option in features if asked and not able}:
        lacks, options = " and ".join(unmet.values()), " and ".join(unmet)
        raise UnsupportedError(f"the {target.name} target {lacks}; leave out {options}")
