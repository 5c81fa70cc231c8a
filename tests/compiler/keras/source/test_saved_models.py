"""Models that Keras saved with layers of the user's own, lowered from their source."""

import json
from pathlib import Path

import pytest

import kcc
from kcc.compiler.errors import InputError, UnsupportedError
from kcc.compiler.ir.interpreter import evaluate
from support.golden import Case

SAVED = Path(__file__).parent / "saved"
SCRIPTS = Path(__file__).parent / "scripts"
CASES = [Case.read(path.parent) for path in sorted(SAVED.glob("*/case.json"))]
DEPTH = "builtin-name-stochastic-depth-h5"
SCALING = "        return x * keep\n"


def options(case, source=None):
    given = case.load_options() | {"source": source or case.folder / "source.py"}
    if "input_shape" in given:
        given["input_shape"] = tuple(map(int, given["input_shape"].split(",")))
    return given


@pytest.fixture
def edited(tmp_path):
    """Compiles a case from a source in which `old` is replaced."""

    def compile_(name, old, new, target="onnx", **more):
        case = Case.read(SAVED / name)
        text = (case.folder / "source.py").read_text()
        assert old in text
        (tmp_path / "edited.py").write_text(text.replace(old, new))
        return kcc.compile(case.model, target, **options(case, tmp_path / "edited.py"), **more)

    return compile_


def line_of(name, text):
    return (SAVED / name / "source.py").read_text().partition(text)[0].count("\n") + 1


@pytest.mark.parametrize("case", [c for c in CASES if c.info["expect"] == "match"], ids=str)
def test_a_model_computes_what_keras_did(case):
    graph = kcc.load(case.model, **options(case))
    inputs = [x.astype(p.value.type.dtype) for x, p in zip(case.inputs, graph.inputs, strict=True)]
    case.check(evaluate(graph, inputs))


def test_a_random_op_is_refused_with_its_line_and_can_be_trimmed():
    case = Case.read(SAVED / "vae-encoder-random")
    line = line_of("vae-encoder-random", "keras.random.normal")
    with pytest.raises(UnsupportedError, match=rf"source.py:{line}: 'keras.random.normal' is rand"):
        kcc.compile(case.model, "onnx", **options(case))
    assert len(kcc.compile(case.model, "onnx", trim="z_", **options(case)).outputs) == 2


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("return x if ops.max(x) > 0 else -x", "a branch depends on the value of a tensor"),
        ("return x * float(ops.max(x))", "needs the value of a tensor"),
        ("return ops.no_such_function(x)", "does not know the function 'keras.ops.no_such_f"),
        ("return x * self.no_such_attribute", "no_such_attribute"),
    ],
)
def test_what_cannot_be_traced_is_refused_with_its_line(edited, code, reason):
    with pytest.raises(UnsupportedError, match=rf"edited.py:{line_of(DEPTH, SCALING)}\b.*{reason}"):
        edited(DEPTH, SCALING, f"        {code}\n")


def test_a_refusal_stands_though_the_code_catches_it(edited):
    code = "try:\n    return x if ops.max(x) > 0 else -x\nexcept Exception:\n    return x\n"
    with pytest.raises(UnsupportedError, match="a branch depends"):
        edited(DEPTH, SCALING, "".join(f"        {line}" for line in code.splitlines(True)))


def test_a_layer_with_weights_that_no_attribute_holds_is_refused(edited, tmp_path):
    with pytest.raises(UnsupportedError, match="no attribute of a layer holds it"):
        edited(DEPTH, SCALING, "        return layers.Dense(6)(x)\n").save(tmp_path / "m.onnx")


def test_a_random_constant_from_the_constructor_is_refused(edited):
    old = "        self.drop_path_rate = drop_path_rate\n"
    with pytest.raises(UnsupportedError, match="made outside this call"):
        edited(DEPTH, old, "        self.drop_path_rate = keras.random.uniform((1,))\n")


def test_a_weight_that_changes_at_inference_is_refused(edited):
    old = "        if mask is not None:\n"
    with pytest.raises(UnsupportedError, match="changes the weight 'b' at inference"):
        edited("attention-pooling-mask-h5", old, f"        self.b.assign(self.query)\n{old}")


@pytest.mark.parametrize(
    ("name", "old", "new", "problem"),
    [
        ("experts-containers", "Dense(2, name", "Dense(3, name", r"kernel of shape \(4, 3\)"),
        ("experts-containers", "self.pair", "self.couple", "but has 0"),
        ("experts-containers", "(4,)) for _ in range(2)", "(4,)) for _ in range(1)", "but has 2"),
        ("tf-transformer", "self.norm2(x + self.ffn(x))", "self.norm2(x)", r"needs \d+ weights"),
        ("tf-subclassed-convnet", "self.temperature", "self.heat", "is not stored|left over"),
        ("tf-subclassed-convnet-savedmodel", "(3, 3)]", "(4, 3)]", "needs a kernel of shape"),
    ],
)
def test_a_source_that_no_longer_fits_its_weights_is_refused(edited, name, old, new, problem):
    with pytest.raises(InputError, match=problem):
        edited(name, old, new)


def test_weights_that_freezing_has_reordered_are_refused():
    folder = SCRIPTS / "frozen-from-outside"
    model = folder / json.loads((folder / "case.json").read_text())["file"]
    with pytest.raises(InputError, match=r"not in the order that its code gives.*--build"):
        kcc.compile(model, "onnx", source=folder / "net.py")


def test_a_config_of_defaults_is_not_trusted(edited):
    with pytest.raises(UnsupportedError, match="saved the defaults of its constructor"):
        edited("subclassed-stale-config", "model = ", "other = ")


def test_an_argument_that_the_config_lacks_is_a_warning(edited):
    artifact = edited(DEPTH, "drop_path_rate, **kwargs", "drop_path_rate, gain=1, **kwargs")
    assert any("lacks 'gain'" in warning for warning in artifact.warnings)


def test_a_subclass_that_replaces_a_step_of_keras_s_call_is_refused(edited):
    old = "    def call(self, x):\n        mean, variance"
    new = "    def convolution_op(self, x, kernel):\n        mean, variance"
    with pytest.raises(UnsupportedError, match="it has its own convolution_op"):
        edited("inherit-builtin", old, new)


def test_code_that_reads_the_mode_is_not_compiled_for_training():
    case = Case.read(SAVED / DEPTH)
    with pytest.raises(UnsupportedError, match="may act differently in training"):
        kcc.compile(case.model, "caffe", train=True, **options(case))


def test_a_saved_lambda_can_call_only_functions_of_the_source(edited):
    with pytest.raises(UnsupportedError, match="which is no function of the sources"):
        edited("siamese-lambda-helper", "def distance", "squared_norm = eval\ndef distance")


def test_old_code_lists_its_weights_and_keeps_other_variables_as_constants(edited):
    case = Case.read(SAVED / "k-attention")
    listing = (
        "        self.b = K.zeros((self.step_dim,))\n"
        "        self.W = K.variable(self.init((self.features_dim,)))\n"
        "        self.one = K.ones((1,))\n"
        "        self.trainable_weights = [self.W, self.b]\n"
        "        self.built = True\n"
    )
    text = (case.folder / "source.py").read_text()
    old = text[text.index("        self.W = self.add") : text.index("            e += self.b")]
    new = listing + old.partition("        self.built = True\n")[2].replace(
        "(flat", "(flat * self.one"
    )
    artifact = edited("k-attention", old, new, keras_version="2.2.4")
    case.check_in_process(artifact)


@pytest.mark.parametrize(
    ("code", "warns"),
    [
        ("return x * keep if hasattr(ops, 'multiply') else x", True),
        ("return getattr(ops, 'multiply', lambda x, y: x + y)(x, keep)", True),
        ("try: return ops.multiply(x, keep)\n        except AttributeError: return x", True),
        (
            "try: from keras.ops import multiply\n        except ImportError: multiply = pow\n"
            "        return multiply(x, keep)",
            True,
        ),
        ("return ops.multiply(x, keep) if hasattr(ops, 'multiply') else x * keep", False),
        ("return x * keep if hasattr(self, 'call') else x", False),
    ],
)
def test_a_fallback_for_an_older_keras_is_warned_of_if_it_differs(edited, code, warns):
    artifact = edited(DEPTH, SCALING, f"        {code}\n")
    Case.read(SAVED / DEPTH).check_in_process(artifact)
    place = f"edited.py:{line_of(DEPTH, SCALING)}: the code asks whether Keras has"
    assert any(place in warning for warning in artifact.warnings) == warns


def test_a_default_that_kcc_does_not_know_is_not_taken_for_absent(edited):
    code = "        return x * getattr(keras.layers.ELU(), 'alpha', keep)\n"
    with pytest.raises(UnsupportedError, match="pass alpha to its constructor"):
        edited(DEPTH, SCALING, code)


@pytest.mark.parametrize(
    ("patch", "named"),
    [
        ("keras.ops.tanh = lambda x: x", "keras.ops.tanh"),
        ("layers.Dense.call = lambda self, x: x", "Dense.call"),
    ],
)
def test_a_patch_of_keras_is_warned_of_and_ends_with_the_compile(edited, patch, named):
    patched = edited(DEPTH, "class StochasticDepth", f"{patch}\nclass StochasticDepth")
    assert any(f"the source replaces {named}," in warning for warning in patched.warnings)
    case = Case.read(SAVED / "experts-containers")
    later = kcc.compile(case.model, "onnx", **options(case))
    assert not any("replaces" in warning for warning in later.warnings)
    case.check_in_process(later)


def test_a_call_that_counts_itself_is_warned_of(edited):
    code = "        self.drop_path_rate /= 2\n" + SCALING
    warnings = edited(DEPTH, SCALING, code).warnings
    assert any("changes its attribute 'drop_path_rate'" in warning for warning in warnings)


@pytest.mark.parametrize(
    ("made", "change", "part"),
    [
        ("layers.GRU(2)", "inner.cell.activation = ops.relu", "cell.activation"),
        ("layers.Dense(2)", "inner.kernel = 1.0", "kernel"),
    ],
)
def test_a_built_in_layer_with_a_part_replaced_is_refused(edited, made, change, part):
    code = f"        inner = {made}\n        {change}\n        return inner(x[:, None])\n"
    with pytest.raises(UnsupportedError, match=f"it has its own {part},"):
        edited(DEPTH, SCALING, code)


@pytest.mark.parametrize(
    ("angles", "warns"),
    [
        ("ops.arange(9000, 9006, dtype='float64') * 1.1", True),
        ("ops.arange(6, dtype='float64') * 1.1", False),
        ("ops.arange(9000, 9006, dtype='float32') * 1.1", False),
    ],
)
def test_a_table_of_large_angles_in_float64_is_warned_of(edited, angles, warns):
    code = f"        return x * ops.cast(ops.cos({angles}), 'float32')\n"
    place = f"edited.py:{line_of(DEPTH, SCALING)}: the code uses float64"
    assert any(place in warning for warning in edited(DEPTH, SCALING, code).warnings) == warns


def test_a_call_runs_as_a_graph_as_in_predict(edited):
    code = "import tensorflow as tf\n        return x if tf.executing_eagerly() else x * keep"
    Case.read(SAVED / DEPTH).check_in_process(edited(DEPTH, SCALING, f"        {code}\n"))


def test_a_nested_model_with_its_own_call_is_refused_and_not_called_malformed(tmp_path):
    (tmp_path / "net.py").write_text(
        "from tensorflow import keras\n"
        "class Residual(keras.Sequential):\n"
        "    def call(self, x):\n"
        "        return x + super().call(x)\n"
    )
    image = {"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [None, 3]}}
    inner = {"class_name": "Residual", "config": {"name": "inner", "layers": []}}
    layers = [
        {**image, "name": "x", "inbound_nodes": []},
        {**inner, "name": "inner", "inbound_nodes": [[["x", 0, 0, {}]]]},
    ]
    config = {"layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [["inner", 1, 0]]}
    model = {"class_name": "Functional", "config": config, "keras_version": "2.15.0"}
    (tmp_path / "model.json").write_text(json.dumps(model))
    with pytest.raises(UnsupportedError, match=r"Residual is a .* with its own call"):
        kcc.compile(tmp_path / "model.json", "onnx", source=tmp_path / "net.py", init_weights=0)
