"""Whatever a SavedModel's functions hold, only kcc's own errors come out."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kcc
from kcc.compiler import limits
from kcc.compiler.keras.traced.schema import graphs
from kcc.compiler.protobuf import Field, define_messages
from support.traced import traced_case, unpacked

SavedModel = define_messages("test", "proto3", Saved={"graph": Field(2, "bytes")}).Saved


class Edited:
    """A SavedModel whose nodes can be changed. Fields that kcc does not declare are kept."""

    def __init__(self, name, folder):
        self.file = unpacked(traced_case(name), folder) / "saved_model.pb"
        self.original = self.file.read_bytes()

    @contextlib.contextmanager
    def functions(self):
        """Gives the nodes of each function that is not for checkpoints, by its name."""
        saved = SavedModel.FromString(self.original)
        graph = graphs.MetaGraphDef.FromString(saved.graph)
        packed = graph.graph_def.library.function
        names = [graphs.FunctionName.FromString(each).signature.name for each in packed]
        parsed = [graphs.FunctionDef.FromString(each) for each in packed]
        nodes = [list(map(graphs.NodeDef.FromString, each.node_def)) for each in parsed]
        yield {
            name: each for name, each in zip(names, nodes, strict=True) if "_traced_" not in name
        }
        for function, each in zip(parsed, nodes, strict=True):
            function.node_def[:] = [node.SerializeToString() for node in each]
        packed[:] = [function.SerializeToString() for function in parsed]
        saved.graph = graph.SerializeToString()
        self.file.write_bytes(saved.SerializeToString())

    def compile(self):
        return kcc.optimize(kcc.load(self.file.parent))


def mutate(nodes, random):
    node, other = random.choice(nodes), random.choice(nodes)
    kind = random.randrange(6)
    if kind == 0:
        node.op = other.op
    elif kind == 1 and node.input and other.input:
        node.input[random.randrange(len(node.input))] = random.choice(other.input)
    elif kind == 2 and node.input:
        del node.input[random.randrange(len(node.input))]
    elif kind == 3 and node.attr:
        del node.attr[random.randrange(len(node.attr))]
    elif node.attr and other.attr:
        random.choice(node.attr).value.CopyFrom(random.choice(other.attr).value)
    for tensor in (x for entry in node.attr for x in entry.value.tensor if kind == 5):
        tensor.int_val[:], tensor.tensor_content = [random.choice([-2, 0, 1, 3, 1 << 30])], b""


def few(test):
    return settings(max_examples=settings().max_examples // 8)(
        given(st.randoms(use_true_random=True))(test)
    )


@pytest.mark.parametrize("name", ["temporal", "masked-stack", "operations", "attention", "shapes"])
def test_edited_nodes(name, tmp_path):
    model = Edited(name, tmp_path / "m")

    @few
    def check(random):
        with model.functions() as functions:
            for nodes in random.choices(
                list(functions.values()), map(len, functions.values()), k=3
            ):
                mutate(nodes, random)
        with contextlib.suppress(kcc.KccError):
            model.compile()

    check()


@pytest.mark.parametrize("name", ["dictionaries", "tf222-own-layers", "first-generation"])
def test_damaged_bytes(name, tmp_path):
    model = Edited(name, tmp_path / "m")

    @few
    def check(random):
        data = bytearray(model.original)
        for _ in range(1 + len(data) // 5000):
            data[random.randrange(len(data))] ^= random.choice([1, 1, 2, 4])
        model.file.write_bytes(data)
        with contextlib.suppress(kcc.KccError):
            model.compile()

    check()


def nodes_of(functions, op):
    return [(name, node) for name, nodes in functions.items() for node in nodes if node.op == op]


def test_a_function_that_calls_itself(tmp_path):
    model = Edited("dictionaries", tmp_path / "m")
    with model.functions() as functions:
        for name, node in nodes_of(functions, "StatefulPartitionedCall"):
            next(entry for entry in node.attr if entry.key == "f").value.func[0].name = name
    with pytest.raises(kcc.InputError, match="nested past the limit"):
        model.compile()


def test_a_node_that_reads_itself(tmp_path):
    model = Edited("dictionaries", tmp_path / "m")
    with model.functions() as functions:
        for _, node in nodes_of(functions, "Softmax"):
            node.input[0] = f"{node.name}:softmax:0"
    with pytest.raises(kcc.InputError, match="depends on itself"):
        model.compile()


@pytest.mark.parametrize(
    ("op", "words"),
    [("EagerPyFunc", "calls Python"), ("ReadFile", "does not know"), ("Odd\x1b[2J", r"Odd\\x1b")],
)
def test_an_op_that_would_act_is_refused(op, words, tmp_path):
    model = Edited("dictionaries", tmp_path / "m")
    with model.functions() as functions:
        for _, node in nodes_of(functions, "Softmax"):
            node.op = op
    with pytest.raises(kcc.UnsupportedError, match=words) as refusal:
        model.compile()
    assert "\x1b" not in str(refusal.value)


def test_a_small_file_cannot_ask_for_a_huge_constant(tmp_path):
    model = Edited("dictionaries", tmp_path / "m")
    with model.functions() as functions:
        for _, node in nodes_of(functions, "Const"):
            value = next(entry for entry in node.attr if entry.key == "value").value
            value.tensor[0].tensor_shape.dim.add(size=1 << 40)
    with pytest.raises(kcc.UnsupportedError, match="past the limit"):
        model.compile()


@pytest.mark.parametrize("limit", ["MAX_GRAPH_BYTES", "MAX_INITIAL_ELEMENTS"])
def test_limits(limit, monkeypatch):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(kcc.InputError, match="past the limit of 3"):
        traced_case("dictionaries").load()
