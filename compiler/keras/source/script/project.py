"""The named sources and the modules that they import from beside them, parsed."""

import ast
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from operator import eq
from pathlib import Path, PureWindowsPath

from kcc.compiler.errors import InputError
from kcc.compiler.keras.source.script.files import SourceFile, read_source


class Project:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.files = {path.resolve(): read_source(path, is_main=True) for path in paths}
        self.named = list(self.files.values())
        self.search_path: list[object] = []
        """The script's `sys.path`."""
        for file in self.named:
            self._read_imports(file)

    def file_at(self, path: Path) -> SourceFile:
        """The module in a file, or in a package's folder."""
        if path.is_dir():
            path /= "__init__.py"
        key = path.resolve()
        if key not in self.files:
            self.files[key] = read_source(path, False) if path.exists() else SourceFile(path)
            self._read_imports(self.files[key])
        return self.files[key]

    def file_like(self, path: str) -> SourceFile | None:
        """The file of this name, in the folders that are most like those of the path."""
        ending = PureWindowsPath(path).parts[::-1]  # it splits at either kind of slash
        shared = {
            file: len(list(takewhile(bool, map(eq, ending, key.parts[::-1]))))
            for key, file in self.files.items()
        }
        return max((file for file in shared if shared[file]), key=shared.__getitem__, default=None)

    def find(self, importer: SourceFile, name: str, level: int) -> list[Path]:
        """The packages and the module that an import goes through; none if they are not here."""
        parts = name.split(".") if name else []
        if level:
            base = Path(os.path.normpath(importer.path.parent.joinpath(*[".."] * (level - 1))))
            return _descend(base, parts) if parts else [base]
        found = (_descend(root, parts) for root in self._roots(importer, parts[0]))
        return next(filter(None, found), [])

    def submodule(self, package: Path, name: str) -> Path | None:
        return next(iter(_descend(package, [name])), None)

    def _roots(self, importer: SourceFile, top: str) -> Iterator[Path]:
        folders = [file.path.parent for file in self.named]
        yield from folders
        yield importer.path.parent
        for folder in folders:
            inside = True
            for package in (folder.resolve(), *folder.resolve().parents):
                inside = inside and (package / "__init__.py").exists()
                if inside or package.name == top:
                    yield package.parent
            for entry in self.search_path:
                # Installed libraries stay unknown, wherever the script says that they are.
                if isinstance(entry, str) and "-packages" not in entry:
                    added = (folder / entry).resolve()
                    if added.is_relative_to(folder.resolve().parent):
                        yield added

    def _read_imports(self, file: SourceFile) -> None:
        for node in file.nodes:
            paths: list[Path | None] = []
            if isinstance(node, ast.Import):
                paths += [path for a in node.names for path in self.find(file, a.name, 0)]
            elif isinstance(node, ast.ImportFrom):
                found = self.find(file, node.module or "", node.level)
                paths += found
                paths += [self.submodule(last, a.name) for last in found[-1:] for a in node.names]
            for path in filter(None, paths):
                with suppress(InputError):  # It is reported if the import is needed.
                    self.file_at(path)


def _descend(folder: Path, parts: Sequence[str]) -> list[Path]:
    paths = []
    for part in parts:
        module, folder = folder / f"{part}.py", folder / part
        if os.path.isfile(module) and not os.path.isfile(folder / "__init__.py"):
            paths.append(module)
        elif os.path.isdir(folder):
            paths.append(folder)
        else:
            return []
    return paths
