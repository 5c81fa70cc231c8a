import numpy as np
import pytest

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.types import BATCH, Sym
from kcc.compiler.keras.functions import table
from support.functions import code_of, run_code
from support.graphs import assert_close

STEPS = Sym(("T",))


def test_every_path_is_spelt_as_it_is_looked_up():
    table.load()
    assert [path for path in table.FUNCTIONS if table.canonical(path)[0] != path] == []


@pytest.mark.parametrize(
    ("expression", "reference"),
    [
        ("x + tf.range(9.0)[None, : tf.shape(x)[1], None]", lambda x: x + np.arange(5)[:, None]),
        ("ops.tril(x @ ops.swapaxes(x, 1, 2))", lambda x: np.tril(x @ x.swapaxes(1, 2))),
        (
            "ops.take_along_axis(x, ops.argmax(x, 1, True), 1)",
            lambda x: x.max(1, keepdims=True),
        ),
    ],
)
def test_sequences_of_dynamic_length(expression, reference):
    x = np.random.default_rng(0).normal(0, 40, (2, 5, 3)).astype(np.float32)
    assert_close(run_code(code_of(expression), [x], shapes=[(BATCH, STEPS, 3)]), [reference(x)])


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("tf.nn.dropout(x, 0.5)", "is random"),
        ("tf.compat.v1.nn.dropout(x, 0.0)", "is random"),
        ("tf.map_fn(lambda t: t * 2, x)", "dynamic|size"),
        ("tf.cond(tf.reduce_sum(x) > 0, lambda: x, lambda: -x)", "depends on a tensor"),
        ("tf.while_loop(lambda t: tf.reduce_sum(t) < 9, lambda t: t * 2, [x])", "on a tensor"),
        ("tf.sequence_mask(tf.cast(x, 'int32'))", "depends on the data"),
        ("tf.tanh(tf.signal.rfft(x))", "complex numbers"),
        ("tf.reduce_max(tf.signal.rfft(x))", "complex numbers"),
        ("ops.conv(x, x)", "must be a constant"),
    ],
)
def test_what_the_data_would_decide_is_refused(expression, reason):
    with pytest.raises(UnsupportedError, match=reason):
        run_code(code_of(expression), [np.ones((2, 4, 4), np.float32)])
