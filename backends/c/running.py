"""Builds a written model with the system's C compiler and runs it, for `--verify`."""

from __future__ import annotations

import functools
import hashlib
import math
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kcc.backends.c.writer import header_of, prefix_of
from kcc.backends.target import Program
from kcc.compiler.errors import VerificationError
from kcc.compiler.ir.types import Array

_MAIN = """\
#include <stdio.h>
#include <stdlib.h>

int main(void) {{
    static const size_t sizes[] = {{{sizes}, {macro}_ARENA_BYTES}};
    static void *p[{ports} + 1];
    FILE *in = fopen("inputs", "rb"), *out = fopen("outputs", "wb");
    if (!in || !out) return 1;
    for (int i = 0; i <= {ports}; i++)
        if (!(p[i] = malloc(sizes[i]))) return 1;
    for (int i = 0; i < {inputs}; i++)
        if (fread(p[i], 1, sizes[i], in) != sizes[i]) return 1;
    {prefix}_run({arguments});
    for (int i = {inputs}; i < {ports}; i++) fwrite(p[i], 1, sizes[i], out);
    return fclose(in) | fclose(out);
}}
"""


def find_compiler() -> tuple[str, ...] | None:
    """The command in CC, with its flags, or else a compiler on the path."""
    given = shlex.split(os.environ.get("CC", ""))
    for program, *flags in [given] if given else [["cc"], ["gcc"], ["clang"]]:
        if found := shutil.which(program):
            return (os.path.abspath(found), *flags)
    return None


def run(
    compiler: tuple[str, ...], path: Path, program: Program, inputs: Sequence[Array]
) -> list[Array]:
    """It runs in a process of its own, so that a fault in it is reported like any other."""
    ports, prefix = [*program.inputs, *program.outputs], prefix_of(path.name)
    main = _MAIN.format(
        sizes=", ".join(str(math.prod(p.shape) * np.dtype(p.dtype).itemsize) for p in ports),
        macro=prefix.upper(),
        prefix=prefix,
        ports=len(ports),
        inputs=len(inputs),
        arguments=", ".join(f"p[{index}]" for index in range(len(ports) + 1)),
    )
    with path.open("rb") as source:
        digest = hashlib.file_digest(source, "sha256").digest()
    with tempfile.TemporaryDirectory() as folder:
        executable = Path(folder, "model.exe")
        executable.write_bytes(_build(compiler, path.absolute(), main, digest))
        executable.chmod(0o700)
        feeds = (x.astype(p.dtype).tobytes() for p, x in zip(program.inputs, inputs, strict=True))
        Path(folder, "inputs").write_bytes(b"".join(feeds))
        _execute([str(executable)], folder, f"the program built from {path.name} failed")
        with Path(folder, "outputs").open("rb") as results:
            return [
                np.fromfile(results, port.dtype, math.prod(port.shape)).reshape(port.shape)
                for port in program.outputs
            ]


@functools.lru_cache(maxsize=1)
def _build(compiler: tuple[str, ...], path: Path, main: str, digest: bytes) -> bytes:
    """The executable. One file is run on several sets of inputs, and is built only once."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(path.with_name(header_of(path.name)), Path(folder, "model.h"))
        Path(folder, "main.c").write_text(f'#include "model.h"\n{main}')
        command = [compiler[0], "-O2", *compiler[1:], "-x", "c", "main.c", str(path)]
        failure = f"{shlex.join(compiler)} cannot build {path.name}; name another compiler in CC"
        _execute([*command, "-lm", "-o", "model.exe"], folder, failure)
        return Path(folder, "model.exe").read_bytes()


def _execute(command: list[str], folder: str, failure: str) -> None:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
    except OSError as error:
        raise VerificationError(f"{failure}: {error.strerror}") from error
    if done.returncode:
        raise VerificationError(
            f"{failure} (status {done.returncode})\n{done.stderr[:2000]}".strip()
        )
