"""KerasHub's embeddings of tokens and of positions."""

# mypy: disable-error-code="override"
from __future__ import annotations

import math
from typing import Any

from kcc.compiler.keras.source.libraries.base import Definition, Variant, one_of, ops
from kcc.compiler.keras.source.standins.session import refuse


class ReversibleEmbedding(Variant):
    """An Embedding that can also project vectors back to a score for each token."""

    keras_name = "Embedding"

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        tie_weights: bool = True,
        *,
        reverse_dtype: str | None = None,
        logit_soft_cap: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(input_dim, output_dim, **kwargs)
        self.tie_weights, self.reverse_dtype, self.cap = tie_weights, reverse_dtype, logit_soft_cap

    def build(self, input_shape: Any = None, *others: Any, **named: Any) -> None:
        super().build((None, 1))
        if not self.tie_weights:
            shape = (self.output_dim, self.input_dim)
            self.reverse_embeddings = self.add_weight(name="reverse_embeddings", shape=shape)

    def call(self, inputs: Any, reverse: bool = False) -> Any:
        if not reverse:
            vectors = super().call(inputs)
            vectors._keras_mask = super().compute_mask(inputs)
            return vectors
        kernel = ops.transpose(self.embeddings) if self.tie_weights else self.reverse_embeddings
        if self.reverse_dtype:
            inputs, kernel = (ops.cast(x, self.reverse_dtype) for x in (inputs, kernel))
        logits = ops.matmul(inputs, kernel)
        return logits if self.cap is None else ops.tanh(logits / self.cap) * self.cap

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        """Only `call` knows the direction."""


class PositionEmbedding(Definition):
    def __init__(self, sequence_length: int, initializer: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sequence_length = sequence_length

    def build(self, shape: Any) -> None:
        table = (self.sequence_length, shape[-1])
        self.position_embeddings = self.add_weight(name="embeddings", shape=table)

    def call(self, inputs: Any, start_index: Any = 0, positions: Any = None) -> Any:
        steps = ops.shape(inputs)[-2]
        if positions is not None:
            rows = ops.take(self.position_embeddings, positions, axis=0)
        elif isinstance(steps, int) and start_index + steps > self.sequence_length:
            refuse(f"it has {self.sequence_length} positions, and {start_index + steps} are needed")
        else:
            rows = self.position_embeddings[start_index:][:steps]
        return ops.broadcast_to(rows, ops.shape(inputs))


class TokenAndPositionEmbedding(Definition):
    def __init__(
        self,
        vocabulary_size: int,
        sequence_length: int,
        embedding_dim: int,
        tie_weights: bool = True,
        *,
        mask_zero: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.token_embedding = ReversibleEmbedding(
            vocabulary_size, embedding_dim, tie_weights, mask_zero=mask_zero, name="token_embedding"
        )
        self.position_embedding = PositionEmbedding(sequence_length, name="position_embedding")

    def call(self, inputs: Any, start_index: Any = 0, positions: Any = None) -> Any:
        tokens = self.token_embedding(inputs)
        total = tokens + self.position_embedding(tokens, start_index, positions)
        total._keras_mask = tokens._keras_mask
        return total


class SinePositionEncoding(Definition):
    """Each pair of features is the sine and the cosine of the position, at one frequency."""

    def __init__(self, max_wavelength: float = 10000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_wavelength = max_wavelength

    def call(self, inputs: Any, start_index: Any = 0, positions: Any = None) -> Any:
        steps, width = ops.shape(inputs)[-2:]
        feature = ops.arange(width, dtype="float32")
        is_cosine = feature % 2
        frequencies = ops.power(1 / self.max_wavelength, (feature - is_cosine) / width)
        angles = _positions(steps, start_index, positions)[..., None] * frequencies
        waves = ops.sin(angles) * (1 - is_cosine) + ops.cos(angles) * is_cosine
        return ops.broadcast_to(waves, ops.shape(inputs))


class RotaryEmbedding(Definition):
    """Turns each feature of the first half with its twin in the second, by the position."""

    def __init__(
        self,
        max_wavelength: float = 10000,
        scaling_factor: float = 1.0,
        *,
        rope_type: str = "linear",
        sequence_axis: int = 1,
        feature_axis: int = -1,
        denominator_dim: int | None = None,
        beta_fast: float = 32.0,
        beta_slow: float = 1.0,
        original_max_position_embeddings: int = 4096,
        truncate: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.kind = one_of("rope_type", rope_type, "linear", "dynamic", "yarn", "default")
        self.base, self.stretch, self.span = float(max_wavelength), scaling_factor, denominator_dim
        self.axes = (sequence_axis, feature_axis)
        self.turns, self.context = (beta_fast, beta_slow), original_max_position_embeddings
        self.truncate = truncate

    def call(self, inputs: Any, start_index: Any = 0, positions: Any = None) -> Any:
        sequence, feature = (axis % inputs.ndim for axis in self.axes)
        order = [axis for axis in range(inputs.ndim) if axis not in (sequence, feature)]
        order = [order[0], sequence, *order[1:], feature]
        x = ops.transpose(inputs, order)
        steps = _positions(ops.shape(x)[1], start_index, positions)
        angles = steps[(..., *[None] * (x.ndim - 2))] * self.frequencies(x.shape[-1])
        gain = 1 + 0.1 * math.log(self.stretch) if self.kind == "yarn" else 1.0
        cos, sin = ops.cos(angles) * gain, ops.sin(angles) * gain
        a, b = ops.split(x, 2, axis=-1)
        turned = ops.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)
        return ops.transpose(turned, [order.index(axis) for axis in range(x.ndim)])

    def frequencies(self, width: int) -> Any:
        pairs = ops.arange(width // 2, dtype="float32")
        span = width if self.span is None or self.kind == "yarn" else self.span
        plain = ops.power(self.base, -2 * pairs / span)
        if self.kind != "yarn":
            powers = {"linear": 1, "dynamic": width / max(1, width - 2), "default": 0}
            return plain / self.stretch ** powers[self.kind]
        # YaRN stretches the slow pairs and not the fast, with a ramp between two numbers of turns.
        first, last = (
            width / 2 * math.log(self.context / (2 * math.pi * n), self.base) for n in self.turns
        )
        if self.truncate:
            first, last = math.floor(first), math.ceil(last)
        first, last = max(first, 0), min(last, width - 1)
        stretched = ops.clip((pairs - first) / max(last - first, 1e-3), 0, 1)
        return plain * (1 - stretched + stretched / self.stretch)


class EarlyRotaryEmbedding(RotaryEmbedding):
    def __init__(self, scaling_factor: float = 1.0, **kwargs: Any) -> None:
        if scaling_factor != 1:
            refuse("releases of KerasNLP differ on its scaling_factor; save it again with KerasHub")
        super().__init__(**kwargs)


class AlibiBias(Definition):
    """Lowers the scores of earlier keys in proportion to their distance from the last."""

    def __init__(self, alibi_bias_max: int = 8, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.steepest = alibi_bias_max

    def call(self, attention_scores: Any) -> Any:
        _, heads, _, keys = ops.shape(attention_scores)
        # Heads past a power of two take the slopes halfway between those of the others.
        whole = 1 << heads.bit_length() - 1
        head = ops.arange(heads, dtype="float32")
        rank = ops.where(head < whole, head + 1, head - whole + 0.5)
        slopes = ops.power(2.0, rank * (-self.steepest / whole))
        distances = _positions(keys, 1, None) - ops.cast(keys, "float32")
        return attention_scores + slopes[:, None, None] * distances


def _positions(steps: Any, start: Any, given: Any) -> Any:
    """As floats of the shape (batch or 1, steps)."""
    if given is None:
        return (ops.cast(ops.arange(steps), "float32") + ops.cast(start, "float32"))[None]
    given = ops.cast(given, "float32")
    return given[None] if given.ndim == 1 else given
