from google.protobuf import text_format

from kcc.compiler.protobuf import Field, define_messages

trees = define_messages(
    "trees",
    "proto2",
    Tree={
        "name": Field(1, "string"),
        "children": Field(2, "Tree", repeated=True),
        "colour": Field(3, {"RED": 0, "BLACK": 5}),
        "loose": Field(4, "int32", repeated=True),
        "tight": Field(5, "int32", repeated=True, packed=True),
    },
    Named={"name": Field(1, "string")},
)
TREE = trees.Tree(name="a", children=[{"colour": "BLACK"}], loose=[1, 2], tight=[1, 2])


def test_the_binary_format():
    assert TREE.SerializeToString() == bytes.fromhex("0a0161 12021805 20012002 2a020102")


def test_the_text_format():
    text = 'name: "a" children { colour: BLACK } loose: [1, 2] tight: [1, 2]'
    assert text_format.Parse(text, trees.Tree()) == TREE


def test_a_schema_may_leave_out_fields():
    assert trees.Named.FromString(TREE.SerializeToString()).name == "a"


def test_two_schemas_may_use_the_same_names():
    other = define_messages("trees", "proto3", Tree={"height": Field(1, "int32")})
    assert other.Tree(height=3).SerializeToString() == b"\x08\x03"
