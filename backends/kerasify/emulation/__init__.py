"""Exact but costly stand-ins for what Kerasify lacks: branches, products and comparisons.

The rest of the backend imports only these names.
"""

from kcc.backends.kerasify.emulation.chain import as_chain
from kcc.backends.kerasify.emulation.comparisons import rewrite_comparisons
from kcc.backends.kerasify.emulation.lstm_gates import multiply, simple_cell_as_lstm
from kcc.backends.kerasify.emulation.step_functions import one_hot_as_steps
from kcc.backends.kerasify.emulation.unrolling import unroll_in_chain

__all__ = [
    "as_chain",
    "multiply",
    "one_hot_as_steps",
    "rewrite_comparisons",
    "simple_cell_as_lstm",
    "unroll_in_chain",
]
