"""Distinct names, in whatever spelling a runtime allows."""

import re
from collections.abc import Callable, Iterable


class Names:
    """Hands out each name once; a repeat gets a number."""

    def __init__(
        self,
        clean: Callable[[str], str] = str,
        reserved: Iterable[str] = (),
        ignore_case: bool = False,
    ) -> None:
        self._clean = clean
        self._key: Callable[[str], str] = str.casefold if ignore_case else str
        self._taken = set(map(self._key, reserved))
        self._last_suffix: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        name = base = self._clean(wanted)
        while self._key(name) in self._taken:
            self._last_suffix[base] = suffix = self._last_suffix.get(base, 1) + 1
            name = f"{base}_{suffix}"
        self._taken.add(self._key(name))
        return name


def identifier(text: str) -> str:
    """`text` as `[A-Za-z][A-Za-z0-9_]*`, short enough for a file name."""
    cleaned = re.sub(r"[^A-Za-z0-9_]", "_", text)[:100]
    return cleaned if cleaned[:1].isalpha() else f"v{cleaned}"


def utf8_name(text: str) -> str:
    """`text` as valid UTF-8 with no NUL, and never empty."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "_") or "unnamed"
