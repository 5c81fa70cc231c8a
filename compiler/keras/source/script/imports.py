"""The program's own `__import__`, which leaves `sys.modules` and a real Keras alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from kcc.compiler.keras.source.script import library
from kcc.compiler.keras.source.script.effects import Analysis
from kcc.compiler.keras.source.script.files import SourceFile
from kcc.compiler.keras.source.script.module import Module
from kcc.compiler.keras.source.script.project import Project
from kcc.compiler.keras.source.script.state import State
from kcc.compiler.keras.source.script.unknown import Origin, Unknown


class Importer:
    def __init__(
        self, project: Project, state: State, stand_ins: Callable[[str], object | None]
    ) -> None:
        self._project, self._state, self._stand_ins = project, state, stand_ins
        self._analysis = Analysis(project)
        self._modules: dict[SourceFile, Module] = {}

    def module(self, file: SourceFile, names: Iterable[str] = ()) -> Module:
        """The module of a file, run as far as `names` and the other files need it."""
        if file in self._modules:
            self._modules[file].need(names)
            return self._modules[file]
        is_named = file in self._project.named
        name = file.path.parent.name if file.path.stem == "__init__" else file.path.stem
        # One interpreter ran them all, though only some files may show which.
        is_python2 = file.is_python2 or any(each.is_python2 for each in self._project.named)
        has_state = partial(self._has_state, file)
        module = self._modules[file] = Module(
            file,
            "__main__" if is_named else name,
            self._state,
            self._analysis,
            has_state,
            is_python2,
        )
        module.builtins["__import__"] = partial(self._import, module)
        others = [each.words for each in self._project.files.values() if each is not file]
        is_imported = not is_named or any(name in words for words in self._imported_names())
        module.need({"__all__", *names}.union(*others if is_imported else ()))
        return module

    def _imported_names(self) -> Iterator[list[str]]:
        for file in self._project.files.values():
            yield from ([name, *path.split(".")] for name, path in file.imported.items())

    def _has_state(self, file: SourceFile, name: str) -> bool:
        if name.startswith(".") or name == "sys" or self._project.find(file, name, 0):
            return True
        return self._stand_ins(name.partition(".")[0]) is not None

    def _import(
        self,
        importer: Module,
        name: str,
        globals: object = None,
        locals: object = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> object:
        top, *rest = name.split(".")
        if top == "numpy" and rest and isinstance(fromlist, list):
            return __import__(name)  # NumPy's C code imports through its caller's builtins.
        if not level and (stand_in := self._stand_ins(top)) is not None:
            if not fromlist:
                return stand_in
            found = self._stand_ins(name)
            found = _foreign(name) if found is None else found
            return self._members(importer, found, name, fromlist, self._stand_ins)
        paths = self._project.find(importer.file, name, level)
        given = partial(importer.hooks.named, is_global=True)
        real = None if level else library.top_module(top, self._project.search_path, given)
        # As in Python, a mere folder hides no library.
        if paths and (real is None or self._project.file_at(paths[0]).path.exists()):
            return self._import_own(importer, paths, name, fromlist or ())
        found = _foreign(name if fromlist else top) if real is None else real
        if not fromlist:
            return found
        for part in rest if real is not None else ():
            found = getattr(found, part)
        return self._members(importer, found, name, fromlist, lambda path: None)

    def _import_own(
        self, importer: Module, paths: list[Path], name: str, fromlist: Sequence[str]
    ) -> object:
        modules = [self.module(self._project.file_at(path)) for path in paths]
        for package, module, path in zip(modules, modules[1:], paths[1:], strict=False):
            package.globals.setdefault(path.stem, module.object)
        if not fromlist:
            return modules[0].object
        if "*" in fromlist:
            importer.builtins.starred = importer.builtins.starred or modules[-1].builtins.starred

        def submodule(dotted: str) -> object | None:
            path = self._project.submodule(paths[-1], dotted.rpartition(".")[2])
            return None if path is None else self.module(self._project.file_at(path)).object

        return self._members(importer, modules[-1].object, name, fromlist, submodule)

    def _members(
        self,
        importer: Module,
        module: Any,
        path: str,
        names: Sequence[str],
        submodule: Callable[[str], object | None],
    ) -> object:
        """What `from path import names` gives."""
        if isinstance(module, Unknown):
            if "*" in names:
                importer.builtins.starred, names = path, ()
            return SimpleNamespace(**{name: _foreign(f"{path}.{name}") for name in names})
        if "*" in names:
            public = [name for name in dir(module) if not name.startswith("_")]
            used = set().union(*(file.words for file in self._project.files.values()))
            names = [name for name in getattr(module, "__all__", public) if name in used]
        members = {}
        for name in names:
            try:
                members[name] = getattr(module, name)
            except AttributeError:
                members[name] = submodule(f"{path}.{name}")
                if members[name] is None:
                    raise ImportError(f"cannot import {name!r} from {path or '.'!r}") from None
        return SimpleNamespace(**members)


def _foreign(path: str) -> Unknown:
    return Unknown(Origin(path))
