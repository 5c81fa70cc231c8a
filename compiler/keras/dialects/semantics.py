"""Releases of Keras give one config different semantics. These functions add keys that say which.

The rarer layers keep their normalizers beside their lowerings.
"""

from __future__ import annotations

from typing import Any

from kcc.compiler.keras.model import LayerSpec
from kcc.compiler.keras.registry import PLUGIN_LOWERINGS, LayerTable, ranked
from kcc.compiler.keras.stored import Dialect

table = LayerTable()

Config = dict[str, Any]

RENAMED_CLASSES = {
    "SyncBatchNormalization": "BatchNormalization",
    "BatchNormalizationV1": "BatchNormalization",
    "BatchNormalizationV2": "BatchNormalization",
    "UnifiedLSTM": "LSTM",
    "UnifiedGRU": "GRU",
    "CuDNNLSTM": "LSTM",
    "CuDNNGRU": "GRU",
}

PENALTY_PER_SAMPLE_SINCE = (3, 14)
ANY_MASK_SINCE = (3, 4)
ATTENTION_ERASES_MASKS_SINCE = (3, 8)
ZEROED_SOFTMAX_SINCE = (3, 10)
RECURRENCE_DROPS_MASKS_SINCE = (3, 16)
TRUE_SPARSEMAX_SINCE = (3, 16)
SAVED_MODE_LASTS_SINCE = (3, 16)

ALWAYS_BUILT_IN = {"linear", "relu", "tanh", "sigmoid", "hard_sigmoid", "softplus", "softsign"}
ALWAYS_BUILT_IN |= {"softmax", "elu", "selu", "exponential", "relu6"}
_MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")


def normalize_activations(spec: LayerSpec, dialect: Dialect) -> list[str]:
    """Names the exact activation that this release computes, and returns any warnings."""
    config = spec.config
    if spec.stored_class.startswith("CuDNN"):
        config.update(activation="tanh", recurrent_activation="sigmoid")
        config.update({"reset_after": True} if spec.class_name == "GRU" else {})
    if config.get("activation") == "sparsemax" and sums_cumulative_logits(dialect):
        config["activation"] = "cumulative_sparsemax"
    warnings = []
    for key in ("activation", "recurrent_activation") if dialect.version < (3,) else ():
        name = config.get(key)
        if name == "hard_sigmoid":
            config[key] = "hard_sigmoid_keras2"
        elif spec.lowering and dialect.standalone and name and str(name) not in ALWAYS_BUILT_IN:
            warnings += [_own_activation(name)] if isinstance(name, str) else []
    return warnings


def sums_cumulative_logits(dialect: Dialect) -> bool:
    """Whether Keras's sparsemax departs from the paper's. Keras 2 has none of its own."""
    return (3,) <= dialect.version < TRUE_SPARSEMAX_SINCE and "sparsemax" not in PLUGIN_LOWERINGS


def divides_penalty(dialect: Dialect) -> bool:
    """Whether a penalty on a layer's activity is divided by the size of the batch."""
    return dialect.in_tensorflow or dialect.version >= PENALTY_PER_SAMPLE_SINCE


def rule_above_rank_3(dialect: Dialect) -> str:
    """Whether `batch_dot` shares only the batch ("outer"), or all but two axes ("matmul")."""
    if dialect.backend == "theano" or dialect.version >= (2, 2, 5):
        return "outer"
    # TensorFlow changed this in 2.1, whose Keras has the same number as that of 2.0.
    ambiguous = dialect.in_tensorflow and dialect.version == (2, 2, 4)
    return "matmul" if dialect.backend == "tensorflow" and not ambiguous else "unknown"


@table.normalizes("ActivityRegularization")
def activity_penalty(config: Config, dialect: Dialect) -> None:
    factors = {key: config.pop(key, 0.0) for key in ("l1", "l2")}
    config["activity_regularizer"] = {"class_name": "L1L2", "config": factors}


def _own_activation(name: str) -> str:
    return (
        f"the activation {name!r} was not part of the Keras that saved this model, so the file "
        "holds only its name; kcc takes it for the usual function of that name"
    )


@table.normalizes("LeakyReLU")
def leaky_relu(config: Config, dialect: Dialect) -> None:
    if "alpha" in config:
        config["negative_slope"] = config.pop("alpha")


@table.normalizes("Softmax")
def softmax(config: Config, dialect: Dialect) -> None:
    if dialect.version[:2] == (2, 4):  # TensorFlow 2.3 records this version too
        config["mask_is_ambiguous"] = True
    if dialect.version < (2, 4):
        config["mask_rule"] = "ignore"
    elif dialect.version < ZEROED_SOFTMAX_SINCE:
        config["mask_rule"] = "replace" if config.pop("robust_masking", False) else "add"


@table.normalizes(*ranked("Conv{}D", "Conv{}DTranspose", "SeparableConv{}D", "DepthwiseConv{}D"))
@table.normalizes(*ranked("ConvLSTM{}D", "MaxPooling{}D", "AveragePooling{}D"))
def theano_padding(config: Config, dialect: Dialect) -> None:
    if dialect.backend == "theano":
        config["padding_rule"] = "theano"


@table.normalizes("AveragePooling1D", "AveragePooling2D")
def theano_average(config: Config, dialect: Dialect) -> None:
    if dialect.backend == "theano" and (2, 0, 4) <= dialect.version < (2, 1, 5):
        config["count_padding"] = True


@table.normalizes("UpSampling2D")
def bilinear_grid(config: Config, dialect: Dialect) -> None:
    if dialect.standalone and config.get("interpolation") == "bilinear":
        config["grid"] = "theano" if dialect.backend == "theano" else "asymmetric"
    if dialect.in_tensorflow and dialect.version == (2, 2, 4):
        config["grid_is_ambiguous"] = True


@table.normalizes("Identity")
def identity_mask(config: Config, dialect: Dialect) -> None:
    if dialect.in_tensorflow:
        config["keep_mask"] = False


@table.normalizes("ReLU")
def relu_mask(config: Config, dialect: Dialect) -> None:
    if dialect.in_tensorflow and dialect.version < (2, 5):
        config["keep_mask"] = False


@table.normalizes("GlobalAveragePooling1D")
def masked_average(config: Config, dialect: Dialect) -> None:
    if dialect.standalone and dialect.version < (2, 2, 3):
        config["ignore_mask"] = True


@table.normalizes("Dot")
def dot_epsilon(config: Config, dialect: Dialect) -> None:
    if dialect.version < (3,):
        config["least_norm"] = 1e-6 if dialect.backend == "tensorflow" else 1e-7**0.5


@table.normalizes("Dot", "Merge")
def dot_of_images(config: Config, dialect: Dialect) -> None:
    config["above_rank_3"] = rule_above_rank_3(dialect)


@table.normalizes("BatchNormalization")
def frozen_statistics(config: Config, dialect: Dialect) -> None:
    if dialect.standalone:
        config["frozen_uses_batch"] = True


@table.normalizes("BatchNormalization")
def masked_statistics(config: Config, dialect: Dialect) -> None:
    if dialect.version >= (2, 12):  # tf.keras's fused kernel, for images, takes no mask
        config["mask_rule"] = "weigh" if dialect.version >= (3,) else "unless_fused"
    if dialect.version >= (3,):  # its TimeDistributed calls the layer once for each step
        config["sees_one_step"] = True


@table.normalizes(*_MERGES, "Concatenate")
def merged_masks(config: Config, dialect: Dialect) -> None:
    if dialect.version < ANY_MASK_SINCE:  # Keras 3 began by looking for a mask on the list itself
        config["mask_rule"] = "all" if dialect.version < (3,) else "none"


@table.normalizes("SimpleRNN", "LSTM", "GRU", "RNN", *ranked("ConvLSTM{}D"))
def masked_output(config: Config, dialect: Dialect) -> None:
    early = dialect.version < ((2, 2, 5) if dialect.standalone else (2, 2, 4))
    if early and dialect.backend == "tensorflow" and not config.get("unroll"):
        config["masked_gives_state"] = True
    if dialect.version >= (3,):  # it hands over a mask only to a call with one tensor argument
        config["states_hide_mask"] = True
    if dialect.version < RECURRENCE_DROPS_MASKS_SINCE:
        config["keep_mask"] = True


@table.normalizes("StackedRNNCells")
def state_order(config: Config, dialect: Dialect) -> None:
    if dialect.standalone and dialect.version < (2, 2, 3):
        config["reverse_state_order"] = True


@table.normalizes("Bidirectional")
def both_directions(config: Config, dialect: Dialect) -> None:
    forward = config.get("layer")
    if not isinstance(forward, dict) or not isinstance(forward.get("config"), dict):
        return
    settings = forward["config"]
    if not config.get("backward_layer"):
        backwards = not settings.get("go_backwards")
        name = f"backward_{settings.get('name')}"
        config["backward_layer"] = _edited(forward, go_backwards=backwards, name=name)
    if not dialect.standalone and dialect.version >= (2, 2, 4):
        for key in ("layer", "backward_layer"):
            zero = bool(settings.get("return_sequences"))
            config[key] = _edited(config[key], zero_output_for_mask=zero)
    if dialect.version < RECURRENCE_DROPS_MASKS_SINCE:
        config["keep_mask"] = True


@table.normalizes("TimeDistributed")
def distributed_mask(config: Config, dialect: Dialect) -> None:
    if dialect.version >= RECURRENCE_DROPS_MASKS_SINCE:
        return
    inner = (2, 2) <= dialect.version < (3,) or dialect.in_tensorflow
    config["mask_rule"] = "inner" if inner else "outer"


def _edited(entry: Any, **settings: Any) -> Any:
    if not isinstance(entry, dict) or not isinstance(entry.get("config"), dict):
        return entry
    return {**entry, "shared_object_id": None, "config": {**entry["config"], **settings}}
