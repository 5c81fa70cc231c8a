"""Constructions that stand in for the layers that Caffe2DML lacks.

Products go through the gates of an LSTM, other recurrent cells run as clocked circuits inside one,
and functions are sums of sigmoids. They are large and slow, and stay because models rely on them;
`--target systemds` needs none. The rest of the backend may import only the names below.
"""

from kcc.backends.systemml.emulation.cells import emit_as_circuit, fits_a_circuit
from kcc.backends.systemml.emulation.elementwise import BINARY, UNARY, summand, table
from kcc.backends.systemml.emulation.exponentials import power_as_exp, softmax_as_exp
from kcc.backends.systemml.emulation.functions import behind_activation, look_up
from kcc.backends.systemml.emulation.sigmoids import elu_as_sigmoid, softplus_as_sigmoids
from kcc.backends.systemml.emulation.tree_reduction import product_by_halves

__all__ = [
    "BINARY",
    "UNARY",
    "behind_activation",
    "elu_as_sigmoid",
    "emit_as_circuit",
    "fits_a_circuit",
    "look_up",
    "power_as_exp",
    "product_by_halves",
    "softmax_as_exp",
    "softplus_as_sigmoids",
    "summand",
    "table",
]
