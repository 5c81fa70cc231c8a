"""Whatever the bytes or the expression, only kcc's own errors come out."""

import base64
import json
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kcc.compiler.errors import DynamicSizeError, KccError
from kcc.compiler.keras.bytecode.decode import decode, decode_text
from kcc.compiler.keras.bytecode.opcodes import opcodes_of
from kcc.compiler.keras.functions import table
from support.functions import code_of, lower_code

fuzz = settings(max_examples=max(settings().max_examples, 150))
FIXTURES = json.loads((Path(__file__).parent / "fixtures.json").read_text())
CODES = [
    base64.b64decode(text)
    for codes in FIXTURES.values()
    for name, text in codes.items()
    if name not in ("forever", "catches")
]
X = np.zeros((2, 4, 4), np.float32)
POSITIONS = st.integers(0, 2000)

table.load()
PATHS = sorted(path for path in table.FUNCTIONS if not path.startswith("raw."))
ATOMS = [
    *("x", "x", "x[:, 0]", "x[..., None]", "(x > 0)", "K.argmax(x)", "tf.shape(x)", "x.shape"),
    *("x.shape[0]", "0", "1", "-1", "2", "2.5", "4000000000", "1e999", "None", "True", "..."),
    *("'same'", "'int32'", "()", "(1, 2)", "[0, 2, 1]", "np.ones((4, 4))", "{'a': x}", "tf"),
]
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "@", "&", "<", "==", "in", "is", "and"]


def _call(path, arguments):
    first, *rest = arguments
    if path.startswith("."):
        return f"({first}){path}({', '.join(rest)})"
    return f"{path}({', '.join(arguments)})"


@st.composite
def expressions(draw, depth=3):
    def parts(least, most):
        return [draw(expressions(depth - 1)) for _ in range(draw(st.integers(least, most)))]

    match draw(st.integers(0, 8)) if depth else 0:
        case 4 | 5:
            return _call(draw(st.sampled_from(PATHS)), parts(1, 3))
        case 6:
            return "(" + f" {draw(st.sampled_from(OPERATORS))} ".join(parts(2, 2)) + ")"
        case 7:
            return "({})[{}, {}:]".format(*parts(3, 3))
        case 8:
            return f"[{', '.join(parts(1, 3))}]"
        case 3:
            return _call(draw(st.sampled_from(PATHS)), ["x", *parts(0, 3)])
    return draw(st.sampled_from(ATOMS))


def lower(data):
    with suppress(KccError, DynamicSizeError):  # `lower_model` makes a refusal of the latter
        lower_code(data, [X], defaults=(2, (1, 2)))


@fuzz
@given(st.text(max_size=60) | st.binary(max_size=80).map(lambda b: "\xe3\0" + b.decode("latin-1")))
def test_any_text(text):
    with suppress(KccError):
        decode_text(text)


@fuzz
@given(st.sampled_from(CODES), st.lists(st.tuples(POSITIONS, st.binary(max_size=2)), max_size=3))
def test_damaged_objects(code, edits):
    data = bytearray(code)
    for position, replacement in edits:
        data[position % len(code) : position % len(code) + 1] = replacement
    lower(bytes(data))


@fuzz
@given(st.sampled_from(CODES), st.lists(st.tuples(POSITIONS, st.integers(0, 90)), max_size=3))
def test_damaged_instructions(code, edits):
    decoded = decode(code)
    opcodes, bytecode = sorted(opcodes_of(decoded.versions[0])), bytearray(decoded.code.bytecode)
    for position, choice in edits:
        is_argument = position % 2
        bytecode[position % len(bytecode)] = (
            choice % 5 if is_argument else opcodes[choice % len(opcodes)]
        )
    lower(code.replace(decoded.code.bytecode, bytes(bytecode), 1))


@fuzz
@given(expressions())
@example("tf.shape(x) * tf.shape(x)")
def test_any_expression(expression):
    with warnings.catch_warnings(action="ignore"):  # Python sees some of the nonsense too
        code = code_of(expression)
    lower(code)
