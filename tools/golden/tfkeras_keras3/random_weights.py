"""Random weights that let a test tell a right compiler from a wrong one (tf.keras and Keras 3)."""

import numpy as np


def kind(layer):
    return type(layer).__name__


def all_layers(model):
    """Every layer at any depth, cells and wrapped layers too, each once."""
    seen, todo = {}, [model]
    while todo:
        layer = todo.pop()
        if id(layer) not in seen:
            seen[id(layer)] = layer
            if hasattr(layer, "_flatten_layers"):
                todo += layer._flatten_layers(include_self=False, recursive=False)
            else:  # TensorFlow 2.3
                todo += [m for m in layer.submodules if hasattr(m, "call")]
    return list(seen.values())


def own_weights(layer):
    """(short name, variable) for the variables a layer holds itself."""
    groups = ("_trainable_variables", "_non_trainable_variables", "_trainable_weights", "_non_trainable_weights")
    found = [w for group in groups for w in layer.__dict__.get(group, [])]
    return [(w.name.split("/")[-1].split(":")[0], w) for w in found if hasattr(w, "assign")]


def draw(rng, owner, name, shape):
    if "variance" in name or "stddev" in name:
        return rng.uniform(0.3, 2.0, shape)
    if name in ("gamma", "scale", "concat_score_weight"):
        return rng.uniform(0.5, 1.5, shape) * rng.choice([1, 1, 1, -1], shape)
    if name == "alpha":
        return rng.uniform(-0.5, 0.8, shape)
    if "embeddings" in name:
        return rng.normal(0, 1, shape)
    if "kernel" not in name:
        return rng.normal(0, 0.4, shape)
    if "depthwise" in name or owner.startswith("Depthwise"):
        fan_in = np.prod(shape[:-2])
    elif owner.endswith("Transpose"):
        fan_in = np.prod(shape[:-2]) * shape[-1] / 2
    elif owner.startswith("LocallyConnected"):
        fan_in = shape[1] if len(shape) == 3 else 12
    elif owner == "EinsumDense":
        fan_in = shape[0]
    else:
        fan_in = np.prod(shape[:-1])
    return rng.normal(0, 1 / np.sqrt(fan_in), shape)


def value(variable):
    return np.asarray(variable.numpy())


def put(variable, array):
    variable.assign(np.asarray(array).astype(value(variable).dtype))


def randomise(model, rng):
    for layer in all_layers(model):
        for name, variable in own_weights(layer):
            if "float" in str(variable.dtype) and kind(layer) != "Discretization":
                put(variable, draw(rng, kind(layer), name, tuple(variable.shape)))
        if kind(layer) == "Normalization" and hasattr(layer, "finalize_state"):
            layer.finalize_state()


def channel_stats(x, axis):
    others = tuple(i for i in range(x.ndim) if i != axis % x.ndim)
    return x.mean(others), x.var(others)


def fit_batchnorm(layer, call, x, rng, spread):
    if len(layer.moving_mean.shape) > 1:
        return
    axis = layer.axis if isinstance(layer.axis, int) else layer.axis[0]
    mean, variance = channel_stats(np.asarray(x), axis)
    variance = variance + 0.1 * variance.mean() + 1e-6
    put(layer.moving_mean, mean + rng.normal(0, 0.1, mean.shape) * np.sqrt(variance))
    put(layer.moving_variance, variance * rng.uniform(0.8, 1.25, mean.shape) / spread**2)


def fit_kernel(layer, call, x, rng, spread):
    """Scale the last kernel to the wanted spread of outputs and let the bias cancel most of the mean."""
    weights = dict(own_weights(layer))
    kernel = next(weights[n] for n in ("pointwise_kernel", "depthwise_kernel", "kernel") if n in weights)
    activation, layer.__dict__["activation"] = layer.activation, lambda t: t
    y = np.asarray(call(x))
    layer.__dict__["activation"] = activation
    bias, shift = weights.get("bias"), 0
    if bias is not None and len(bias.shape) == 1 and getattr(layer, "data_format", "") != "channels_first":
        y = y - value(bias)
        shift = 0.8 * channel_stats(y, -1)[0]
    gain = spread / max(np.sqrt(np.mean((y - shift) ** 2)), 1e-3)
    put(kernel, value(kernel) * gain)
    if bias is not None:
        put(bias, value(bias) - shift * gain)


FITTERS = dict.fromkeys(
    ["Dense", "EinsumDense", "Conv1D", "Conv2D", "Conv3D", "DepthwiseConv2D", "SeparableConv2D", "Conv2DTranspose"],
    fit_kernel,
)
FITTERS["BatchNormalization"] = fit_batchnorm


def calibrate(model, batch, rng, spread=1):
    """One eager pass in which each layer is fitted to the signal that reaches it, so depth keeps it of order 1."""

    def hook(layer, call):
        def fit_then_call(x, *args, **kwargs):
            del layer.__dict__["call"]
            if hasattr(x, "numpy"):
                FITTERS[kind(layer)](layer, call, x, rng, spread)
            return call(x, *args, **kwargs)

        layer.__dict__["call"] = fit_then_call

    layers = [layer for layer in all_layers(model) if kind(layer) in FITTERS]
    wrapped = [layer.__dict__.get("call") for layer in layers]
    for layer in layers:
        hook(layer, layer.call)
    model(batch, training=False)
    for layer, call in zip(layers, wrapped):
        layer.__dict__.pop("call", None)
        if call is not None:
            layer.__dict__["call"] = call
