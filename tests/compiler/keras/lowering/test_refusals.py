"""A refusal gives every cause at once, and each way out that it offers works."""

import json
import re
import shlex

import h5py
import numpy as np
import pytest

import kcc
from kcc.compiler.keras import registry
from support.cli import kcc_command
from support.keras_configs import (
    dense,
    functional,
    lambda_,
    layer,
    listed,
    lowered,
    sequential,
    source,
)


@pytest.fixture
def plugin(monkeypatch):
    """Registers a lowering that does nothing, for this test only."""

    def define(class_name):
        def lowering(layer, b, x):
            layer.settings()
            return b.unary("relu", x)

        monkeypatch.setitem(
            registry.PLUGIN_LOWERINGS, class_name, registry.Lowering(lowering, False)
        )

    return define


def refusal(config, *weights, kind=kcc.UnsupportedError, **options):
    with pytest.raises(kind) as caught:
        lowered(config, *weights, **options)
    return caught.value


def blamed(error):
    return [each.layer for each in error.refusals]


def test_the_faults_of_layers_after_an_unknown_one_are_given_too():
    error = refusal(
        functional(
            source(4),
            lambda_("first", "first_step(x)", "x"),
            dense("sound", "first"),
            lambda_("second", "K.permute_dimensions(x, (0, 2, 1)) + second_step(x)", "sound"),
            layer("Conv2D", "custom", "second", filters=2, kernel_size=3, activation="mine"),
            layer("TFOpLambda", "op", "custom", function="linalg.svd"),
            layer("TimeDistributed", "wrapper", "op", layer=layer("Spline", "inner")),
        )
    )
    assert blamed(error) == ["first", "second", "custom", "op", "wrapper"]
    assert "second_step" in str(error) and "mine" in str(error) and "Spline" in str(error)


@pytest.mark.parametrize("expression", ["K.reshape(x, (-1, 7, 11))[:, :, 100]", "~x", "x[1][2][3]"])
def test_a_layer_is_not_blamed_for_what_depends_on_an_unknown_input(expression):
    config = functional(source(4), layer("Spline", "s", "x"), lambda_("f", expression, "s"))
    assert blamed(refusal(config)) == ["s"]


def test_a_missing_shape_hides_no_other_cause(plugin):
    config = sequential(layer("Twice", "twice"), dense("d"))
    message = str(refusal(config))
    assert "--input-shape" in message and "Twice" in message and "--trim" not in message
    plugin("Twice")
    assert lowered(config, input_shapes=[(3,)]).outputs[0].value.shape[1:] == (2,)


def test_the_offered_trim_works():
    config = functional(
        source(4),
        dense("a.1", "x"),
        dense("a.10", "x"),
        dense("b (it's)", "x"),
        layer("Spline", "s", "a.1", "b (it's)"),
        layer("Add", "sum", "s", "a.10"),
    )
    (pattern,) = shlex.split(re.search(r"--trim (.*)\.$", refusal(config).hint)[1])
    assert [port.name for port in lowered(config, trim=pattern).outputs] == ["a.1", "b (it's)"]


def test_no_trim_is_offered_where_nothing_comes_before():
    assert "--trim" not in str(refusal(functional(source(4), lambda_("f", "mine(x)", "x"))))


def test_no_plugin_is_offered_where_none_could_help():
    text = functional(source(1, dtype="string"), layer("TextVectorization", "words", "x"))
    int4 = functional(source(2), dense("d", "x", dtype={"config": {"mode": "int4"}}))
    for config in (text, int4):
        assert "--plugin" not in str(refusal(config))


def test_a_plugin_can_define_an_op_that_kcc_lacks(plugin):
    op = {**layer("Unheard", "op", "x"), "module": "keras.src.ops.numpy", "config": {"name": "op"}}
    config = functional(source(4), op)
    assert "--plugin" in refusal(config, version="3.10.0").hint
    plugin("Unheard")
    assert lowered(config, version="3.10.0").outputs[0].value.op.fn == "relu"


@pytest.mark.parametrize(
    "entry",
    [
        lambda_("f", "x * float(tf.shape(x)[1])", "x"),
        lambda_("f", "tf.split(x, tf.shape(x)[1], 1)[0]", "x"),
        layer("TimeDistributed", "f", "x", layer=dense("d")),
    ],
)
def test_the_offered_input_shape_works(entry):
    config = functional(source(None, None), entry)
    error = refusal(config)
    assert "--input-shape" in str(error) and "--plugin" not in str(error)
    assert lowered(config, input_shapes=[(3, 2)]).outputs


def test_no_input_shape_is_offered_for_the_batch():
    config = functional(source(None), lambda_("f", "tf.split(x, tf.shape(x)[0], 1)[0]", "x"))
    message = str(refusal(config))
    assert "batch" in message and "--input-shape" not in message


def test_a_name_that_spells_a_flag_changes_no_verdict():
    config = functional(source(2), dense("d", "x", units="--input-shape"))
    assert "malformed" in str(refusal(config, kind=kcc.InputError))


def test_by_name_is_offered_only_if_some_names_match():
    config = functional(source(2), dense("a", "x"))
    group = [np.ones((2, 2), np.float32), np.ones(2, np.float32)]
    assert "--by-name" not in str(refusal(config, listed(p=group, q=group), kind=kcc.InputError))
    assert "--by-name" in str(refusal(config, listed(a=group, q=group), kind=kcc.InputError))
    assert not lowered(config, listed(a=group, q=group), by_name=True).warnings


def test_all_flags_that_a_target_lacks_are_named():
    with pytest.raises(kcc.UnsupportedError, match="leave out --compress-f16 and --train"):
        kcc.compile("unread.h5", "kerasify", compress_f16=True, train=True)


@pytest.mark.parametrize(
    ("kind", "advice"), [("TextVectorization", "starts after"), ("IntegerLookup", ".keras")]
)
def test_a_failed_save_is_not_blamed_on_a_download(tmp_path, kind, advice):
    config = sequential(source(1), dense("unreached"), layer(kind, "table"))
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.attrs["model_config"] = json.dumps(config)
        file.create_group("model_weights/table").parent.attrs["layer_names"] = [
            "unreached",
            "table",
        ]
    message = kcc_command(tmp_path / "m.h5", status=1).err
    assert f"'table' ({kind})" in message and advice in message and "download" not in message


def test_a_namesake_that_does_not_fit_is_not_called_malformed(plugin):
    config = functional(source(8, 4), layer("Attention", "mine", "x", step_dim=8))
    message = str(refusal(config))
    assert "your own" in message and "malformed" not in message
    plugin("Attention")
    assert not lowered(config).warnings


@pytest.mark.parametrize(
    ("entry", "version"),
    [
        (layer("StochasticDepth", "mine", "x", drop_path_rate=0.3), "2.13.1"),
        (layer("LayerScale", "mine", "x", projection_dim=4), "3.10.0"),
        (layer("LayerNormalization", "mine", "x", epsilon=1e-6), "2.13.1"),
        (layer("LayerNormalization", "mine", "x", axis=-1), "2.2.4"),
        (layer("Identity", "mine", "x"), "2.8.0"),
        (layer("Highway", "mine", "x"), "2.8.0"),
    ],
)
def test_a_namesake_that_fits_is_warned_of(entry, version):
    (warning,) = lowered(functional(source(4), entry), version=version).warnings
    assert "'mine'" in warning and entry["class_name"] in warning and "your own" in warning


def test_the_classes_of_keras_are_not():
    depth = layer("StochasticDepth", "depth", "x", drop_path_rate=0.3)
    vouched = {**depth, "module": "keras.src.applications.convnext"}
    convnext = dense("convnext_tiny_stage_0_block_0_depthwise_conv", "depth")
    for layers in ([vouched], [depth, convnext], [layer("LayerNormalization", "n", "x", axis=-1)]):
        assert not lowered(functional(source(4), *layers)).warnings


def test_any_class_that_is_known_only_by_name_may_be_the_users():
    own = functional(source(2), layer("Embedding", "mine", "x", vocabulary_size=5))
    assert "your own" in str(refusal(own, kind=kcc.InputError))
    other_weights = listed(mine=[np.ones(7, np.float32)])
    for entry in (dense("mine", "x"), layer("Softmax", "mine", "x")):
        error = refusal(functional(source(2), entry), other_weights, kind=kcc.InputError)
        assert "your own" in str(error) and "another model" not in str(error)


def test_a_slip_in_json_may_be_an_edit(tmp_path):
    (tmp_path / "m.json").write_text('{"class_name": "Sequential", "config": {"layers": [,]}}')
    assert "mend it if it was edited" in kcc_command(tmp_path / "m.json", status=1).err
