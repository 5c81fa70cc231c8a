"""Builds the C function of one layer: loops over views, around calls of kernels."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from kcc.backends.c import text
from kcc.backends.c.tensors import Buffer, Tensor, merge_axes
from kcc.backends.common.names import Names
from kcc.compiler.ir.types import DType

_LEAST_FOR_VECTORS = 3


class Function:
    """Each buffer that it reads or writes becomes a parameter, so equal layers have equal text."""

    def __init__(self, outer_counters: Sequence[str] = ()) -> None:
        self.outer_counters = tuple(outer_counters)
        """Those of the loops around its call."""
        self.written: list[Buffer] = []
        self.in_place: set[tuple[Buffer, Buffer]] = set()
        """Each buffer that it reads with one that it writes, if the two may be the same memory."""
        self._parameters: dict[Buffer, str] = {}
        self._used_counters: dict[str, None] = {}
        self._names = Names()
        self._lines: list[str] = []
        self._depth = 0

    @property
    def buffers(self) -> list[Buffer]:
        """In the order of the parameters: results, inputs, weights, scratch."""
        return sorted(
            self._parameters,
            key=lambda b: (bool(b.role), b.role == "scratch", b not in self.written),
        )

    @property
    def arguments(self) -> list[str]:
        return [*(buffer.name for buffer in self.buffers), *self._used_counters]

    @property
    def definition(self) -> str:
        """All that follows its name."""
        parameters = [
            f"{'const ' * (b not in self.written)}{b.c_type} *{self._parameters[b]}"
            for b in self.buffers
        ]
        parameters += [f"int {counter}" for counter in self._used_counters]
        return "\n".join([f"({', '.join(parameters)}) {{", *self._lines, "}"])

    def _parameter(self, x: Tensor, is_written: bool) -> str:
        if x.buffer not in self._parameters:
            role = x.buffer.role or ("y" if is_written else "x")
            self._parameters[x.buffer] = self._names.fresh(role)
        if is_written and x.buffer not in self.written:
            self.written.append(x.buffer)
        outer = (name for name, stride in x.counters if stride and name in self.outer_counters)
        self._used_counters.update(dict.fromkeys(outer))
        return self._parameters[x.buffer]

    def pointer(self, x: Tensor, is_written: bool = False) -> str:
        name = self._parameter(x, is_written)
        return name if x.index == "0" else f"&{name}[{x.index}]"

    def out(self, y: Tensor) -> str:
        """A pointer to write through."""
        return self.pointer(y, is_written=True)

    def element(self, x: Tensor, is_written: bool = False) -> str:
        return f"{self._parameter(x, is_written)}[{x.index}]"

    def line(self, code: str) -> None:
        self._lines.append("    " * (self._depth + 1) + code)

    def spell(self, kernel: str, *arguments: object) -> str:
        """A call. A tensor among the arguments is read."""
        words = (self.pointer(x) if isinstance(x, Tensor) else text.argument(x) for x in arguments)
        return f"{kernel}({', '.join(words)})"

    def call(self, kernel: str, *arguments: object) -> None:
        self.line(f"{self.spell(kernel, *arguments)};")

    def let(self, c_type: str, wanted: str, code: str) -> str:
        name = self._names.fresh(wanted)
        self.line(f"const {c_type} {name} = {code};")
        return name

    def declare(self, wanted: str, fields: NamedTuple) -> str:
        """A constant of the kernels' struct of the same name. C++ lacks designated initialisers."""
        name = self._names.fresh(wanted)
        pairs = ", ".join(f"/*~{k}~*/~{text.argument(v)}" for k, v in fields._asdict().items())
        whole = f"const {type(fields).__name__} {name} = {{{pairs}}};"
        for part in textwrap.wrap(whole, 108, subsequent_indent="    ", break_on_hyphens=False):
            self.line(part.replace("~", " "))
        return name

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextmanager
    def loop(self, size: int, step: str = "1") -> Iterator[str]:
        counter = f"i{self._depth}"
        advance = f"{counter}++" if step == "1" else f"{counter} += {step}"
        with self.block(f"for (int {counter} = 0; {counter} < {size}; {advance})"):
            yield counter

    @contextmanager
    def each(self, axes: int, *tensors: Tensor) -> Iterator[list[Tensor]]:
        """Loops over the first axes, which the tensors share, and gives what is left of each."""
        parts = list(tensors)
        with ExitStack() as loops:
            for size in tensors[0].shape[:axes]:
                counter = loops.enter_context(self.loop(size)) if size > 1 else ""
                parts = [part.at(counter) for part in parts]
            yield parts

    def assign(self, y: Tensor, formula: str, *operands: Tensor) -> None:
        """Sets each element to a formula in which {0}, {1}... are the operands' elements."""
        merged = merge_axes(y, *(x.broadcast(y.shape) for x in operands))
        with self.each(len(merged[0].shape), *merged) as (target, *sources):
            result = self.element(target, is_written=True)
            self.line(f"{result} = {formula.format(*map(self.element, sources))};")

    def assign_vectors(self, y: Tensor, formulas: Sequence[str], *operands: Tensor) -> None:
        """Likewise with vectors of floats. In each formula, `v` is the result of the one before."""
        merged = merge_axes(y, *(x.broadcast(y.shape) for x in operands))
        size = merged[0].shape[-1]
        with (
            self.each(len(merged[0].shape) - 1, *merged) as (target, *sources),
            self.loop(size, "LANES") as counter,
        ):
            result = self.out(target.at(counter))
            loads = [
                self.spell("v_load_n", x.at(counter), "lanes")
                if x.strides[0]
                else self.spell("v_splat", self.element(x))
                for x in sources
            ]
            self.line(f"const int lanes = lanes_at({counter}, {size});")
            for position, formula in enumerate(formulas):
                self.line(f"{'v' if position else 'vec v'} = {formula.format(*loads)};")
            self.call("v_store_n", result, "v", "lanes")

    def copy(self, y: Tensor, x: Tensor) -> None:
        """`x` broadcasts to `y`."""
        target, source = merge_axes(y, x.broadcast(y.shape))
        in_rows = target.strides[-1] == 1 and source.strides[-1] in (0, 1)
        if y.dtype is DType.FLOAT32 and in_rows and target.shape[-1] >= _LEAST_FOR_VECTORS:
            self.assign_vectors(y, ["{0}"], x)
        else:
            self.assign(y, "{0}", x)
