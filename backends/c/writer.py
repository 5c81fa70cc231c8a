"""Writes the header and the source file."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from kcc.backends.c import constants, library, text
from kcc.backends.c.arena import CACHE_LINE, plan_arena
from kcc.backends.c.emitter import Call, CEmitter, Repeat
from kcc.backends.c.tensors import Buffer, Tensor
from kcc.backends.cost import Cost, graph_work, owner
from kcc.backends.output import Destination
from kcc.compiler.errors import InputError
from kcc.compiler.ir.graph import Port

SIGNATURE = "compiled by kcc"
_MOST_AS_NUMBERS = 100_000

_HEADER = """\
/* {title}. */
#ifndef {macro}_KCC_H
#define {macro}_KCC_H

#include <stdint.h>

#define {macro}_ARENA_BYTES {arena}

/* The elements of each input and output, which are in row-major order. */
{counts}

#ifdef __cplusplus
extern "C" {{
#endif

/* Computes a batch of {batch}. The arena is memory to work in, aligned to 16 bytes; it may hold
 * anything, and nothing is kept in it. Threads may call at once, each with an arena of its own.
 * No two buffers may overlap{states}. */
void {prefix}_run({parameters}, void *arena);

#ifdef __cplusplus
}}
#endif

#endif
"""

_STATES = """, except that a state's output may be the very buffer of its input.
 * A state starts as zeros, and each call advances it by one step"""

_START = """\
/* {title}. {header} says how to call it.
 * Build it with optimisation, and link it with libm.
 *
 * The file has the weights, the kernels, a function for each layer, and last the model itself.
 * On x86 it includes itself to build those again for wider vectors. */
#ifndef WIDER_VARIANT
#include "{header}"

#include <math.h>
#include <string.h>

{platform}
"""

_VARIANTS = """
/* Each variant has kernels and layers of its own. Layers that are alike share a function. */
{renames}

#if DISPATCH
#ifdef __FILE_NAME__
#define THIS_FILE __FILE_NAME__
#else
#define THIS_FILE "{file}"
#endif
#define WIDER_VARIANT {checksum}
#define LANES 8
#define VARIANT(name) avx2_##name
#define INSTRUCTIONS __attribute__((target("avx2,fma")))
#include THIS_FILE
#if KCC_MAX_LANES >= 16
#define LANES 16
#define VARIANT(name) avx512_##name
#define INSTRUCTIONS __attribute__((target("avx512f,avx2,fma")))
#include THIS_FILE
#endif
#undef WIDER_VARIANT
#endif

#define LANES BASELINE_LANES
#define VARIANT(name) baseline_##name
#define INSTRUCTIONS
#elif WIDER_VARIANT != {checksum}
#error "A file that kcc wrote was renamed, and this is another model. Run kcc again with -o."
#endif

{code}
/* ---- The model ---- */

LAYER void forward({parameters}, unsigned char *arena) {{
{body}
#if LANES >= 8
    __builtin_ia32_vzeroupper(); /* or else the caller's SSE code is slow */
#endif
}}

#undef LANES
#undef VARIANT
#undef INSTRUCTIONS

#ifndef WIDER_VARIANT
void {prefix}_run({parameters}, void *arena) {{
    unsigned char *aligned = (unsigned char *)arena + {to_cache_line};
#if DISPATCH
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {{
#if KCC_MAX_LANES >= 16
        if (__builtin_cpu_supports("avx512f")) avx512_forward({arguments}, aligned);
        else
#endif
            avx2_forward({arguments}, aligned);
        return;
    }}
#endif
    baseline_forward({arguments}, aligned);
}}

#ifdef CHANGES_OPTIONS
#pragma GCC pop_options
#endif
#endif
"""


def prefix_of(file: str) -> str:
    """What the names in a file's header start with."""
    prefix = re.sub(r"[^A-Za-z0-9]", "_", PurePath(file).stem)
    return prefix if prefix[:1].isalpha() else f"model_{prefix}"


def header_of(file: str) -> str:
    return f"{PurePath(file).stem}.h"


class Source:
    """All of a model's C but the numbers of its weights."""

    def __init__(self, e: CEmitter) -> None:
        self._e = e
        self.calls = e.calls()
        self.arena = plan_arena(e.lifetimes())
        self._weights: dict[Buffer, Call] = {}
        """Each with the first call that reads it."""
        for call in self.calls:
            for buffer in call.function.buffers:
                if buffer.weight:
                    self._weights.setdefault(buffer, call)
        self._ports = [*e.input_buffers, *(y.buffer for y in e.outputs)]
        self._parameters = ", ".join(
            f"{'const ' * (port in e.input_buffers)}{port.c_type} *{port.name}"
            for port in self._ports
        )

    @property
    def weight_bytes(self) -> int:
        return sum(buffer.bytes for buffer in self._weights)

    def costs(self) -> Iterator[Cost]:
        yield from graph_work(self._e.graph)
        for buffer, call in self._weights.items():
            yield Cost(owner(call.nodes[0]), int(buffer.bytes * constants.SOURCE_BYTES_PER_BYTE))

    def write(self, destination: Destination) -> None:
        name, header = destination.name, header_of(destination.name)
        if name.casefold() == header.casefold() or re.search(r'["\\\x00-\x1f]|\?\?', name):
            raise InputError(
                f"C cannot include a source file named {name!r} and its header; "
                "choose a name such as model.c with -o"
            )
        fields = {"prefix": prefix_of(name), "parameters": self._parameters}
        fields["title"] = f"{text.comment(self._e.graph.info.name or 'A model')}, {SIGNATURE}"
        destination.write_text(header, self._header(fields))
        many = sum(buffer.count for buffer in self._weights) > _MOST_AS_NUMBERS
        as_strings = many and not self._e.settings.options.weights_as_numbers
        platform = library.headers()["platform.h"].source + constants.STRING_CHECKS * as_strings
        with destination.open() as file:
            start = _START.format(header=header, platform=platform, **fields)
            file.write(start.encode(errors="surrogateescape"))
            for buffer in self._weights:
                file.writelines(
                    (constants.as_string if as_strings else constants.as_numbers)(buffer)
                )
            file.write(self._variants(name, fields).encode(errors="surrogateescape"))

    def _header(self, fields: dict[str, str]) -> str:
        e, macro = self._e, fields["prefix"].upper()
        ports = zip([*e.graph.inputs, *e.graph.outputs], [*e.inputs, *e.outputs], strict=True)
        counts = [
            f"#define {macro}_{buffer.name.upper()}_COUNT {buffer.count} /* {_describe(*port)} */"
            for buffer, port in zip(self._ports, ports, strict=True)
        ]
        return _HEADER.format(
            macro=macro,
            arena=self.arena.bytes,
            counts="\n".join(counts),
            batch=e.batch_size,
            states=_STATES if any(port.state for port in e.graph.inputs) else "",
            **fields,
        )

    def _variants(self, file: str, fields: dict[str, str]) -> str:
        first_with: dict[str, str] = {}
        shared = {c.name: first_with.setdefault(c.function.definition, c.name) for c in self.calls}
        layers = "\n".join(f"LAYER void {name}{rest}\n" for rest, name in first_with.items())
        kernels = library.needed_by(layers, [self._activate()])
        names = [*(name for header in kernels for name in header.defines), "forward"]
        renames = {name: name for name in names} | shared
        parts = [f"/* ---- {header.name} ---- */\n\n{header.source}" for header in kernels]
        to_line = f"(0 - (uintptr_t)arena) % {CACHE_LINE}" if self.arena.offsets else "0"
        body = "\n".join(f"    {line}".rstrip() for line in self._body())
        return _VARIANTS.format(
            checksum=zlib.crc32((layers + body + self._activate().source).encode()),
            file=file,
            renames="\n".join(f"#define {name} VARIANT({own})" for name, own in renames.items()),
            code="\n".join([*parts, "/* ---- The layers ---- */\n", layers]),
            body=body,
            arguments=", ".join(port.name for port in self._ports),
            to_cache_line=to_line,
            **fields,
        )

    def _activate(self) -> library.Header:
        choices = self._e.activations.items()
        lines = [f"    if (which == {number}) return {formula};" for formula, number in choices]
        lines = ["KERNEL vec activate(int which, vec v) {", *lines, "    return v;", "}\n"]
        return library.Header("The activations of recurrent cells", "\n".join(lines))

    def _body(self) -> Iterator[str]:
        for buffer, offset in self.arena.offsets.items():
            yield f"{buffer.c_type} *{buffer.name} = ({buffer.c_type} *)(void *)(arena + {offset});"
        used = {buffer.name for call in self.calls for buffer in call.function.buffers}
        yield from (f"(void){port.name};" for port in self._ports if port.name not in used)
        yield "" if self.arena.offsets else "(void)arena;"
        yield from self._statements(self._e.layers)

    def _statements(self, steps: Sequence[Call | Repeat]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Repeat):
                yield f"{step.head} {{"
                yield from (f"    {line}" for line in self._statements(step.body))
                yield "}"
            else:
                arguments = ", ".join(step.function.arguments)
                yield f"{step.name}({arguments}); /* {self._title(step)} */"

    def _title(self, call: Call) -> str:
        layers = dict.fromkeys(x for node in call.nodes for x in node.layers or [node.name])
        kinds = map(self._e.graph.info.class_of, layers)
        titles = (f"{x} ({kind})" if kind else x for x, kind in zip(layers, kinds, strict=True))
        return text.comment(", ".join(titles))


def _describe(port: Port, tensor: Tensor) -> str:
    shape = " x ".join(map(str, tensor.shape)) or "one number"
    return text.comment(f"{port.name}: {shape}" + f", the state {port.state}" * bool(port.state))
