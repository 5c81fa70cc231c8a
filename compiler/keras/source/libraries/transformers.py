"""KerasHub's transformer blocks."""

# mypy: disable-error-code="override"
from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from kcc.compiler.keras.source.libraries.base import Definition, Variant, layers, ops, restored
from kcc.compiler.keras.source.standins.builtin import unmasked
from kcc.compiler.keras.source.standins.functions import function_name, get_activation
from kcc.compiler.keras.source.standins.session import refuse

_SAVED_GELU = {"keras_hub>gelu_approximate", "keras_nlp>gelu_approximate"}


def gelu_approximate(x: Any) -> Any:
    return ops.gelu(x, approximate=True)


def activation_of(given: Any) -> Any:
    """A layer's argument from a config's activation. A name stays one, to mean what it meant."""
    if isinstance(given, str | dict) and _SAVED_GELU.intersection(function_name(given)[0]):
        return gelu_approximate
    return get_activation(given) if isinstance(given, dict) else given


class CachedMultiHeadAttention(Variant):
    """Without a cache it is Keras's attention, except that it reads no mask off its tensors."""

    keras_name = "MultiHeadAttention"

    def call(self, query: Any, value: Any, key: Any = None, **kwargs: Any) -> Any:
        _expect_no_cache(kwargs.pop("cache", None), kwargs.pop("cache_update_index", None))
        kwargs.pop("mask", None)
        return super().call(*map(unmasked, (query, value, key)), **kwargs)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return mask


class _Block(Definition):
    supports_masking = True

    def __init__(
        self,
        intermediate_dim: int,
        num_heads: int,
        dropout: float = 0,
        activation: Any = "relu",
        layer_norm_epsilon: float = 1e-5,
        *,
        normalize_first: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.intermediate_dim, self.num_heads, self.rate = intermediate_dim, num_heads, dropout
        self.activation, self.epsilon = activation_of(activation), layer_norm_epsilon
        self.normalize_first = normalize_first

    def attention(self, kind: Any, name: str, width: int) -> Any:
        return kind(self.num_heads, width // self.num_heads, dropout=self.rate, name=name)

    def norm(self, name: str) -> Any:
        return layers.LayerNormalization(epsilon=self.epsilon, name=name)

    def add_feedforward(self, width: int) -> None:
        self._feedforward_intermediate_dense = layers.Dense(
            self.intermediate_dim, self.activation, name="feedforward_intermediate_dense"
        )
        self._feedforward_output_dense = layers.Dense(width, name="feedforward_output_dense")
        self.dropout = layers.Dropout(self.rate, name="dropout")

    def residual(self, x: Any, branch: Callable[[Any], Any], norm: Any) -> Any:
        if self.normalize_first:
            return self.dropout(branch(norm(x))) + x
        return norm(self.dropout(branch(x)) + x)

    def feedforward(self, x: Any) -> Any:
        return self._feedforward_output_dense(self._feedforward_intermediate_dense(x))


class TransformerEncoder(_Block):
    def __init__(self, *args: Any, build_input_shape: Any = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.is_early = build_input_shape is not None  # of KerasNLP before 0.6

    def build(self, shape: Any) -> None:
        kind = layers.MultiHeadAttention
        self._self_attention_layer = self.attention(kind, "self_attention_layer", shape[-1])
        suffix = "layernorm" if self.is_early else "layer_norm"
        self.norm_names = [f"_self_attention_{suffix}", f"_feedforward_{suffix}"]
        for name in self.norm_names:
            setattr(self, name, self.norm(name[1:]))
        self.add_feedforward(shape[-1])

    def call(
        self,
        inputs: Any,
        padding_mask: Any = None,
        attention_mask: Any = None,
        training: bool | None = None,
        return_attention_scores: bool = False,
    ) -> Any:
        mask = _joined_mask(inputs, padding_mask, attention_mask)
        scores = []

        def attend(x: Any) -> Any:
            attention = partial(self._self_attention_layer, x, x, attention_mask=mask)
            if not return_attention_scores:
                return attention()
            y, weights = attention(return_attention_scores=True)
            scores.append(weights)
            return y

        first, second = (getattr(self, name) for name in self.norm_names)
        x = self.residual(self.residual(inputs, attend, first), self.feedforward, second)
        return (x, *scores) if scores else x


class TransformerDecoder(_Block):
    """It attends to an encoder's sequence too, if it is called with one."""

    def __init__(
        self,
        *args: Any,
        decoder_sequence_shape: Any = None,
        encoder_sequence_shape: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)

    def add_parts(self, width: int, has_encoder: bool) -> None:
        kind = CachedMultiHeadAttention
        self._self_attention_layer = self.attention(kind, "self_attention", width)
        self._self_attention_layer_norm = self.norm("self_attention_layer_norm")
        if has_encoder:
            self._cross_attention_layer = self.attention(kind, "cross_attention", width)
            self._cross_attention_layer_norm = self.norm("cross_attention_layer_norm")
        self.add_feedforward(width)
        self._feedforward_layer_norm = self.norm("feedforward_layer_norm")

    def call(
        self,
        decoder_sequence: Any,
        encoder_sequence: Any = None,
        decoder_padding_mask: Any = None,
        decoder_attention_mask: Any = None,
        encoder_padding_mask: Any = None,
        encoder_attention_mask: Any = None,
        *,
        use_causal_mask: bool = True,
        self_attention_cache: Any = None,
        self_attention_cache_update_index: Any = None,
        cross_attention_cache: Any = None,
        cross_attention_cache_update_index: Any = None,
    ) -> Any:
        _expect_no_cache(self_attention_cache, self_attention_cache_update_index)
        _expect_no_cache(cross_attention_cache, cross_attention_cache_update_index)
        if not hasattr(self, "dropout"):  # Keras 2 gives `build` the first shape alone
            self.add_parts(decoder_sequence.shape[-1], encoder_sequence is not None)

        def attend(x: Any) -> Any:
            mask = _joined_mask(decoder_sequence, decoder_padding_mask, decoder_attention_mask)
            attention = self._self_attention_layer
            return attention(x, x, attention_mask=mask, use_causal_mask=use_causal_mask)

        def attend_across(x: Any) -> Any:
            mask = _joined_mask(encoder_sequence, encoder_padding_mask, encoder_attention_mask)
            return self._cross_attention_layer(x, encoder_sequence, attention_mask=mask)

        x = self.residual(decoder_sequence, attend, self._self_attention_layer_norm)
        if encoder_sequence is not None:
            x = self.residual(x, attend_across, self._cross_attention_layer_norm)
        return self.residual(x, self.feedforward, self._feedforward_layer_norm)


class FNetEncoder(Definition):
    """A block that mixes the tokens with a Fourier transform, in place of attention."""

    def __init__(
        self,
        intermediate_dim: int,
        dropout: float = 0,
        activation: Any = "relu",
        layer_norm_epsilon: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        norm = partial(layers.LayerNormalization, epsilon=layer_norm_epsilon)
        self._mixing_layer_norm = norm(name="mixing_layer_norm")
        self._output_layer_norm = norm(name="output_layer_norm")
        self._intermediate_dense = layers.Dense(
            intermediate_dim, activation_of(activation), name="intermediate_dense"
        )
        self.dropout = layers.Dropout(dropout, name="output_dropout")

    def build(self, shape: Any) -> None:
        self._output_dense = layers.Dense(shape[-1], name="output_dense")

    def call(self, inputs: Any) -> Any:
        real, _ = ops.fft2((inputs, ops.zeros_like(inputs)))
        x = self._mixing_layer_norm(inputs + real)
        y = self._output_dense(self._intermediate_dense(x))
        return self._output_layer_norm(x + self.dropout(y))


class MaskedLMHead(Definition):
    """Scores each token of the vocabulary, at the given positions."""

    def __init__(
        self,
        vocabulary_size: int | None = None,
        token_embedding: Any = None,
        intermediate_activation: Any = "relu",
        activation: Any = None,
        layer_norm_epsilon: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.token_embedding = tied = restored(token_embedding)
        self.tokens = tied.input_dim if tied else vocabulary_size
        self.activations = (activation_of(intermediate_activation), activation_of(activation))
        self.epsilon = layer_norm_epsilon

    def build(self, shape: Any) -> None:
        width = self.token_embedding.output_dim if self.token_embedding else shape[-1]
        self._intermediate_dense = layers.Dense(
            width, self.activations[0], name="intermediate_dense"
        )
        self._intermediate_layer_norm = layers.LayerNormalization(
            epsilon=self.epsilon, name="intermediate_layer_norm"
        )
        if not self.token_embedding:
            self._kernel = self.add_weight(name="output_kernel", shape=(width, self.tokens))
        self._bias = self.add_weight(name="output_bias", shape=(self.tokens,))

    def call(self, inputs: Any, mask_positions: Any) -> Any:
        x = ops.take_along_axis(inputs, mask_positions[..., None], axis=1)
        x = self._intermediate_layer_norm(self._intermediate_dense(x))
        tied = self.token_embedding
        logits = tied(x, reverse=True) if tied else ops.matmul(x, self._kernel)
        return get_activation(self.activations[1])(logits + self._bias)


def _joined_mask(keys: Any, padding: Any, pairs: Any) -> Any:
    """Which keys each query may see. A padding mask takes the place of the one that `keys` has."""
    padding = keys._keras_mask if padding is None else padding
    masks = [] if padding is None else [ops.expand_dims(padding, 1)]
    masks += [] if pairs is None else [pairs]
    # The library counts a mask in integers, so 0.5 hides a key.
    masks = [x if x.dtype == "bool" else ops.cast(x, "int32") for x in masks]
    return ops.logical_and(*masks) if len(masks) > 1 else next(iter(masks), None)


def _expect_no_cache(cache: Any, index: Any) -> None:
    if cache is not None or index is not None:
        refuse("it is called with a cache of keys and values; call it on the whole sequence")
