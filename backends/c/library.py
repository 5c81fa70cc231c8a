"""The kernels in the package's `.h` files, and which of them a model needs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import resources

_DEFINITION = re.compile(r"^KERNEL [^(]*?(\w+)\(|^typedef \w+ (\w+)[ ;]|^\} (\w+);", re.MULTILINE)
_COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)


@dataclass(frozen=True)
class Header:
    name: str
    source: str

    @cached_property
    def defines(self) -> list[str]:
        """Its functions and types."""
        return list(dict.fromkeys(map("".join, _DEFINITION.findall(self.source))))

    @cached_property
    def words(self) -> set[str]:
        return set(re.findall(r"\w+", _COMMENT.sub("", self.source)))


@cache
def headers() -> dict[str, Header]:
    files = sorted((resources.files(__package__) / "kernels").iterdir(), key=lambda x: x.name)
    return {file.name: Header(file.name, file.read_text("ascii")) for file in files}


def needed_by(code: str, generated: Iterable[Header] = ()) -> list[Header]:
    """The headers that define what `code` names, each after those that it needs in its turn."""
    known = [*headers().values(), *generated]
    ordered: list[Header] = []

    def visit(user: Header) -> None:
        for header in known:
            if header is not user and header not in ordered and user.words & set(header.defines):
                visit(header)
                ordered.append(header)

    visit(Header("", code))
    return ordered
