"""Random layers that suit a tensor's shape, as JSON. Keras itself rejects those that do not."""

from __future__ import annotations

import math
from collections.abc import Callable
from random import Random
from typing import Any

Shape = tuple[int, ...]
Spec = dict[str, Any]

ACTIVATIONS = (
    *("linear", "relu", "relu", "tanh", "sigmoid", "softmax", "elu", "selu", "softplus"),
    *("softsign", "swish", "gelu", "hard_sigmoid", "mish", "relu6", "leaky_relu", "log_softmax"),
)
MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")


def spec(layer: str, **config: Any) -> Spec:
    return {"layer": layer, "config": config}


def flip(random: Random, chance: float = 0.5) -> bool:
    return random.random() < chance


def sizes(random: Random, count: int, top: int, low: int = 1) -> list[int]:
    return [random.randint(low, top) for _ in range(count)]


def layout(random: Random) -> str:
    return "channels_first" if flip(random, 0.25) else "channels_last"


def weighted(random: Random) -> Spec:
    activation = random.choice(ACTIVATIONS) if flip(random) else None
    return {
        "activation": activation,
        "use_bias": flip(random, 0.75),
        "trainable": flip(random, 0.85),
    }


def dense(random: Random, shape: Shape) -> Spec:
    return spec("Dense", units=random.choice([shape[-1], 1, 3, 4]), **weighted(random))


def activation(random: Random, shape: Shape) -> Spec:
    shared = [axis for axis in range(1, len(shape) + 1) if flip(random)]
    top, slope, edge = (
        random.choice([None, 6.0, 0.7]),
        random.choice([0, 0.2]),
        random.choice([0, 0.3]),
    )
    return random.choice(
        [
            spec("Activation", activation=random.choice(ACTIVATIONS)),
            spec("ReLU", max_value=top, negative_slope=slope, threshold=edge),
            spec("LeakyReLU", alpha=random.choice([0.1, 1.5])),
            spec("ELU", alpha=0.6),
            spec("PReLU", shared_axes=shared or None),
            spec("Softmax", axis=random.randint(1, len(shape))),
        ]
    )


def normalization(random: Random, shape: Shape) -> Spec:
    axis = random.choice([-1, -1, random.randint(1, len(shape))])
    affine = {"center": flip(random, 0.8), "scale": flip(random, 0.8), "epsilon": 0.05}
    batchnorm = spec("BatchNormalization", axis=axis, trainable=flip(random, 0.8), **affine)
    return random.choice(
        [
            *[batchnorm] * 4,
            spec("LayerNormalization", axis=random.choice([axis, [1, -1]]), **affine),
            spec("GroupNormalization", axis=axis, groups=random.choice([1, 2, -1]), **affine),
            spec("UnitNormalization", axis=axis),
            spec("Rescaling", scale=0.5, offset=random.choice([0, -1.0])),
            spec("Normalization", axis=None, mean=0.3, variance=2.0),
        ]
    )


def idle(random: Random, shape: Shape) -> Spec:
    return random.choice(
        [
            spec("Dropout", rate=0.3),
            spec("GaussianNoise", stddev=0.1),
            spec(f"SpatialDropout{len(shape) - 1}D", rate=0.2),
            spec("ActivityRegularization", l2=0.1),
            spec("Identity"),
        ]
    )


def reshaping(random: Random, shape: Shape) -> Spec:
    edge = random.choice([size for size in range(1, 6) if math.prod(shape) % size == 0])
    return random.choice(
        [
            *[spec("Flatten", data_format=layout(random))] * 2,
            spec("Reshape", target_shape=random.choice([[edge, -1], [-1, edge, 1], [1, -1, edge]])),
            spec("Permute", dims=random.sample(range(1, len(shape) + 1), len(shape))),
            spec("RepeatVector", n=3),
        ]
    )


def convolution(random: Random, shape: Shape) -> Spec:
    rank = len(shape) - 1
    config = {
        "kernel_size": sizes(random, rank, 4),
        "padding": random.choice(["valid", "same", "same", "causal" if rank == 1 else "same"]),
        "data_format": layout(random),
        random.choice(["strides", "strides", "dilation_rate"]): sizes(random, rank, 3),
        **weighted(random),
    }
    filters, multiplier = random.choice([shape[-1], 1, 2, 4]), random.randint(1, 2)
    return random.choice(
        [
            *[spec(f"Conv{rank}D", filters=filters, **config)] * 2,
            spec(f"Conv{rank}D", filters=4, groups=2, **config),
            spec(f"Conv{rank}DTranspose", filters=filters, **config),
            spec(f"DepthwiseConv{rank}D", depth_multiplier=multiplier, **config),
            spec(f"SeparableConv{rank}D", filters=filters, depth_multiplier=multiplier, **config),
        ]
    )


def pooling(random: Random, shape: Shape) -> Spec:
    name = f"{random.choice(['Max', 'Average'])}Pooling{len(shape) - 1}D"
    if flip(random, 0.3):
        return spec(f"Global{name}", keepdims=flip(random), data_format=layout(random))
    window, strides = (sizes(random, len(shape) - 1, 3) for _ in range(2))
    padding = random.choice(["valid", "same"])
    return spec(
        name, pool_size=window, strides=strides, padding=padding, data_format=layout(random)
    )


def resizing(random: Random, shape: Shape) -> Spec:
    rank = len(shape) - 1
    pairs = [sizes(random, 2, 2, low=0) for _ in range(rank)]
    amounts, factors = (pairs[0], 2) if rank == 1 else (pairs, sizes(random, rank, 3))
    placed = {"data_format": layout(random)} if rank > 1 else {}
    method = {"interpolation": random.choice(["nearest", "bilinear"])} if rank == 2 else {}
    choices = [
        spec(f"ZeroPadding{rank}D", padding=amounts, **placed),
        spec(f"Cropping{rank}D", cropping=amounts, **placed),
        spec(f"UpSampling{rank}D", size=factors, **placed, **method),
    ]
    if rank == 2:  # Keras would take a batch of sequences for one image
        height, width = sizes(random, 2, 8)
        cropped = flip(random, 0.2)
        choices += [
            spec("Resizing", height=height, width=width, crop_to_aspect_ratio=cropped, **method),
            spec("CenterCrop", height=min(height, shape[0]), width=min(width, shape[1])),
        ]
    return random.choice(choices)


def recurrent(random: Random, shape: Shape) -> Spec:
    config = {
        "return_sequences": flip(random, 0.7),
        "return_state": flip(random, 0.2),
        "go_backwards": flip(random, 0.25),
        "use_bias": flip(random, 0.8),
        "activation": random.choice(["tanh", "tanh", "tanh", "relu", "softsign", "elu"]),
    }
    gate = {"recurrent_activation": random.choice(["sigmoid", "sigmoid", "hard_sigmoid"])}
    if len(shape) > 2:
        window, padding = sizes(random, len(shape) - 2, 3), random.choice(["same", "valid"])
        name = f"ConvLSTM{len(shape) - 2}D"
        return spec(name, filters=2, kernel_size=window, padding=padding, **config, **gate)
    config |= {"units": random.choice([shape[-1], 2, 3]), "zero_output_for_mask": flip(random, 0.2)}
    layer = random.choice(
        [
            spec("SimpleRNN", **config),
            spec("LSTM", **config, **gate),
            spec("GRU", reset_after=flip(random), **config, **gate),
        ]
    )
    if flip(random, 0.3):
        mode = random.choice(["concat", "sum", "mul", "ave", None])
        return {**spec("Bidirectional", merge_mode=mode), "wraps": layer}
    return layer


def distributed(random: Random, shape: Shape) -> Spec:
    inner = random.choice([dense, activation, normalization, reshaping, convolution, pooling])
    return {**spec("TimeDistributed"), "wraps": inner(random, shape[1:])}


def attention(random: Random, shape: Shape) -> Spec:
    causal = {"use_causal_mask": True} if flip(random, 0.3) else {}
    if flip(random):
        heads = spec("MultiHeadAttention", num_heads=2, key_dim=2, use_bias=flip(random))
        return {**heads, "call": "positional", "operands": 2, "keywords": causal}
    layer = spec(random.choice(["Attention", "AdditiveAttention"]), use_scale=flip(random))
    return {**layer, "operands": 2, "keywords": causal}


def merge(random: Random, shape: Shape) -> Spec:
    axis = random.choice([-1, random.randint(1, len(shape))])
    layer = random.choice(
        [
            *[spec(random.choice(MERGES))] * 3,
            *[spec("Concatenate", axis=axis)] * 2,
            spec("Dot", axes=axis, normalize=flip(random)),
        ]
    )
    return {**layer, "operands": random.choice([2, 2, 3])}


def function(random: Random, shape: Shape) -> Spec:
    """One of `building.FUNCTIONS`, as op layers or as a Lambda."""
    return {"layer": random.choice(["ops", "Lambda"]), "function": random.randrange(1000)}


def custom(random: Random, shape: Shape) -> Spec:
    """A class from `own_layers`."""
    frozen, holder = random.randrange(5), random.choice(["attributes", "list", "dict"])
    choices = [
        spec("Affine", frozen=frozen, keeps_mask=flip(random), trainable=flip(random, 0.85)),
        spec("Residual", frozen=frozen, holder=holder, trainable=flip(random, 0.85)),
        spec("ScaledDense", units=random.randint(1, 4), **weighted(random)),
    ]
    if len(shape) == 2:
        flags = {key: flip(random) for key in ("return_sequences", "go_backwards")}
        choices += [
            spec("Encoder", width=shape[-1], causal=flip(random)),
            spec("MaskedPooling"),
            spec("Mixer", how=random.choice(["band", "fourier", "scan", "attention"])),
            {**spec("RNN", **flags), "wraps": spec("LeakyCell", units=random.randint(1, 3))},
        ]
    return random.choice(choices)


Proposer = Callable[[Random, Shape], Spec]
_ANY_RANK: list[Proposer] = [dense, dense, activation, normalization, normalization, idle]
_ANY_RANK += [reshaping, merge, merge, function, custom]
_SPATIAL: list[Proposer] = [*[convolution] * 4, pooling, pooling, resizing, resizing, distributed]


def propose(random: Random, shape: Shape) -> Spec:
    """`shape` leaves out the batch."""
    choices = _ANY_RANK + _SPATIAL * (2 <= len(shape) <= 4)
    choices += [*[recurrent] * 6, attention, attention, custom] * (len(shape) == 2)
    choices += [recurrent] * (3 <= len(shape) <= 4)
    return random.choice(choices)(random, shape)
