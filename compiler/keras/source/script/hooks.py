"""What the user's rewritten code calls as it runs."""

import sys
from collections import ChainMap
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from types import FrameType
from typing import Any, NoReturn

from kcc.compiler.errors import InternalError, KccError, cause_of
from kcc.compiler.keras.source.script import library, python2
from kcc.compiler.keras.source.script.effects import Effects, Place
from kcc.compiler.keras.source.script.files import SourceFile
from kcc.compiler.keras.source.script.locations import HOOKS, current_location, location_of
from kcc.compiler.keras.source.script.rewriting import Guard
from kcc.compiler.keras.source.script.slicing import SETTINGS
from kcc.compiler.keras.source.script.state import GENERATORS, State
from kcc.compiler.keras.source.script.unknown import (
    BUILD_ADVICE,
    Origin,
    Unknown,
    UnknownError,
    find_unknown,
    require_known,
)

_NEVER_SKIPPED = library.Exit, InternalError


class Hooks:
    Error = Exception
    Refusal = KccError
    divide = staticmethod(python2.divide)

    def __init__(self, state: State, file: SourceFile, guards: Sequence[Guard]) -> None:
        self._state, self._file, self._guards = state, file, guards
        self._skipped = Origin("")

    def given(self, name: str) -> object:
        return self._state.given(name)

    def seen(self, value: object, dotted: str = "") -> object:
        if isinstance(value, Unknown):
            self._state.turns.unknowns += 1
            origin = value.__origin__
            if dotted and not origin.name and not origin.skipped:
                return Unknown(origin._replace(name=dotted), value.__shape__)
        spoiled = self._state.spoiled.get(id(value))
        return value if spoiled is None else spoiled[1]

    def callee(self, function: Any) -> Any:
        if function is hasattr or function is getattr:
            return partial(self._ask, function)
        # A draw that cannot be made must skip its statement, so that later draws are unknown.
        is_draw = isinstance(getattr(function, "__self__", None), GENERATORS)
        return partial(_draw, function) if is_draw else library.tolerant(function)

    def _ask(self, function: Any, target: object, *rest: object) -> object:
        is_probe = isinstance(target, library.HasEveryName) and (function is hasattr or rest[1:])
        if is_probe and self._lacks():
            target = object()
        return library.tolerant(function)(target, *rest)

    def tries_import(self) -> None:
        if self._lacks():
            raise ImportError

    def tries_attributes(self, *targets: object) -> None:
        if any(isinstance(target, library.HasEveryName) for target in targets) and self._lacks():
            raise AttributeError

    def _lacks(self) -> bool:
        """Answers a probe, by which the code asks whether Keras has something."""
        self._state.probes[current_location()] = None
        return self._state.denies

    def known(self, value: object) -> object:
        if isinstance(value, Unknown):
            raise UnknownError(value.__origin__)
        return value

    def named(self, value: object, name: str, is_global: bool) -> object:
        if name in self._state.defines and (is_global or isinstance(value, Unknown)):
            return self._state.given(name)
        if not isinstance(value, Unknown):
            return value
        origin = value.__origin__
        if origin.named or origin.skipped:
            return value
        return Unknown(origin._replace(name=name, named=True), value.__shape__)

    def unpacked(self, value: object, pattern: tuple[Any, ...] | None) -> object:
        if pattern is None or not isinstance(value, Unknown):
            return value
        return [self.unpacked(value[index], inner) for index, inner in enumerate(pattern)]

    def same(self, a: object, b: object, expected: bool) -> object:
        return next((x for x in (a, b) if isinstance(x, Unknown)), (a is b) == expected)

    def assumed(self, test: object, otherwise: bool) -> bool:
        try:
            return bool(test)
        except UnknownError:
            return otherwise

    def is_foreign(self, *modules: object) -> bool:
        """Whether any is a library that kcc does not run, and that the script may have lacked."""
        if (found := find_unknown(modules)) is not None:
            self._skipped = Origin(f"the import of {found.__origin__.cause}", current_location())
        return found is not None

    def old_method(self, value: object, name: str) -> object:
        return python2.dict_method(value, name) if isinstance(value, dict) else getattr(value, name)

    def turn(self, line: int) -> None:
        self._state.turns.count((self, line))

    def reloaded(self, loaded: object, name: str) -> object:
        """A script that loads a model into the variable that held one, loads what it has saved."""
        frame = sys._getframe(1)
        built = (frame.f_locals if name in frame.f_code.co_varnames else frame.f_globals).get(name)
        if not isinstance(loaded, Unknown) or built is None:
            return loaded
        self._state.reloads[current_location()] = None
        return built

    def training_loop(self) -> NoReturn:
        raise UnknownError(Origin("a training loop", current_location(), advice=BUILD_ADVICE))

    def skip(self, index: int) -> None:
        """Handles the error of a statement: what the statement would change becomes unknown."""
        guard, error = self._guards[index], sys.exception()
        assert isinstance(error, Exception)
        self._state.turns.unknowns += 1
        if unknown := cause_of(error, UnknownError):
            origin = unknown.origin._replace(skipped=True)
        elif isinstance(error, guard.survives) and not isinstance(error, _NEVER_SKIPPED):
            kind = "" if isinstance(error, KccError) else f"{type(error).__name__}: "
            origin = Origin(f"{kind}{error}", location_of(error), skipped=True, failure=error)
        else:
            raise error
        self._forget(guard.effects, origin, sys._getframe(1))
        if guard.is_plain_value and origin.failure is None:
            origin = origin._replace(skipped=False, named=False)
        self._skipped = origin

    def left(self, name: str) -> object:
        """The value of a variable that the skipped statement would have assigned."""
        return self.named(Unknown(self._skipped), name, False)

    def _or_given(self, name: str, origin: Origin) -> object:
        return self._state.given(name) if name in self._state.defines else Unknown(origin)

    def _forget(self, effects: Effects, origin: Origin, frame: FrameType) -> None:
        scope = ChainMap(frame.f_locals, frame.f_globals)
        if effects.calls & SETTINGS:
            self._state.unsettled = origin
        for place in effects.changes:
            value = self._at(place, scope)
            # The effects of the user's own method are listed one by one.
            method = getattr(type(value), place.method, None)
            if place.method == "__init__" or HOOKS not in getattr(method, "__globals__", ()):
                self._state.spoil(value, origin, with_items=not place.method)
        for place in effects.touches:
            if isinstance(value := self._at(place, scope), GENERATORS):
                self._state.spoil(value, origin)  # It has missed a draw.
        for place in effects.stores:
            if not place.attributes:
                if place.file in self._state.namespaces:
                    namespace = self._state.namespaces[place.file]
                    namespace[place.root] = self._or_given(place.root, origin)
                continue
            *path, name = place.attributes
            owner = self._at(place._replace(attributes=tuple(path)), scope)
            try:
                setattr(owner, name, self._or_given(name, origin))
            except Exception:
                self._state.spoil(owner, origin)

    def _at(self, place: Place, scope: Mapping[str, object]) -> object:
        if place.file not in (None, self._file):
            scope = self._state.namespaces.get(place.file, {})
        try:
            return reduce(getattr, place.attributes, scope[place.root])
        except Exception:
            return None  # It does not exist yet, so nothing relies on it.


def _draw(method: Any, *args: object, **kwargs: object) -> object:
    require_known([args, kwargs], "a random draw")
    return method(*args, **kwargs)
