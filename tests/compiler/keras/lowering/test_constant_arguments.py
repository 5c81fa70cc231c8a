"""Layers that are called on a constant tensor, as Keras 2 and Keras 3 save such a call."""

import base64

import numpy as np
import pytest

from kcc.compiler.errors import UnsupportedError
from kcc.compiler.ir.interpreter import evaluate
from support.arrays import numbers
from support.functions import code_of
from support.graphs import assert_close
from support.keras_configs import functional, layer, lowered, source

X, ROW = numbers(2, 3), numbers(1, 3, seed=1)
X_IN_KERAS_3 = {"class_name": "__keras_tensor__", "config": {"keras_history": ["x", 0, 0]}}


def tensor(array):
    config = {"value": array.tolist(), "dtype": array.dtype.name}
    return {"class_name": "__tensor__", "config": config}


def in_keras_2(class_name, constant, **config):
    entry = layer(class_name, "y", "x", ("_CONSTANT_VALUE", -1, constant.tolist()), **config)
    return lowered(functional(source(3), entry))


def in_keras_3(entry, *args, shape=(3,), **kwargs):
    entry["inbound_nodes"] = [{"args": list(args), "kwargs": kwargs}]
    return lowered(functional(source(*shape), entry), version="3.16.0")


def test_a_merge():
    assert_close(evaluate(in_keras_2("Multiply", ROW), [X]), [X * ROW])
    graph = in_keras_3(layer("Subtract", "y"), [tensor(ROW), X_IN_KERAS_3])
    assert_close(evaluate(graph, [X]), [ROW - X])


@pytest.mark.parametrize("dtype", ["int8", "uint32", "float16"])
def test_an_element_type_that_the_graph_lacks_is_widened(dtype):
    graph = in_keras_3(layer("Add", "y"), [X_IN_KERAS_3, tensor(np.full((1, 3), 2, dtype))])
    assert_close(evaluate(graph, [X]), [X + 2])


def test_a_lambda_gets_a_tensor_and_not_a_list():
    function = [base64.b64encode(code_of("x[0] + x[1] * 2")).decode(), None, None]
    assert_close(evaluate(in_keras_2("Lambda", ROW, function=function), [X]), [X + ROW * 2])


def test_the_mask_of_softmax():
    keep = np.array([[True, False, True]])
    graph = in_keras_3(layer("Softmax", "y"), X_IN_KERAS_3, tensor(keep))
    powers = np.exp(X) * keep
    assert_close(evaluate(graph, [X]), [powers / powers.sum(1, keepdims=True)])


def test_a_mask_of_attention():
    def attend(**keywords):
        entry = layer("MultiHeadAttention", "y", num_heads=1, key_dim=2)
        graph = in_keras_3(entry, X_IN_KERAS_3, X_IN_KERAS_3, shape=(3, 2), **keywords)
        return evaluate(graph, [numbers(2, 3, 2)])

    keep = np.array([[True, False, True]])
    assert_close(attend(value_mask=tensor(keep)), attend(attention_mask=tensor(keep[None])))


def test_a_first_state_is_refused():
    entry = layer("GRU", "y", "x", units=3, keywords={"initial_state": ROW.tolist()})
    with pytest.raises(UnsupportedError, match="initial_state is a constant"):
        lowered(functional(source(4, 2), entry))
    with pytest.raises(UnsupportedError, match="initial_state is a constant"):
        in_keras_3(entry, X_IN_KERAS_3, shape=(4, 2), initial_state=tensor(ROW))
