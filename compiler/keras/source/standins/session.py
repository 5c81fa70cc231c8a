"""The state that Keras keeps in globals, and the call that is being traced."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.builder import Builder
from kcc.compiler.ir.graph import Graph, Value
from kcc.compiler.keras.functions.context import Context
from kcc.compiler.keras.functions.reductions import EPSILON
from kcc.compiler.keras.functions.semantics import semantics_of
from kcc.compiler.keras.lowering.layer import Layer
from kcc.compiler.keras.model import LayerSpec, snake_case
from kcc.compiler.keras.source.standins.precision import WideConstants
from kcc.compiler.keras.stored import Dialect

_ACTIVE: ContextVar[Session] = ContextVar("session")


class Handle(int):
    """Ties a config to the object that it describes. In JSON it is a number, so no file has one."""

    target: Any

    @staticmethod
    def of(target: object, number: int) -> Handle:
        handle = Handle(number)
        handle.target = target
        return handle

    def __deepcopy__(self, memo: object) -> Handle:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def object_of(entry: Any) -> Any:
    """The layer or function that a config was made from, if it was."""
    handle = entry.get("object_id") if isinstance(entry, dict) else None
    return handle.target if isinstance(handle, Handle) else None


@dataclass
class Trace:
    """One call, by a model, of code of the user's own."""

    layer: Layer
    b: Builder
    spec: LayerSpec
    """That of the innermost layer whose code is running."""
    training: bool | None
    building: bool = False
    training_effect: str = ""
    refusals: list[Exception] = field(default_factory=list)
    """They are kept, since the user's code may catch them and go on with something else."""

    def spec_of(self, layer: Any) -> LayerSpec:
        parser = self.layer.parser
        return parser.objects.get(layer.object_id) or parser.layer(layer.entry(), self.spec)


class Session:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.naming = dialect
        """The release whose names new layers get. Runs that are to be compared share one."""
        self.custom_objects: dict[str, Any] = {}
        """What the source has registered, by the name that a file would have."""
        self.out_of_scope: set[str] = set()
        """Those of them that only a scope had, which has ended. A file may still name them."""
        self.patched: list[str] = []
        """The functions, classes and methods of Keras that the source has replaced."""
        self.rival_releases: set[str] = set()
        """Releases that would have built another model, should the file not record its own."""
        self.wide_constants = WideConstants()
        self.shared: dict[tuple[Any, str], Any] = {}
        """The layers made from a file's configs, by `shared_object_id` and name."""
        self.extras: dict[str, Any] = {}
        self.image_format: str | None = None
        """The program's default `data_format`, if anything has set one."""
        self.epsilon = EPSILON
        """What `K.epsilon()` gives the user's code."""
        self.trace: Trace | None = None
        self.is_trial = False
        """Whether a trace only finds the shapes in a model that is being put together."""
        self.scratch = Builder(Graph())
        """Takes what is computed outside any call, such as the first values of weights."""
        self._names: Counter[str] = Counter()
        self._handles = 0

    @contextmanager
    def active(self) -> Iterator[None]:
        """The user's code may run only in here."""
        token = _ACTIVE.set(self)
        try:
            yield
        finally:
            _ACTIVE.reset(token)

    def find(self, *names: str) -> Any:
        """The class or function that a config names, if it is the user's."""
        return next((self.custom_objects[x] for x in names if x in self.custom_objects), None)

    @property
    def calling(self) -> Trace | None:
        """The trace, if a layer's `call` is running, and not its `build`."""
        return self.trace if self.trace and not self.trace.building else None

    def context(self) -> Context:
        trace = self.calling
        c = Context(trace.b if trace else self.scratch, semantics_of(self.dialect))
        c.casts = trace.layer.casts if trace else dict[Value, str]()
        return c

    def handle(self, target: object) -> Handle:
        self._handles += 1
        return Handle.of(target, self._handles)

    def new_name(self, class_name: str) -> str:
        stem = snake_case(class_name)
        number = self._names[stem] + self.naming.standalone
        self._names[stem] += 1
        return f"{stem}_{number}" if number else stem

    def reset_names(self) -> None:
        self._names.clear()

    def acts_in_training(self, what: str) -> None:
        if self.trace and self.trace.training is None:
            self.trace.training_effect = self.trace.training_effect or what


def current() -> Session:
    return _ACTIVE.get()


def fail(error: Exception) -> NoReturn:
    if trace := current().trace:
        trace.refusals.append(error)
    raise error


def refuse(reason: str) -> NoReturn:
    fail(UnsupportedError(reason))
