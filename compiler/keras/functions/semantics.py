"""The semantics of the known functions, where they vary between releases of Keras."""

from typing import NamedTuple

from kcc.compiler.keras.dialects.semantics import rule_above_rank_3, sums_cumulative_logits
from kcc.compiler.keras.stored import Dialect


class Semantics(NamedTuple):
    """The defaults are those of Keras 3. None stands for what the file does not show."""

    tensorflow: int | None = 2
    """The major version behind `tf`."""
    theano: bool = False
    has_ops: bool = True
    """Whether `keras.ops` exists, and so `K` may be that as well as the old backend."""
    hard_sigmoid_slope: float = 1 / 6
    l2_epsilon: float = 1e-12
    spatial_backend: bool = True
    """Whether the backend's convolutions and pools are TensorFlow's, channels last by default."""
    batch_dot_rule: str = "outer"
    """What `batch_dot` computes above rank 3."""
    take_wraps: bool = True
    """Whether `ops.take` counts negative indices from the end. Before 3.3, the TensorFlow backend
    clips indices to the axis."""
    cumulative_sparsemax: bool = False
    passes_training: bool = True
    """Whether a Lambda gives its function a parameter named `training`."""
    tensors_carry_masks: bool | None = True
    """Whether a tensor that a function returns untouched still has its mask."""


def semantics_of(dialect: Dialect) -> Semantics:
    version, theano = dialect.version, dialect.backend == "theano"
    tf_keras = not dialect.standalone
    if version >= (3,):
        return Semantics(
            take_wraps=version >= (3, 3) or dialect.backend != "tensorflow",
            cumulative_sparsemax=sums_cumulative_logits(dialect),
        )
    # tf.keras called itself 2.2.4 from TensorFlow 1.13 to 2.1; Keras 2.3 ran on either major.
    second = version >= (2, 3) and tf_keras
    first = version < ((2, 2, 4) if tf_keras else (2, 3))
    return Semantics(
        tensorflow=2 if second else 1 if first else None,
        theano=theano,
        has_ops=False,
        hard_sigmoid_slope=0.2,
        l2_epsilon=1e-12 if not theano else 1e-7 if version >= (2,) else 0.0,
        spatial_backend=version >= (2,) and not theano,
        batch_dot_rule=rule_above_rank_3(dialect),
        passes_training=tf_keras,
        tensors_carry_masks=True if second else None if tf_keras else False,
    )
