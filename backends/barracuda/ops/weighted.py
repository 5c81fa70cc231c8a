"""Layers that own a kernel or a scale, and a bias for each channel."""

from typing import Any

import numpy as np

from kcc.backends.barracuda import constants
from kcc.backends.barracuda.format import Activation, Kind
from kcc.backends.barracuda.network import Layer, Network, Tensor
from kcc.compiler.ir.weights import Weight

_SCALING = (Kind.ScaleBias, Kind.Normalization)


def weighted(
    net: Network,
    kind: Kind,
    x: Layer,
    tensors: tuple[Tensor, Tensor],
    activation: Activation | None = None,
    **fields: Any,
) -> Layer:
    """One layer, unless a float16 file would round a float32 tensor: that gets its own layers."""
    kernel, bias = tensors
    activation = activation or Activation.Linear
    own_kernel, own_bias = (constants.is_storable(net, tensor.weight) for tensor in tensors)
    if own_kernel and own_bias:
        return net.add(kind, x, tensors=tensors, activation=activation, **fields)

    def unbiased(weight: Weight) -> Layer:
        zeros = bias._replace(weight=Weight.zeros(bias.weight.shape))
        return net.add(kind, x, tensors=(kernel._replace(weight=weight), zeros), **fields)

    def by_channel(tensor: Tensor) -> Layer:
        return constants.widened(net, constants.exact(net, tensor.weight.reshape(1, -1)))

    if own_kernel:
        y = unbiased(kernel.weight)
    elif kind in _SCALING:
        y = x if kind is Kind.ScaleBias else unbiased(Weight.ones(kernel.weight.shape))
        y = net.add(Kind.Mul, y, by_channel(kernel))
    else:
        y = constants.sum_of_terms(net, kernel.weight.read(), unbiased)
    if np.any(bias.weight.read()):
        y = net.add(Kind.Add, y, by_channel(bias))
    return y if activation is Activation.Linear else net.activate(activation, y)
