"""Decodes a stored function, whose version of Python the file does not give.

It is decoded strictly as each version would have written it, and all that succeed must agree.
"""

from __future__ import annotations

import base64
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.keras.bytecode.opcodes import VERSIONS, Version, opcodes_of
from kcc.compiler.keras.bytecode.translate import JUMPS, Step, prologue, translate
from kcc.compiler.keras.bytecode.unmarshal import (
    BACKSLASH,
    SLASH,
    Code,
    Layout,
    Malformed,
    read_code,
)

MAX_CODE_BYTES = 1 << 16
_FIRST_WITH_ARGUMENT = 90
_IS_FUNCTION = 0x3
_DAMAGED = (
    "its code may be damaged: Keras saved it with every byte 0x5C turned into 0x2F, as it does on "
    "Windows, and a number in it could be either"
)

Program = dict[Code, list[Step]]
"""The steps of a function, and of each function inside it."""


@dataclass(frozen=True)
class Decoded:
    code: Code
    program: Program
    versions: tuple[Version, ...]


def decode_text(text: str) -> Decoded:
    return decode(code_bytes(text))


def code_bytes(text: str) -> bytes:
    """From the text that Keras stores: base64, or one character for each byte."""
    try:
        return text.encode("raw_unicode_escape") if "\0" in text else base64.b64decode(text)
    except ValueError:
        raise UnsupportedError("its code is neither base64 nor marshalled text") from None


def decode(data: bytes) -> Decoded:
    if len(data) > MAX_CODE_BYTES:
        raise UnsupportedError(f"its code is larger than the limit of {MAX_CODE_BYTES:,} bytes")
    readings = [each for layout in Layout for each in _readings(data, layout)]
    if not readings:
        raise UnsupportedError(
            "its code is damaged, is not from Python 2.7 or 3.5 to 3.14, or uses a statement that "
            "kcc does not read (such as try, with, break or an f-string)"
        )
    first = readings[0]
    for other in readings[1:]:
        if other.program != first.program:
            names = " and ".join("{}.{}".format(*each.versions[0]) for each in (first, other))
            raise UnsupportedError(f"its code means different things in Python {names}")
    return Decoded(first.code, first.program, tuple(each.versions[0] for each in readings))


def _readings(data: bytes, layout: Layout) -> Iterator[Decoded]:
    try:
        code, slash_in_number = read_code(data, layout)
    except Malformed:
        return
    from_posix = code.filename.startswith("/") and not code.filename.startswith("//")
    replaced = BACKSLASH not in data and not from_posix
    if replaced and slash_in_number:
        raise UnsupportedError(_DAMAGED)
    for version in VERSIONS:
        if layout.value == max(each.value for each in Layout if each.value <= version):
            with suppress(Malformed):
                yield Decoded(code, _program(code, version, replaced), (version,))


def _program(root: Code, version: Version, replaced: bool) -> Program:
    program: Program = {}
    pending = [root]
    budget = MAX_CODE_BYTES  # functions can share their parts by reference
    while pending:
        code = pending.pop()
        if code not in program:
            budget -= len(code.bytecode) + len(code.variables) + len(code.line_table)
            if budget < 0:
                raise Malformed
            program[code] = _steps(code, version, replaced)
            pending += [step.argument for step in program[code] if isinstance(step.argument, Code)]
    return program


def _steps(code: Code, version: Version, replaced: bool) -> list[Step]:
    if code.flags & _IS_FUNCTION != _IS_FUNCTION or not _line_table_fits(code, version, replaced):
        raise Malformed
    steps = prologue(code)
    step_at: dict[int, int] = {}
    ambiguous = False
    for start, end, name, argument in _instructions(code.bytecode, version, replaced):
        step_at[start] = len(steps)
        translated = translate(name, argument, end, code, version)
        steps += translated
        ambiguous |= replaced and argument & 0xFF == SLASH and bool(translated)
    if not steps or steps[-1].action not in ("finish", "stop", "jump"):
        raise Malformed
    if any(step.action in JUMPS and step.argument not in step_at for step in steps):
        raise Malformed
    if ambiguous:
        raise UnsupportedError(_DAMAGED)
    return [Step(s.action, step_at[s.argument]) if s.action in JUMPS else s for s in steps]


def _line_table_fits(code: Code, version: Version, replaced: bool) -> bool:
    """Tells 3.10, whose jumps count in words, from 3.8 and 3.9: only its table covers the code."""
    if not (3, 8) <= version <= (3, 10):
        return True
    spans = (BACKSLASH if replaced and span == SLASH else span for span in code.line_table[::2])
    if sum(spans) != len(code.bytecode):
        return version < (3, 10)
    # An older table, which starts with an empty span, may reach the end where dead code was cut.
    return version == (3, 10) or code.line_table[:1] == b"\0"


def _instructions(
    data: bytes, version: Version, replaced: bool
) -> Iterator[tuple[int, int, str, int]]:
    """The start, end, name and argument of each instruction."""
    table = opcodes_of(version)
    start = extension = 0
    while start < len(data):
        number = data[start]
        # No version has both an opcode 0x2F and a 0x5C that could stand in the same place.
        has_cache = data[start + 2 : start + 4] == b"\0\0"
        if replaced and number == SLASH and (number not in table or has_cache):
            number = BACKSLASH
        if number not in table:
            raise Malformed
        name, caches = table[number]
        width = 1 if version >= (3, 6) else 2 if number >= _FIRST_WITH_ARGUMENT else 0
        after = start + 1 + width
        end = after + 2 * caches
        if end > len(data) or any(data[after:end]) or extension >> 24:
            raise Malformed
        argument = extension << 8 * width | int.from_bytes(data[start + 1 : after], "little")
        extension = argument if name == "EXTENDED_ARG" else 0
        yield start, end, name, argument
        start = end
