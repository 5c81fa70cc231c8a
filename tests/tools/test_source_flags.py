"""The flags and keywords that bring in the user's own code."""

import json
import textwrap

import numpy as np
import pytest

import kcc
from support.cli import DIGITS, kcc_command
from support.keras_configs import lambda_, sequential, source

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def scaled(tmp_path):
    config = sequential(source(3), lambda_("scale", "x * GAIN + SHIFTS[1]"))
    path = tmp_path / "model.json"
    path.write_text(json.dumps({**config, "keras_version": "2.13.1"}))
    return path


def test_define_gives_a_lambda_its_globals(tmp_path):
    graph = kcc.load(scaled(tmp_path), define={"GAIN": 2.5, "SHIFTS": [7, 100]})
    np.testing.assert_array_equal(kcc.run(graph, X), X * 2.5 + 100)


def test_the_refusal_of_a_global_names_a_define_that_works(tmp_path):
    words = [scaled(tmp_path), "--target", "onnx", "--define", "SHIFTS=(7, 100)"]
    assert "--define GAIN=VALUE" in kcc_command(*words, status=3).err
    kcc_command(*words, "--define", "GAIN=2")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--define", "mode=max"], "Python literal"),
        (["--define", "n"], "Python literal"),
        (["--define", "2n=1"], "name of a variable"),
        (["--build", "model"], "--source"),
    ],
)
def test_a_flag_that_cannot_work_is_bad_usage(words, message):
    assert message in kcc_command(DIGITS, *words, status=2).err


def own_model(tmp_path, code):
    """Options that build the model of `code`, which has no weights."""
    imports = "import keras\nfrom keras import layers, ops\n"
    (tmp_path / "net.py").write_text(imports + textwrap.dedent(code))
    (tmp_path / "net.json").write_text(
        json.dumps(sequential(source(3)) | {"keras_version": "3.6.0"})
    )
    return {"model": tmp_path / "net.json", "source": tmp_path / "net.py", "build": "model"}


def test_an_inner_models_open_size_is_not_taken_from_the_outer_input(tmp_path):
    code = """
        class Mean(layers.Layer):
            def build(self, shape):
                self.steps = shape[1]

            def call(self, x):
                return ops.sum(x, axis=1) / (self.steps or x.shape[1])

        steps = keras.Input((None, 3))
        inner = keras.Model(steps, Mean()(steps))
        x = keras.Input((None, 3))
        model = keras.Model(x, inner(x[:, ::2]))
    """
    x = np.arange(12, dtype=np.float32).reshape(1, 4, 3)
    graph = kcc.load(**own_model(tmp_path, code), input_shape=(4, 3))
    np.testing.assert_allclose(kcc.run(graph, x), x[:, ::2].mean(1))


def test_code_that_needs_an_open_size_gets_the_given_one(tmp_path):
    code = """
        class Total(layers.Layer):
            def call(self, x):
                return sum(x[:, step] for step in range(x.shape[1]))

        x = keras.Input((None,))
        model = keras.Model(x, Total()(x))
    """
    graph = kcc.load(**own_model(tmp_path, code), input_shape=(3,))
    np.testing.assert_array_equal(kcc.run(graph, X), X.sum(1))


def test_a_layer_that_needs_a_size_from_the_data_advises_input_shape(tmp_path):
    code = """
        import pandas
        x = keras.Input((pandas.read_csv("a.csv").shape[1],))
        model = keras.Model(x, layers.Dense(2)(x))
    """
    options = own_model(tmp_path, code) | {"init_weights": 0}
    with pytest.raises(kcc.UnsupportedError, match="--input-shape"):
        kcc.load(**options)
    assert kcc.run(kcc.load(**options, input_shape=(3,)), X).shape == (2, 2)


@pytest.mark.parametrize("dropout", ["layers.Dropout(0.5)", "Block()"])
def test_a_forced_training_mode_means_what_it_does_in_that_release(tmp_path, dropout):
    code = f"""
        class Block(layers.Layer):
            def __init__(self):
                super().__init__()
                self.dropout = layers.Dropout(0.5)

            def call(self, x, training):
                return self.dropout(x, training=training)

        x = keras.Input((3,))
        model = keras.Model(x, {dropout}(x, training=True))
    """
    options = own_model(tmp_path, code)
    np.testing.assert_array_equal(kcc.run(kcc.load(**options), X), X)
    with pytest.raises(kcc.UnsupportedError, match="--inference"):
        kcc.compile(**options, target="onnx", keras_version="3.16.0")


@pytest.mark.parametrize(
    ("features", "cause"),
    [
        ("keras.applications.NASNetMobile(input_tensor=x).output", "keras.applications.NASNet"),
        ("hub.KerasLayer('bert')(x)", "tensorflow_hub"),
    ],
)
def test_a_part_that_kcc_has_no_code_for_gets_advice_that_can_work(tmp_path, features, cause):
    code = f"""
        import tensorflow_hub as hub
        x = keras.Input((3,))
        features = {features}
        scores = layers.Dense(2)(features)
        model = keras.Model(x, scores)
    """
    with pytest.raises(kcc.UnsupportedError, match=rf"depends on {cause}.*model\.export\(\)"):
        kcc.load(**own_model(tmp_path, code))


def test_a_function_in_a_skipped_loop_leaves_its_module_known(tmp_path):
    code = """
        import tensorflow as tf

        class Double(layers.Layer):
            def call(self, x):
                return tf.add(x, x)

        def train():
            model = keras.Sequential([keras.Input((3,)), Double()])
            for step in range(9):
                model.predict(tf.fill((1, 3), step))
            return model

        model = train()
    """
    np.testing.assert_array_equal(kcc.run(kcc.load(**own_model(tmp_path, code)), X), X * 2)


ADAPTED = """
    import pandas

    def adapted(layer):
        layer.adapt(pandas.read_csv("a.csv"))
        return layer

    model = keras.Sequential([keras.Input((3,)), adapted(layers.{})])
"""


def test_statistics_from_adapt_are_weights_but_bins_are_unknown(tmp_path):
    graph = kcc.load(**own_model(tmp_path, ADAPTED.format("Normalization()")), init_weights=0)
    assert kcc.run(graph, X).shape == X.shape
    with pytest.raises(kcc.UnsupportedError, match="no boundaries"):
        kcc.compile(
            **own_model(tmp_path, ADAPTED.format("Discretization(num_bins=4)")), target="onnx"
        )


def test_a_sequential_that_is_built_later_has_its_layers_outputs(tmp_path):
    code = """
        whole = keras.Sequential([keras.Sequential([layers.Rescaling(2.0)]), layers.Softmax()])
        whole.build((None, 3))
        model = keras.Model(whole.inputs, whole.layers[0].get_output_at(0))
    """
    np.testing.assert_array_equal(kcc.run(kcc.load(**own_model(tmp_path, code)), X), X * 2)


def test_a_failed_statement_is_named_though_layers_follow_it(tmp_path):
    code = """
        def make():
            x = keras.Input((3,))
            gain = ops.cast([[1, 2, 3]], "no_such_type")
            y = layers.Multiply()([x, gain])
            return keras.Model(x, layers.Softmax()(y))

        model = make()
    """
    with pytest.raises(kcc.KccError, match="no_such_type"):
        kcc.load(**own_model(tmp_path, code))


BY_STEPS = """
    class BySteps(layers.Layer):
        def build(self, shape):
            self.steps = shape[1] or 7

        def call(self, x):
            return x / self.steps

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.inner = BySteps()

        def call(self, x):
            return self.inner(x)

"""


@pytest.mark.parametrize(
    ("code", "steps"),
    [
        ("model = Net()", 3),
        ("model = Net(); model(ops.zeros((1, 8)))", 8),
        ("model = keras.Sequential([BySteps()]); model.build((None, None))", 7),
        ("f = BySteps(); y = f(keras.Input((9,)))\n    model = keras.Sequential([f])", 9),
    ],
)
def test_a_layer_keeps_the_shape_that_the_source_built_it_with(tmp_path, code, steps):
    graph = kcc.load(**own_model(tmp_path, f"{BY_STEPS}    {code}"), input_shape=(3,))
    np.testing.assert_allclose(kcc.run(graph, X), X / steps, rtol=1e-6)


def test_the_source_sets_the_epsilon_of_its_own_code(tmp_path):
    code = """
        keras.config.set_epsilon(0.5)
        step = layers.Lambda(lambda x: x + keras.backend.epsilon())
        model = keras.Sequential([keras.Input((3,)), step])
    """
    graph = kcc.load(**own_model(tmp_path, code))
    np.testing.assert_array_equal(kcc.run(graph, X), X + 0.5)
    assert any("epsilon is set to 0.5" in warning for warning in graph.warnings)


def test_a_variable_that_keras_3_does_not_save_keeps_its_first_value(tmp_path):
    code = """
        import tensorflow as tf

        class Gain(layers.Layer):
            def __init__(self):
                super().__init__()
                self.gain = tf.Variable([1.0, 2.0, 3.0])

            def call(self, x):
                return x * self.gain

        model = keras.Sequential([keras.Input((3,)), Gain()])
    """
    np.testing.assert_array_equal(kcc.run(kcc.load(**own_model(tmp_path, code)), X), X * [1, 2, 3])
    drawn = code.replace("[1.0, 2.0, 3.0]", "tf.random.normal((3,))")
    with pytest.raises(kcc.UnsupportedError, match="random numbers"):
        kcc.run(kcc.load(**own_model(tmp_path, drawn)), X)


@pytest.mark.parametrize(
    "spectrum", ["tf.signal.rfft(x)", "layers.Lambda(tf.signal.rfft)(x)", "Spectrum()(x)"]
)
@pytest.mark.parametrize("magnitude", ["tf.abs", "Magnitude()"])
def test_complex_numbers_pass_from_layer_to_layer(tmp_path, spectrum, magnitude):
    code = f"""
        import tensorflow as tf

        class Spectrum(layers.Layer):
            def call(self, x):
                return tf.signal.rfft(x)

        class Magnitude(layers.Layer):
            def call(self, x):
                return tf.abs(x)

        x = keras.Input((3,))
        model = keras.Model(x, {magnitude}({spectrum}))
    """
    graph = kcc.load(**own_model(tmp_path, code))
    np.testing.assert_allclose(kcc.run(graph, X), np.abs(np.fft.rfft(X)), rtol=1e-5)


def test_a_model_with_a_random_draw_is_built_so_that_it_can_be_trimmed(tmp_path):
    code = """
        x = keras.Input((3,))
        mean = layers.Rescaling(2.0, name="mean")(x)
        z = layers.Lambda(lambda m: m + keras.random.normal(ops.shape(m)))(mean)
        encoder = keras.Model(x, z)
        model = keras.Model(x, layers.ReLU()(encoder(x)))
    """
    options = own_model(tmp_path, code)
    with pytest.raises(kcc.UnsupportedError, match="is random"):
        kcc.compile(**options, target="onnx")
    np.testing.assert_array_equal(kcc.run(kcc.load(**options, trim="mean"), X), X * 2)


def test_a_size_from_the_data_is_named_where_int_shape_reads_it(tmp_path):
    code = """
        import numpy as np

        width = np.load("x.npy").shape[1]
        x = keras.Input((width,))
        half = keras.backend.int_shape(x)[1] // 2
        model = keras.Model(x, layers.Reshape((2, half))(x))
    """
    options = own_model(tmp_path, code)
    with pytest.raises(kcc.UnsupportedError, match="--define width="):
        kcc.load(**options)
    assert kcc.load(**options, define={"width": 6}).outputs[0].value.shape[1:] == (2, 3)
