import math
import random
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

import kcc
from kcc.compiler import limits, ops
from kcc.compiler.ir.graph import Port
from kcc.compiler.ir.interpreter import evaluate
from kcc.compiler.ir.op import Op
from kcc.compiler.ir.parser import parse_graph
from kcc.compiler.ir.printer import weights_in_order
from kcc.compiler.ir.types import BATCH, Sym, derived_size
from kcc.compiler.ir.weights import Origin, Weight
from kcc.passes.decompose.recurrent import recurrent_as_loop
from support.graphs import Sketch, sample_inputs
from support.op_graphs import GRAPHS
from support.passes import rewritten
from support.random_graphs import seeded_graph

SAMPLES = [p.read_text() for p in sorted(Path(__file__).parents[2].glob("passes/ir/*.kir"))]


def read_back(graph, **keywords):
    parsed = parse_graph(str(graph), **keywords)
    assert str(parsed) == str(graph)
    return parsed


def assert_computes_the_same_when_read_back(graph):
    weights = weights_in_order(graph)

    def supply(constant):
        original = next(weights)
        return constant.weight if constant.has_value else original

    inputs = sample_inputs(graph)
    parsed = read_back(graph, weights=supply)
    for got, wanted in zip(evaluate(parsed, inputs), evaluate(graph, inputs), strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("name", GRAPHS)
def test_each_op_computes_the_same_when_read_back(name):
    assert_computes_the_same_when_read_back(GRAPHS[name]())


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph_computes_the_same_when_read_back(seed):
    assert_computes_the_same_when_read_back(seeded_graph(seed))


def test_a_loop_computes_the_same_when_read_back():
    graph = rewritten(GRAPHS["recurrence-lstm"](), recurrent_as_loop)
    assert "\n    body(x=%x, " in str(graph)
    assert_computes_the_same_when_read_back(graph)


@pytest.mark.parametrize("number", [1 / 3, 1e-320, 1e22, -0.0, -math.inf, math.nan, 2.0**53 + 2])
def test_a_float_in_a_field_is_exact(number):
    g = Sketch()
    parsed = read_back(g.finish(g.unary("clip", g.batch(3), number, 1.0)))
    assert parsed.outputs[0].value.op.alpha.hex() == number.hex()


@pytest.mark.parametrize(
    "data",
    [
        np.random.default_rng(0).integers(0, 0x7F000000, (8, 8), np.uint32).view(np.float32),
        np.float32([0.0, -0.0, np.inf, np.nan, 7.038531e-26, 3.4028235e38, 1e-45]),
        np.float16([0.1, 65504, 6e-8]),
        np.int64([-(2**63), 2**63 - 1]),
        np.uint8([0, 255]),
        np.array([True, False]),
        np.full((100, 100), 0.1, np.float32),
        np.float32(2.5),
    ],
    ids=lambda data: f"{data.dtype}{data.shape}",
)
def test_a_small_or_uniform_constant_keeps_its_bits(data):
    g = Sketch()
    weight = read_back(g.finish(g.constant(Weight.of(data, data.dtype)))).outputs[0].value.weight
    assert (weight.dtype, weight.read().tobytes()) == (data.dtype, data.tobytes())
    assert weight.origin is not Origin.MODEL


def test_each_result_of_a_load_has_its_own_fields():
    g = Sketch()
    half, large = g.weight(2).astype(np.float16), Weight.of(np.arange(100.0))
    load = ops.Load((g.weight(2), half, Weight.zeros(2), large))
    text = str(read_back(g.finish(*g.add_node(load).results)))
    assert "%load#3 = Load<weight; stored=f16; value=0; elided> :" in text


@pytest.mark.parametrize(
    "name", ["", "a b", "a#0", "//", "a//b", "return", "no layer", '"\\\n\x1b', "é\ud800", "x.2/y"]
)
def test_any_name_is_kept(name):
    g = Sketch()
    g.graph.info = type(g.graph.info)(name)
    x = g.graph.add(ops.Input(g.batch(Sym((name,)), 3, name="a").type), (), name, (name,)).result
    g.graph.inputs.append(Port(name, x, (0, 2, 1), name))
    top = g.graph.add(ops.TopK(1), [x], name + "!", (name, "other"))
    g.graph.add(ops.Opaque(name, name, 2, ops.Remedy.SIZES), top.results, "opaque")
    g.graph.outputs.append(Port(name, top.results[1], state=name))
    parsed = read_back(g.graph)
    assert parsed.info.name == name
    assert [(n.name, n.op, n.layers) for n in parsed.nodes()] == [
        (n.name, n.op, n.layers) for n in g.graph.nodes()
    ]
    assert (parsed.inputs[1].name, parsed.inputs[1].state) == (name, name)


def test_symbolic_sizes_are_kept():
    d = Sym(("D1",))
    shape = (BATCH * d * 2 - 3, (d + 1) // 2 * (d + BATCH), derived_size("D1[0:None:2]") + 1)
    g = Sketch()
    assert read_back(g.finish(g.input("x", shape))).inputs[0].value.shape == shape


class Identity(Op):
    def infer(self, x):
        return x


@dataclass(frozen=True)
class Warp(Identity):
    knots: tuple[float, ...]
    label: "str | None" = None
    inner: ops.Unary = ops.LINEAR
    extra: object = field(default=0, repr=False)


@dataclass(frozen=True)
class Softmax(Identity):
    axis: int


@pytest.mark.parametrize(
    "op",
    [Warp((0.1, 2.0), "None", ops.Unary("elu", 0.5), (1, "2", None, 0.5)), Softmax(1)],
    ids=str,
)
def test_a_plugins_op_is_read_back_even_with_the_name_of_a_built_in_one(op):
    g = Sketch()
    parsed = read_back(g.finish(g.add(op, g.add(ops.Softmax(1), g.batch(3)))))
    assert [node.op for node in parsed.nodes()[1:]] == [ops.Softmax(1), op]


def test_a_field_with_no_text_form_is_an_error_and_not_a_default():
    g = Sketch()
    with pytest.raises(kcc.InputError, match="held a ndarray, which has no text form"):
        read_back(g.finish(g.add(Warp((), extra=np.ones(3)), g.batch(3))))


def test_a_chain_deeper_than_pythons_stack():
    g = Sketch()
    x = g.batch(1)
    for _ in range(5000):
        x = g.unary("abs", x)
    assert len(read_back(g.finish(x))) == 5001


def with_line(line):
    return f"graph g(x=%x) {{\n  %x = Input : f32[N,3]\n  {line}\n  return y=%x\n}}\n"


def test_a_comment_in_prose_names_no_layer():
    graph = parse_graph(with_line("%a/b = Flatten(%x) : f32[N,3]  // this does nothing"))
    assert graph["a/b"].layers == ("a",)


LOOP = "%a#0, %a#1 = Loop<sequences=false, reverse=false>(%x) : f32[N], f32[N]"


@pytest.mark.parametrize(
    ("marked", "problem"),
    [
        ("^", "expected 'graph', but the text ends"),
        ("graph g(x=%x) {\n  %x = Input : f32[N,3]\n^", "expected a node"),
        (with_line("") + "// after cse\n^" + with_line(""), "a second graph .* --dump-dir"),
        (with_line("") + "^}", "expected the end"),
        (with_line("%y = ^Flaten(%x) : f32[N,3]"), "did you mean 'Flatten'"),
        (with_line("%y = Flatten(^%y) : f32[N,3]"), "%y is not defined"),
        (with_line("^%x = Flatten(%x) : f32[N,3]"), "%x is defined twice"),
        (with_line("%a, ^%a = Load : f32[1], f32[1]"), "%a is defined twice"),
        (with_line("%y = Flatten(%x) : ^f32[N,4]"), r"%y is f32\[N,3\], not f32\[N,4\]"),
        (with_line("%y = Flatten(%x) : ^f64[N,3]"), "a type starts with"),
        (with_line("%y = Flatten(%x) : f32[N,^0]"), "a size is from 1"),
        (with_line("%y = Flatten(%x ^: f32[N,3]"), r"expected ',' or '\)'"),
        (with_line("%y = ^Flatten(%x, %x) : f32[N,3]"), "cannot take 2 operands"),
        (with_line("%y = ^Softmax(%x) : f32[N,3]"), "Softmax needs axis"),
        (with_line("%y = ^Softmax<axis=2>(%x) : f32[N,3]"), "axis 2 is out of range"),
        (with_line("%y = Softmax<axis=^1.5>(%x) : f32[N,3]"), "axis must be an integer"),
        (with_line("%y = Softmax<axes=^1>(%x) : f32[N,3]"), "did you mean 'axis'"),
        (with_line("%y = Softmax<axis=1, ^axis=1>(%x) : f32[N,3]"), "given twice"),
        (with_line("%y = Linear<activation=^rleu>(%x) : f32[N,3]"), "must be an activation"),
        (with_line("%y = Recurrent<cell=^eval(x=1)>(%x) : f32[N,3]"), "unknown Cell 'eval'"),
        (with_line("%y = ^Reshape<shape=[$7[0],3]>(%x) : f32[N,3]"), "do not fit"),
        (with_line("%y = ^Recurrent<cell=SimpleCell()>(%x, %x) : ?"), "must be constants"),
        (with_line("^%y = TopK<k=1>(%x) : f32[N,1]"), "has 2 results, not 1"),
        (with_line("%y#0, ^%y#2 = TopK<k=1>(%x) : f32[N,1], i32[N,1]"), "numbered"),
        (with_line("^%z = Input : f32[N,3]"), "not among the graph's ports"),
        (with_line("%c = Load : ^f32[N]"), "a constant has known sizes"),
        (with_line("%c = Load<value=^[1,2]> : f32[3]"), "give one number or 3"),
        (with_line("%c = Load<value=^256> : u8[]"), "out of the range of uint8"),
        (with_line("%c = Load<value=^1e5, stored=f16> : f32[]"), "out of the range of float16"),
        (with_line("%c = Load<value=^0> : f32[30000,30000]"), "elements at most"),
        (with_line('%"a^\\q" = Load : f32[1]'), "as JSON does"),
        (with_line("%y = ^Opaque<class_name=A, results=999999999999> : ?"), "at most 10,000"),
        (with_line("%y = Tile<counts=" + "[" * 41 + "^" + "[" * 5000), "nested too deeply"),
        (with_line(LOOP).replace("return", "^return"), "expected the Loop's body"),
        (
            with_line(
                LOOP.replace("Loop", "^Loop") + " body(x=%x) {%x = Input : f32[N] return"
            ).replace("return\n", "return output=%x, state_0=%x}\n"),
            "must take x and each state",
        ),
        (with_line("").replace("y=%x", "^y=%x axes=[0,0]"), "an order of the axes"),
        (with_line("").replace("y=%x", "^y=%x state=h"), "one input and one output"),
        (with_line("").replace("y=%x", "y=%x, ^y=%x"), "two ports are named 'y'"),
    ],
    ids=lambda text: text[:24],
)
def test_a_fault_is_reported_with_its_place(marked, problem):
    """`^` marks the place."""
    before = marked[: marked.index("^")].split("\n")
    with pytest.raises(kcc.InputError, match=problem) as caught:
        parse_graph(marked.replace("^", ""), "a.kir")
    assert str(caught.value).startswith(f"a.kir:{len(before)}:{len(before[-1]) + 1}: ")


def test_the_limits_hold(monkeypatch):
    with pytest.raises(kcc.InputError, match="bodies are nested too deeply"):
        parse_graph("graph g" + f"(x=%x) {{ %x = Input : f32[N,3] {LOOP} body" * 2000)
    monkeypatch.setattr(limits, "MAX_NODES", 1)
    with pytest.raises(kcc.InputError, match=r":3:3: .*more than 1 nodes"):
        parse_graph(with_line("%y = Flatten(%x) : f32[N,3]"))


TOKEN = re.compile(r"[\w./]+|\s+|.")
ODD = ["0", "-1", "9" * 19, "9" * 5000, "1e999", "nan", "None", '""', '"', "\0", "\ud800", "é", "?"]


def mutated(chooser):
    tokens = TOKEN.findall(re.sub(r"(?m)^//.*\n", "", chooser.choice(SAMPLES)))
    others = TOKEN.findall(chooser.choice(SAMPLES))
    for _ in range(chooser.choice([1, 1, 2, 4])):
        at = chooser.randrange(len(tokens))
        new = chooser.choice(chooser.choice([ODD, others, tokens, ops.__all__]))
        tokens[at] = chooser.choice(["", new, new, tokens[at] + new])
    return "".join(tokens[: chooser.choice([None] * 9 + [chooser.randrange(len(tokens))])])


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_text_is_a_graph_or_an_error_with_a_place(seed):
    chooser, accepted = random.Random(seed), 0
    for _ in range(1000):
        text = mutated(chooser)
        try:
            graph = parse_graph(text, "a.kir")
        except kcc.InputError as error:
            line, column = map(int, re.match(r"a\.kir:(\d+):(\d+): ", str(error)).groups())
            assert 0 < column <= len(text.split("\n")[line - 1]) + 1
            assert all(part.isprintable() for part in str(error).split("\n"))
        else:
            read_back(graph)
            accepted += 1
    assert 10 < accepted < 500


def test_a_recurrent_convolution_must_keep_the_size():
    text = """graph g(x=%x) { %x = Input : f32[N,2,5,1]
        %k, %b = Load : f32[3,1,4], f32[4]
        %y#0, %y#1, %y#2 = Recurrent<cell=ConvLstmCell(
            conv=Conv(strides=[1], pads=[[1,1]], dilations=[1]),
            recurrent_conv=Conv(strides=[1], pads=PADS, dilations=[1]))>(%x, %k, %k, %b)
            : f32[N,5,1], f32[N,5,1], f32[N,5,1]
        return y=%y#0 }"""
    assert len(parse_graph(text.replace("PADS", "[[1,1]]"))) == 3
    with pytest.raises(kcc.InputError, match=":3:28: Recurrent: expected shape"):
        parse_graph(text.replace("PADS", "[[0,0]]"))
