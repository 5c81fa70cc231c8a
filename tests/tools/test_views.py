import json
import os
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import kcc
from kcc.compiler.ir.drawing import render_svg, to_dot
from kcc.compiler.ir.snapshot import Snapshot
from kcc.views.page import to_html
from support.cli import DIGITS, kcc_command
from support.golden import case_named, cases
from support.graphs import Sketch
from support.passes import relu
from support.traced import traced_case

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
HOSTILE = '"\\N\n$x ../<script>document.title="hit"</script>\x1b[2J'


def dump(*words, model=DIGITS):
    return kcc_command(model, "--dump-after", *words).out


def test_a_refusal_of_several_lines_is_one_paragraph_in_the_summary():
    text = " ".join(kcc_command(traced_case("dictionaries").model).out.split())
    assert "has 2. SystemML also runs" in text


def test_the_summary_lists_layers_ports_and_targets():
    text = kcc_command(DIGITS).out
    assert re.search(r"conv +Conv2D +\(None, 8, 8, 16\) +144 +9,216", text)
    assert re.search(r"total +2,778 +11,776", text)
    assert re.search(r"input +image: float32 \(None, 8, 8, 1\)", text)
    assert re.search(r"onnx +yes", text)
    assert re.search(r"kerasify +no: layer 'scores'", text)
    report = json.loads(kcc_command(DIGITS, "--report", "-").out)
    assert report["model"]["multiply_adds"] == 11776
    assert report["targets"]["onnx"] == {"accepted": True, "obstacles": []}
    assert os.listdir() == []


def test_the_summary_fits_a_terminal_of_80_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = kcc_command(DIGITS).out
    assert re.search(r"norm +BatchNormalization +\(None, 8, 8, 16\) +64 +0 +4.0 KiB", text)
    assert max(map(len, text.splitlines()[1:])) <= 80


def test_the_summary_tries_the_targets_with_the_flags_given():
    text = kcc_command(DIGITS, "--compress-f16").out
    assert re.search(r"onnx +yes", text)
    assert re.search(r"caffe +no: .*no float16", text)


@pytest.mark.parametrize("case", [c for c in cases() if "weights" in c.info], ids=str)
def test_an_architecture_alone_has_a_summary(case):
    report = json.loads(kcc_command(case.model, "--report", "-").out)
    assert not report["model"]["has_weights"]
    assert report["model"]["parameters"] > 0
    assert report["targets"]["onnx"]["accepted"]


def test_a_model_with_a_custom_layer_has_a_summary():
    text = kcc_command(case_named("keras3/refuse-custom-layer").model).out
    assert re.search(r"onnx +no: .*Antirectifier", text)


def test_each_of_the_seven_passes_shows_its_work():
    words = ("all", "--dump-format=diff", "--compress-f16")
    sections = dump(*words, model=case_named("keras1/lenet-theano").model) + dump(*words)
    changes = {}
    for section in sections.split("// after ")[1:]:
        name = re.match(r"[\w-]+", section)[0]
        changes[name] = changes.get(name, "") + section
    assert re.search(r"^- .* = ImplicitInput", changes["insert-input"], re.M)
    assert re.search(r"^- .* = Flatten", changes["elide-flatten"], re.M)
    assert re.search(r"^\+ .* = Input", changes["toposort"], re.M)
    assert re.search(r"^- .* = Dropout", changes["trim"], re.M)
    assert re.search(r"^- .* = BatchNorm", changes["fuse-batchnorm"], re.M)
    assert re.search(r"^\+  %conv/kernel, %conv/bias = Load", changes["fuse-loads"], re.M)
    assert "stored=f16" in changes["compress-f16"]
    assert "cse: no change" in changes["cse"]


def test_a_list_of_passes_as_json():
    steps = json.loads(dump("lower,fuse-batchnorm", "--dump-format=json"))
    has_batchnorm = [any(node["op"] == "BatchNorm" for node in step["nodes"]) for step in steps]
    assert ([step["after"] for step in steps], has_batchnorm) == (
        ["lower", "fuse-batchnorm"],
        [True, False],
    )


def test_numbered_files():
    assert dump("lower,trim", "--dump-dir", "new/dumps", "--dump-format=dot") == ""
    assert sorted(os.listdir("new/dumps")) == ["00-lower.dot", "04-trim.dot"]


@needs_graphviz
def test_a_picture_has_shapes_and_marks_what_changed():
    picture = ElementTree.fromstring(dump("fuse-batchnorm", "--dump-format=svg"))
    marked = ["".join(g.itertext()) for g in picture.iter() if "changed" in g.get("class", "")]
    assert len(marked) == 1
    assert "Conv" in marked[0]
    assert "f32[N,4,4,16]" in "".join(picture.itertext())
    assert kcc.load(DIGITS)._repr_svg_().startswith("<svg")


def test_without_graphviz_it_says_how_to_get_it(monkeypatch):
    monkeypatch.setenv("PATH", "")
    message = kcc_command(DIGITS, "--dump-after=trim", "--dump-format=svg", status=3).err
    assert "install graphviz" in message
    assert kcc.load(DIGITS)._repr_svg_() is None


def hostile_snapshot():
    g = Sketch()
    g.output(HOSTILE, relu(g, g.batch(3, name=HOSTILE), HOSTILE))
    return Snapshot.of(g.graph, HOSTILE)


def test_a_name_stays_on_its_line_of_the_text_form():
    text = hostile_snapshot().text
    assert len(text.splitlines()) == 5
    assert "\x1b" not in text


def test_a_name_stays_text_in_dot():
    dot = to_dot(hostile_snapshot())
    assert "&lt;script&gt;" in dot
    assert not any(text in dot for text in ("<script", "\x1b", "\n$x"))


def test_a_name_stays_text_in_the_page():
    page = to_html([(None, replace(hostile_snapshot(), name=HOSTILE))])
    assert page.count("<script") == 1
    assert "$x ../&lt;script&gt;" in page


@needs_graphviz
def test_a_name_stays_text_in_a_picture():
    picture = ElementTree.fromstring(render_svg(to_dot(hostile_snapshot())))
    assert not any(element.tag.endswith("script") for element in picture.iter())
    assert '"\\N\\n$x ../<script>' in "".join(picture.itertext())
