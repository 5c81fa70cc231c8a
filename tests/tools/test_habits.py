"""What users of other converters expect."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import kcc
from kcc.backends.registry import targets
from support.cli import DIGITS, RECORDING, ROOT, kcc_command
from support.graphs import assert_close

IMAGES, SCORES = (np.load(RECORDING)[key] for key in ("in_0", "out_0"))
FIRST_WITH_SUFFIX = {e.suffix: e.name for e in reversed(targets().values()) if e.suffix}


@pytest.mark.parametrize("suffix", FIRST_WITH_SUFFIX)
def test_an_output_implies_its_target(suffix):
    report = json.loads(kcc_command(DIGITS, "--trim=conv", "-o", f"m{suffix}", "--report=-").out)
    assert report["target"] == FIRST_WITH_SUFFIX[suffix]


def test_an_unknown_or_shared_suffix_implies_nothing():
    assert "needs a --target" in kcc_command(DIGITS, "-o", "m.bin", status=2).err
    kcc.target("mine", suffix=".onnx")(kcc.Target)
    assert "onnx and mine" in kcc_command(DIGITS, "-o", "m.onnx", status=2).err
    assert os.listdir() == []


def test_a_second_model_is_not_taken_for_an_output():
    kcc.target("mine", suffix=".h5")(kcc.Target)
    shutil.copy(DIGITS, "other.h5")
    assert "one model at a time" in kcc_command(DIGITS, "other.h5", status=2).err


def test_ports_can_be_renamed():
    kcc_command(DIGITS, "-o", "m.onnx", "--rename", "image=x", "--rename", "scores=y", "--verify")
    assert_close(onnxruntime.InferenceSession("m.onnx").run(["y"], {"x": IMAGES}), [SCORES])
    swapped = kcc.load(DIGITS, rename={"image": "scores", "scores": "image"})
    assert_close([kcc.run(swapped, {"scores": IMAGES})], [SCORES])


@pytest.mark.parametrize("target", [name for name in targets() if name != "kerasify"])
@pytest.mark.parametrize("names", [("x", "y"), ("relu", "y")], ids="-".join)
def test_every_target_takes_the_new_names_even_those_of_layers(target, names):
    graph = kcc.load(DIGITS, trim="pool")
    artifact = kcc.compile(graph, target, rename=dict(zip(("image", "pool"), names, strict=True)))
    assert (artifact.inputs[0].name, artifact.outputs[0].name) == names
    assert graph.inputs[0].name == "image"


@pytest.mark.parametrize("target", [None, *targets()])
def test_print_tensors_shows_values(target):
    b = kcc.Builder(kcc.Graph(), ("dense",))
    kernel, bias = (kcc.Weight.of(data, name="w") for data in ([[1.25], [-7.5]], [3.125]))
    b.output("y", b.linear(b.input("x", (None, 2)), kernel, bias))
    b.graph.save("m.kcc")
    out = kcc_command("m.kcc", "--print-tensors", *(["--target", target] if target else [])).out
    assert re.search(r"1\.25 +-7\.5", out) and "3.125" in out


def test_print_tensors_takes_an_architecture_alone():
    Path("m.json").write_text(kcc_command(DIGITS, "--print-source-json").out)
    assert "[256, 10]" in kcc_command("m.json", "--print-tensors").out


def test_print_supported_ops_lists_activations():
    layers, activations = kcc_command("--print-supported-ops").out.split("activations:")
    assert "Conv2D" in layers
    assert {"relu", "softmax", "gelu", "hard_sigmoid"} <= set(re.findall(r"\w+", activations))


def test_a_loss_follows_its_renamed_output():
    graph = kcc.load(ROOT / "tests/golden/curves/two-outputs.keras")
    names = tuple(port.name for port in graph.outputs)
    spec = graph.info.training
    by_name = spec._replace(losses=spec.losses._replace(match="name", names=names))
    graph.info = type(graph.info)(**vars(graph.info) | {"training": by_name})
    swapped = kcc.load(graph, rename=dict(zip(names, names[::-1], strict=True)))
    assert swapped.info.training.losses.names == tuple(p.name for p in swapped.outputs) != names


@pytest.mark.parametrize(
    ("given", "message"),
    [("imag=x", "did you mean 'image'"), ("image=scores", "two ports"), ("image", "like image=x")],
)
def test_a_bad_name_for_a_port_is_refused(given, message):
    assert message in kcc_command(DIGITS, "-o", "m.onnx", "--rename", given, status=2).err
    assert not Path("m.onnx").exists()
