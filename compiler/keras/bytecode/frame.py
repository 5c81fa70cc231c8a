"""One call of a function: its variables, and what each step does."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kcc.compiler.keras.bytecode import translate
from kcc.compiler.keras.bytecode.external import External
from kcc.compiler.keras.bytecode.function import Caller, Cell, Function
from kcc.compiler.keras.bytecode.stack import NULL, Item, Stack
from kcc.compiler.keras.bytecode.unmarshal import Code
from kcc.compiler.keras.functions import python
from kcc.compiler.keras.functions.context import STEP_COST, Context
from kcc.compiler.keras.functions.values import describe, integer, refuse, truth


@dataclass(eq=False)
class _Loop:
    items: list[Any]
    text: str
    position: int = 0


def _checked(value: Any, kind: type[Any]) -> Any:
    if not isinstance(value, kind):
        raise TypeError
    return value


class Frame(Stack):
    def __init__(
        self, c: Context, caller: Caller, steps: list[translate.Step], variables: list[Item]
    ) -> None:
        super().__init__()
        self.c = c
        self.caller = caller
        self.steps = steps
        self.variables = variables
        self.result: Any = None
        self.emitted: list[Any] = []
        self._next: int | None = 0
        self._keywords: tuple[str, ...] = ()

    def run(self) -> None:
        while self._next is not None:
            action, argument = self.steps[self._next]
            self._next += 1
            self.c.spend(STEP_COST)
            getattr(self, f"_{action}")(argument)

    def _load(self, slot: int) -> None:
        self._push_set(self.variables[slot])

    def _push_set(self, item: Item) -> None:
        if item.value is NULL:
            refuse("it reads a variable before setting it")
        self._stack.append(item)

    def _store(self, slot: int) -> None:
        self.variables[slot] = self._stack.pop()

    def _take(self, slot: int) -> None:
        self._stack.append(self.variables[slot])
        self.variables[slot] = Item(NULL)

    def _make_cell(self, slot: int) -> None:
        self.variables[slot] = Item(Cell(self.variables[slot]))

    def _load_cell(self, slot: int) -> None:
        self._push_set(_checked(self.variables[slot].value, Cell).item)

    def _store_cell(self, slot: int) -> None:
        _checked(self.variables[slot].value, Cell).item = self._stack.pop()

    def _load_global(self, name: str) -> None:
        self._compute(name, lambda: python.global_name(self.c, name))

    def _import_module(self, path: str) -> None:
        level, wanted = self._pop_items(2)
        name = path if truth(wanted.value) else path.partition(".")[0]
        self._compute(name, lambda: python.module(name, integer(level.value)))

    def _attribute(self, name: str) -> None:
        x = self._stack.pop()
        is_external = isinstance(x.value, External)
        read = x.value.attribute if is_external else partial(python.attribute, self.c, x.value)
        self._compute(f"{x.operand}.{name}", lambda: read(name))

    def _unary(self, symbol: str) -> None:
        x = self._stack.pop()
        self._compute(symbol + x.operand, lambda: python.unary(self.c, symbol, x.value), True)

    def _binary(self, symbol: str) -> None:
        x, y = self._pop_items(2)
        text = f"{x.operand} {symbol.replace('div', '/')} {y.operand}"
        self._compute(text, lambda: python.binary(self.c, symbol, x.value, y.value), True)

    def _in_place(self, symbol: str) -> None:
        target = self._stack[-2].value
        if isinstance(target, list) and symbol == "+":
            return self._extend(1)
        if isinstance(target, list | np.ndarray):
            held = [v.value.item if isinstance(v.value, Cell) else v for v in self.variables]
            if sum(item.value is target for item in held) > 1:
                refuse("it changes an array that has two names")
        return self._binary(symbol)

    def _subscript(self, _: None) -> None:
        x, key = self._pop_items(2)
        inside = (
            key.text[1:-1]
            if key.text.startswith("(") and isinstance(key.value, tuple)
            else key.text
        )
        self._compute(
            f"{x.operand}[{inside}]", lambda: python.subscript(self.c, x.value, key.value)
        )

    def _store_item(self, _: None) -> None:
        key = self._understood().value
        item, target = self._pop_items(2)
        if not isinstance(target.value, list):
            refuse(f"it assigns to a part of {describe(target.value)}")
        target.value[integer(key)] = item.value

    def _build_dict(self, count: int) -> None:
        values = [item.value for item in self._pop_items(2 * count)]
        self._push(
            {_checked(k, str): v for k, v in zip(values[::2], values[1::2], strict=True)}, "{...}"
        )

    def _build_keyed_dict(self, count: int) -> None:
        *items, keys = self._pop_items(count + 1)
        self._push(
            {_checked(k, str): x.value for k, x in zip(keys.value, items, strict=True)}, "{...}"
        )

    def _merge_dict(self, depth: int) -> None:
        more = _checked(self._understood().value, dict)
        self.c.count(len(more))
        _checked(self._stack[-depth].value, dict).update(more)

    def _join(self, form: tuple[type[Any], int]) -> None:
        kind, parts = form[0], self._pop_items(form[1])
        text = f"({', '.join('*' + part.operand for part in parts)})"
        self._compute(
            text, lambda: kind(x for part in parts for x in python.items(self.c, part.value))
        )

    def _append(self, depth: int) -> None:
        self._grow([self._understood().value], depth)

    def _extend(self, depth: int) -> None:
        source = self._understood()
        self._grow(python.items(self.c, source.value), depth)
        if self._stack[-depth].text == "[]":  # a list of constants is built this way
            self._stack[-depth] = self._stack[-depth]._replace(text=f"[{source.text.strip('()')}]")

    def _grow(self, items: list[Any], depth: int) -> None:
        target = _checked(self._stack[-depth].value, list)
        self.c.count(len(target) + len(items), made=len(items))
        target += items

    def _unpack(self, count: int, starred: int | None = None) -> None:
        source = self._understood()
        items = python.items(self.c, source.value)
        if starred is not None and len(items) >= count - 1:
            end = len(items) - (count - 1 - starred)
            items[starred:end] = [items[starred:end]]
        if len(items) != count:
            refuse(f"it unpacks {len(items)} values into {count} names")
        for position in reversed(range(count)):
            self._push(items[position], f"{source.operand}[{position}]")

    def _unpack_starred(self, counts: int) -> None:
        after, before = divmod(counts, 256)
        self._unpack(before + 1 + after, before)

    def _jump(self, target: int) -> None:
        self._next = target

    def _holds(self) -> bool:
        condition = self._stack.pop()
        self._compute(condition.text, lambda: truth(condition.value))
        return bool(self._understood().value)

    def _jump_if_true(self, target: int) -> None:
        self._next = target if self._holds() else self._next

    def _jump_if_false(self, target: int) -> None:
        self._next = self._next if self._holds() else target

    def _iterate(self, _: None) -> None:
        source = self._understood()
        if isinstance(source.value, _Loop):
            return self._stack.append(source)
        # A list is followed as it changes, as Python does.
        items = (
            source.value if isinstance(source.value, list) else python.items(self.c, source.value)
        )
        return self._push(_Loop(items, source.operand), source.text)

    def _next_or_jump(self, target: int) -> None:
        self._iterate(None)  # 3.14 loops over a generator directly
        top = self._stack.pop()
        loop = _checked(top.value, _Loop)
        if loop.position >= len(loop.items):
            return self._jump(target)
        self._stack.append(top)
        loop.position += 1
        return self._push(loop.items[loop.position - 1], f"{loop.text}[{loop.position - 1}]")

    def _emit(self, _: None) -> None:
        self.emitted.append(self._understood().value)
        self._push(None)

    def _finish(self, _: None) -> None:
        self.result, self._next = self._understood().value, None

    def _stop(self, reason: str) -> None:
        refuse(reason)

    def _make_function(self, _: None) -> None:
        self._push(Function(self.caller, _checked(self._stack.pop().value, Code)), "(lambda)")

    def _equip_function(self, part: int) -> None:
        value, function = self._pop_items(2)
        _checked(function.value, Function).set_attribute(part, value.value)
        self._stack.append(function)

    def _take_defaults(self, count: int) -> None:
        function = self._stack.pop()
        self._build_tuple(count)
        self._stack.append(function)
        self._equip_function(translate.DEFAULTS)

    def _name_keywords(self, _: None) -> None:
        self._keywords = tuple(_checked(name, str) for name in self._stack.pop().value)

    def _callee(self, paired: bool) -> list[Item]:
        """The callee, and the first argument if that came with it."""
        return [item for item in self._pop_items(1 + paired) if item.value is not NULL]

    def _call(self, form: tuple[int, bool]) -> None:
        arguments, names, self._keywords = self._pop_items(form[0]), self._keywords, ()
        split = len(arguments) - len(names)
        keywords = list(zip(names, arguments[split:], strict=True))
        self._invoke([*self._callee(form[1]), *arguments[:split]], keywords)

    def _call_unpacked(self, paired: bool) -> None:
        rest, mapping = self._pop_items(2)
        self._invoke(self._callee(paired), [], rest, None if mapping.value is NULL else mapping)

    def _call_with_pairs(self, form: tuple[int, int, bool, bool, bool]) -> None:
        positional, named, has_rest, has_mapping, rest_first = form
        mapping = self._stack.pop() if has_mapping else None
        items = self._pop_items(1 + positional + 2 * named + has_rest)
        rest = items.pop(1 + positional if rest_first else -1) if has_rest else None
        pairs = zip(items[1 + positional :: 2], items[2 + positional :: 2], strict=True)
        self._invoke(items[: 1 + positional], [(key.value, x) for key, x in pairs], rest, mapping)

    def _invoke(
        self,
        items: list[Item],
        keywords: list[tuple[str, Item]],
        rest: Item | None = None,
        mapping: Item | None = None,
    ) -> None:
        callee, *arguments = items
        texts = [x.text for x in arguments] + ([f"*{rest.operand}"] if rest else [])
        texts += [f"{_checked(key, str)}={x.text}" for key, x in keywords]
        texts += [f"**{mapping.operand}"] if mapping else []

        def result() -> Any:
            args = [x.value for x in arguments] + (python.items(self.c, rest.value) if rest else [])
            kwargs = {key: x.value for key, x in keywords}
            kwargs |= _checked(mapping.value, dict) if mapping else {}
            return self.caller(callee.value, args, kwargs)

        self._compute(f"{callee.operand}({', '.join(texts)})", result)
