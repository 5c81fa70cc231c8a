"""What the two formats hold. Layer types and activations are numbered from 1."""

from __future__ import annotations

from dataclasses import dataclass, field

from kcc.compiler.ir.types import Shape, static
from kcc.compiler.ir.weights import Weight
from kcc.compiler.ops import LINEAR, Unary

_COMMON_LAYERS = ("Dense", "Convolution2D", "Flatten", "ELU", "Activation", "MaxPooling2D")

HARD_SIGMOID = Unary("hard_sigmoid", 0.2, 0.5)
_COMMON_ACTIVATIONS = (LINEAR, Unary("relu"), Unary("softplus"))


@dataclass(frozen=True)
class Dialect:
    name: str
    layer_types: tuple[str, ...]
    activations: tuple[Unary, ...]


SEQUENTIAL = Dialect(
    "sequential",
    (*_COMMON_LAYERS, "LSTM", "Embedding"),
    (*_COMMON_ACTIVATIONS, Unary("sigmoid"), Unary("tanh"), HARD_SIGMOID),
)
GRAPH = Dialect("graph", (*_COMMON_LAYERS, "Input", "Merge"), _COMMON_ACTIVATIONS)

WEIGHT_RANKS = {"Dense": (2, 1), "Convolution2D": (4, 1), "Embedding": (2,), "LSTM": (2, 2, 1) * 4}
"""A kernel (in, out) or (out, in, rows, columns) and a bias; a table; or for each of the gates
i, f, c and o, a kernel, a recurrent kernel and a bias."""

CHAIN_INPUT, CHAIN_OUTPUT = "input", "output"
"""What kcc calls the ports of a sequential file, which holds no names."""


@dataclass(eq=False)
class Layer:
    """One of a file's layers.

    While a sequential file is planned there are three more kinds, which `emulation` replaces: a
    Merge, a Dense over steps, and "Gated". That is a Dense whose result has two halves, and which
    gives the activation of the first half times the second.
    """

    type: str
    name: str = ""
    inputs: tuple[str, ...] = ()
    weights: tuple[Weight, ...] = ()
    activation: Unary = LINEAR
    """For ELU, the elu with its alpha."""
    gate: Unary = LINEAR
    sequences: bool = False
    pool: tuple[int, ...] = ()
    shape: Shape = ()
    """Of its result for one sample: (size), (steps, features) or (channels, rows, columns).

    A file does not hold it.
    """
    origin: str = ""
    """The Keras layer that it was written for."""

    @property
    def features(self) -> int:
        return static([self.shape[0 if len(self.shape) == 3 else -1]])[0]


def activation_layer(function: Unary) -> Layer:
    return Layer("ELU" if function.fn == "elu" else "Activation", activation=function)


@dataclass
class Model:
    dialect: Dialect
    inputs: tuple[str, ...] = (CHAIN_INPUT,)
    outputs: tuple[str, ...] = (CHAIN_OUTPUT,)
    layers: list[Layer] = field(default_factory=list)
