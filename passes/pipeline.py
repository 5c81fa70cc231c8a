"""Which passes run, and in what order."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kcc.compiler.errors import UsageError, unknown_name
from kcc.passes.manager import PASSES, Pass
from kcc.passes.target_info import TargetInfo

PassLike = str | Callable[..., object]

# The passes in order, each with the lowest -O level that runs it. `--passes` go between the two.
_EARLY = (
    ("insert-input", 0),
    ("elide-flatten", 1),
    ("toposort", 0),
    ("trim", 0),
    ("one-step", 0),
    ("fuse-batchnorm", 1),
    ("fold-constants", 2),
    ("simplify", 2),
    ("cse", 2),
    ("fuse-pad", 2),
    ("fold-scale", 2),
    ("settle", 2),
)
_LATE = (
    ("prepare", 0),
    ("legalize", 0),
    ("assign-layout", 0),
    ("legalize", 0),
    ("cleanup", 2),
    ("fuse-activation", 1),
    ("fuse-loads", 1),
    ("compress-f16", 0),
    ("toposort", 0),
)
_BUILT_IN = dict(_EARLY + _LATE)
_FLAGS = {"compress-f16": "--compress-f16", "one-step": "--stateful"}
_REQUIRED = ("insert-input", "trim", "prepare", "legalize", "assign-layout", "one-step")


def find_pass(wanted: PassLike) -> Pass:
    if not isinstance(wanted, str):
        if not callable(wanted):
            raise UsageError(f"a pass is a name or a function of a graph, not {wanted!r}")
        registered = (known for known in PASSES.values() if known.function is wanted)
        return next(registered, Pass(getattr(wanted, "__name__", "pass"), wanted))
    if wanted not in PASSES and wanted in _BUILT_IN:
        importlib.import_module(f"kcc.passes.{wanted.replace('-', '_')}")
    if wanted not in PASSES:
        raise UsageError(unknown_name("pass", wanted, [each.name for each in all_passes()]))
    return PASSES[wanted]


def all_passes() -> list[Pass]:
    built_in = [find_pass(name) for name in _BUILT_IN]
    return built_in + [each for name, each in PASSES.items() if name not in _BUILT_IN]


def when_it_runs(name: str) -> str:
    if name not in _BUILT_IN or name in _FLAGS:
        return _FLAGS.get(name, "--passes")
    conditions = [f"-O{_BUILT_IN[name]}"] * bool(_BUILT_IN[name])
    conditions += ["--target"] * find_pass(name).needs_target
    return " and ".join(conditions) or "always"


@dataclass(frozen=True)
class Pipeline:
    """`chosen` takes the place of the passes that the -O level would choose."""

    opt_level: int = 2
    target: TargetInfo | None = None
    training: bool = False
    compress_f16: bool = False
    one_step: bool = False
    chosen: Sequence[PassLike] | None = None
    disabled: Sequence[str] = ()

    def passes(self) -> list[Pass]:
        for name in self.disabled:
            if find_pass(name).name in _REQUIRED:
                raise UsageError(f"{name} cannot be disabled: the output would not be sound")
        chosen = [find_pass(each) for each in self.chosen or ()]
        for each in chosen:
            if obstacle := self._obstacle(each):
                raise UsageError(f"{each.name} cannot run: {obstacle}")
        # A pass that needs a legal graph runs at its usual place, however it was asked for.
        placed = {each.name for each in chosen if each.needs_target and each.name in _BUILT_IN}
        early, late = (
            [find_pass(name) for name, level in stage if name in placed or self._wants(name, level)]
            for stage in (_EARLY, _LATE)
        )
        planned = [*early, *(each for each in chosen if each.name not in placed), *late]
        return [each for each in planned if not self._obstacle(each)]

    def why_not(self, name: str) -> str | None:
        """Why this pass will not run, or None if it will."""
        wanted = find_pass(name)
        if wanted in self.passes():
            return None
        if obstacle := self._obstacle(wanted):
            return obstacle
        if name == "prepare" or (name == "one-step" and self.target):
            return "this target, with these options, has no use for it"
        if self.chosen is not None and name not in _FLAGS:
            return "it is not among --passes"
        return f"it runs only with {when_it_runs(name)}"

    def _wants(self, name: str, level: int) -> bool:
        if name == "prepare":
            return self.target is not None and type(self.target).prepare is not TargetInfo.prepare
        if name in _FLAGS:
            return self.compress_f16 if name == "compress-f16" else self.one_step
        return level <= (self.opt_level if self.chosen is None else 0)

    def _obstacle(self, each: Pass) -> str | None:
        if each.name in self.disabled:
            return "--disable-pass names it"
        if each.needs_target and not self.target:
            return "it needs a --target"
        if each.name == "compress-f16" and self.target and not self.compress_f16:
            return "with a target, ask for it with --compress-f16"
        if self.training and not each.preserves_training:
            return "it does not preserve training, and --train is given"
        return None
