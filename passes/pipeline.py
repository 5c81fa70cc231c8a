"""Which passes run, and in what order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from kcc.compiler.errors import UsageError, unknown_name
from kcc.passes.manager import Pass
from kcc.passes.placement import LOWER, with_added
from kcc.passes.quantization import steps as int8
from kcc.passes.quantization.options import Quantization
from kcc.passes.registry import PLUGIN_PASSES
from kcc.passes.target_info import TargetInfo
from kcc.passes.transforms.assign_layout import assign_layout
from kcc.passes.transforms.canonicalize import canonicalize
from kcc.passes.transforms.cleanup import cleanup
from kcc.passes.transforms.compress_f16 import compress_f16
from kcc.passes.transforms.cse import cse
from kcc.passes.transforms.elide_flatten import elide_flatten
from kcc.passes.transforms.fold_constants import fold_constants
from kcc.passes.transforms.fold_scale import fold_scale
from kcc.passes.transforms.fuse_activation import fuse_activation
from kcc.passes.transforms.fuse_batchnorm import fuse_batchnorm
from kcc.passes.transforms.fuse_loads import fuse_loads
from kcc.passes.transforms.fuse_pad import fuse_pad
from kcc.passes.transforms.insert_input import insert_input
from kcc.passes.transforms.legalize import legalize
from kcc.passes.transforms.one_step import one_step
from kcc.passes.transforms.simplify import simplify
from kcc.passes.transforms.toposort import toposort
from kcc.passes.transforms.trim import trim

PassLike = str | Pass | Callable[..., object]
AddedPass = PassLike | tuple[PassLike, str]
"""A pass; or a pass, and the name of the one that it follows."""

PREPARE = Pass("prepare", lambda graph: None, preserves_training=True, needs_target=True)
"""Stands for a target's early passes, whatever their own names."""
PREPARE.function.__doc__ = "Makes the changes that a target asks for before it is legalized."


class Step(NamedTuple):
    """A place in the pipeline, and when the pass there runs."""

    pass_: Pass
    level: int = 0
    """The lowest -O level that runs it. `--passes` leaves only level 0."""
    required: bool = False
    """Whether the output would not be sound without it."""
    flag: str = ""
    """The option that asks for it, if one must."""
    asked: bool = True

    @property
    def condition(self) -> str:
        needs = [f"-O{self.level}"] * bool(self.level) + ["--target"] * self.pass_.needs_target
        return self.flag or " and ".join(needs) or "always"


@dataclass(frozen=True)
class Pipeline:
    """`chosen` takes the place of the passes that the -O level would choose. `added` join them."""

    opt_level: int = 2
    target: TargetInfo | None = None
    training: bool = False
    compress_f16: bool = False
    one_step: bool = False
    chosen: Sequence[PassLike] | None = None
    disabled: Sequence[str] = ()
    early_passes: Sequence[Pass] = ()
    late_passes: Sequence[Pass] = ()
    added: Sequence[AddedPass] = ()
    quantization: Quantization | None = None

    def _stages(self) -> tuple[list[Step], list[Step]]:
        """The whole pipeline. `--passes` go between its two stages."""
        asked = self.quantization
        weights = partial(Step, flag="--quantize", asked=bool(asked))
        full = partial(Step, flag="--quantize int8", asked=bool(asked and asked.activations))
        data = partial(Step, flag="--calibrate", asked=bool(asked and asked.data))
        optimizing = [
            Step(insert_input, required=True),
            Step(elide_flatten, level=1),
            Step(toposort),
            Step(trim, required=True),
            Step(one_step, required=True, flag="--stateful", asked=self.one_step),
            data(int8.check_calibration, required=True),
            Step(fuse_batchnorm, level=1),
            Step(fold_constants, level=2),
            Step(simplify, level=2),
            Step(cse, level=2),
            Step(fuse_pad, level=2),
            Step(fold_scale, level=2),
            Step(canonicalize, level=2),
        ]
        lowering = [
            full(int8.prepare_int8, required=True),
            *self._early_steps(),
            Step(legalize, required=True),
            Step(assign_layout, required=True),
            Step(legalize, required=True),
            Step(cleanup, level=2),
            full(int8.equalize),
            full(int8.calibrate, required=True),
            full(int8.clip_ranges),
            Step(fuse_activation, level=1),
            weights(int8.quantize_weights, required=True),
            full(int8.correct_biases),
            data(int8.measure_error),
            Step(fuse_loads, level=1),
            *(Step(each, required=True) for each in self.late_passes),
            Step(compress_f16, flag="--compress-f16", asked=self.compress_f16),
            Step(toposort),
        ]
        return _overridden(optimizing), _overridden(lowering)

    def _early_steps(self) -> list[Step]:
        *others, last = self.early_passes or [PREPARE]
        last = replace(last, aliases=(*last.aliases, PREPARE.name))
        asked = bool(self.early_passes)
        return [Step(each, required=True, asked=asked) for each in (*others, last)]

    def steps(self) -> list[Step]:
        """Every step that there is, whether it will run or not, and then the plugins' passes."""
        built_in = [step for stage in self._stages() for step in stage]
        placed = {name for step in built_in for name in step.pass_.names}
        extra = [each for name, each in PLUGIN_PASSES.items() if name not in placed]
        return [*built_in, *(Step(each, flag="--add-pass", asked=False) for each in extra)]

    def find(self, wanted: PassLike) -> Pass:
        if isinstance(wanted, str):
            return self._step(wanted).pass_
        if isinstance(wanted, Pass):
            return wanted
        if not callable(wanted):
            raise UsageError(f"a pass is a name or a function of a graph, not {wanted!r}")
        registered = (known for known in PLUGIN_PASSES.values() if known.function is wanted)
        return next(registered, Pass(getattr(wanted, "__name__", "pass"), wanted))

    def passes(self) -> list[Pass]:
        """Those that will run, in order."""
        for name in self.disabled:
            if self._step(name).required:
                raise UsageError(f"{name} cannot be disabled: the output would not be sound")
        chosen = [self.find(each) for each in self.chosen or ()]
        added = [self._added(each) for each in self.added]
        for each in (*chosen, *(new for new, _ in added)):
            if obstacle := self._obstacle(each):
                raise UsageError(f"{each.name} cannot run: {obstacle}")
            if self.quantizes(each):
                flag = self._step(each.name).flag
                raise UsageError(f"{each.name} runs at its own place; ask for it with {flag}")
        optimizing, lowering = self._stages()
        # A pass that needs a legal graph runs at its usual place, however it was asked for.
        placed = {s.pass_.name for s in lowering} & {p.name for p in chosen if p.needs_target}
        level = self.opt_level if self.chosen is None and not self._keeps_structure else 0
        before, after = (
            [s.pass_ for s in stage if s.pass_.name in placed or (s.asked and s.level <= level)]
            for stage in (optimizing, lowering)
        )
        before += [each for each in chosen if each.name not in placed]
        before, after = ([p for p in stage if not self._obstacle(p)] for stage in (before, after))
        for index, (new, anchor) in enumerate(added):
            earlier = replace(self, added=self.added[:index])
            if anchor not in ("", LOWER) and (reason := earlier.why_not(anchor)):
                raise UsageError(f"{new.name} cannot be added after {anchor}: {reason}")
        final = {each.name for each in (*self.late_passes, compress_f16) if self.target}
        final |= {int8.calibrate.name, int8.quantize_weights.name}
        return with_added([*before, *after], added, len(before), final)

    def reordering(self) -> str | None:
        """A warning, if the chosen passes do not simply run in the order given."""
        chosen = [self.find(each).name for each in self.chosen or ()]
        if len(chosen) < 2:
            return None
        always = {step.pass_.name for step in self._stages()[0] if step.required}
        optional = [name for name in chosen if name != toposort.name]
        planned = [each.name for each in replace(self, added=()).passes()]
        remaining = iter(planned)
        in_order = all(name in remaining for name in chosen)
        if in_order and sorted(optional, key=lambda name: name not in always) == optional:
            return None
        return (
            f"--passes {','.join(chosen)} runs as {','.join(planned)}, since some passes have "
            "fixed places; to put a pass after one of those, use --add-pass NAME@PASS"
        )

    def _added(self, wanted: AddedPass) -> tuple[Pass, str]:
        if isinstance(wanted, str):
            name, _, after = wanted.partition("@")
            return self.find(name), after
        if not isinstance(wanted, tuple):
            return self.find(wanted), ""
        if len(wanted) != 2 or not isinstance(wanted[1], str):
            raise UsageError(f"give a pass and the name of the one that it follows, not {wanted!r}")
        return self.find(wanted[0]), wanted[1]

    @property
    def _keeps_structure(self) -> bool:
        return self.target is not None and self.target.keeps_structure

    @staticmethod
    def quantizes(each: Pass) -> bool:
        """Whether it is one of the built-in steps of `--quantize`."""
        return each in vars(int8).values()

    def why_not(self, name: str) -> str | None:
        """Why the pass of this name will not run, or None if it will."""
        if any(name in each.names for each in self.passes()):
            return None
        step = self._step(name)
        if obstacle := self._obstacle(step.pass_):
            return obstacle
        if step.required and self.target and not self.quantizes(step.pass_):
            return "this target, with these options, has no use for it"
        if self.chosen is not None and (step.asked or step.flag == "--add-pass"):
            return "it is not among --passes"
        if step.level and self._keeps_structure:
            return "this target keeps the model's structure, so it runs only if --add-pass names it"
        return f"it runs only with {step.condition}"

    def _step(self, name: str) -> Step:
        steps = self.steps()
        if found := next((step for step in steps if name in step.pass_.names), None):
            return found
        names = list(dict.fromkeys(step.pass_.name for step in steps))
        raise UsageError(unknown_name("pass", name, names))

    def _obstacle(self, each: Pass) -> str | None:
        if any(name in self.disabled for name in each.names):
            return "--disable-pass names it"
        if each.needs_target and not self.target:
            return "it needs a --target"
        if each.name == compress_f16.name and self.target and not self.compress_f16:
            return "with a target, ask for it with --compress-f16"
        if self.training and not each.preserves_training:
            return "it does not preserve training, and --train is given"
        return None


def _overridden(steps: list[Step]) -> list[Step]:
    """With each pass that a plugin has registered in the place of its namesake."""

    def override(original: Pass) -> Pass:
        own = next((PLUGIN_PASSES[n] for n in original.names if n in PLUGIN_PASSES), None)
        return replace(own, aliases=original.names) if own else original

    return [step._replace(pass_=override(step.pass_)) for step in steps]
