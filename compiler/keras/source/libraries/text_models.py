"""KerasHub's BERT and GPT-2."""

from __future__ import annotations

from typing import Any

from kcc.compiler.keras.source.libraries.base import blocks, layers, restored
from kcc.compiler.keras.source.libraries.embeddings import PositionEmbedding, ReversibleEmbedding
from kcc.compiler.keras.source.libraries.networks import Backbone, Task
from kcc.compiler.keras.source.libraries.transformers import (
    MaskedLMHead,
    TransformerDecoder,
    TransformerEncoder,
    activation_of,
    gelu_approximate,
)
from kcc.compiler.keras.source.models.inputs import new_input

_BERT_EPSILON = 1e-12


def _sequences(*names: str) -> dict[str, Any]:
    return {name: new_input((None,), dtype="int32", name=name) for name in names}


def _embedded(embedding: Any, ids: Any, length: int, *others: Any) -> Any:
    tokens = embedding(ids)
    positions = PositionEmbedding(length, name="position_embedding")(tokens)
    return layers.Add(name="embeddings_add")([tokens, positions, *others])


class BertBackbone(Backbone):
    def __init__(
        self,
        vocabulary_size: int,
        num_layers: int,
        num_heads: int,
        hidden_dim: int,
        intermediate_dim: int,
        dropout: float = 0.1,
        max_sequence_length: int = 512,
        num_segments: int = 2,
        **kwargs: Any,
    ) -> None:
        inputs = _sequences("padding_mask", "segment_ids", "token_ids")
        embedding = ReversibleEmbedding(vocabulary_size, hidden_dim, name="token_embedding")
        segments = layers.Embedding(num_segments, hidden_dim, name="segment_embedding")
        x = segments(inputs["segment_ids"])
        x = _embedded(embedding, inputs["token_ids"], max_sequence_length, x)
        x = layers.LayerNormalization(epsilon=_BERT_EPSILON, name="embeddings_layer_norm")(x)
        x = layers.Dropout(dropout, name="embeddings_dropout")(x)
        settings = (intermediate_dim, num_heads, dropout, gelu_approximate, _BERT_EPSILON)
        for i in blocks(num_layers):
            block = TransformerEncoder(*settings, name=f"transformer_layer_{i}")
            x = block(x, padding_mask=inputs["padding_mask"])
        pooled = layers.Dense(hidden_dim, "tanh", name="pooled_dense")(x[:, 0])
        super().__init__(inputs, {"pooled_output": pooled, "sequence_output": x}, **kwargs)
        self.token_embedding = embedding


class BertTextClassifier(Task):
    def __init__(
        self,
        backbone: Any,
        num_classes: int,
        preprocessor: Any = None,
        activation: Any = None,
        dropout: float = 0.1,
        **kwargs: Any,
    ) -> None:
        backbone = restored(backbone)
        x = backbone(backbone.input)["pooled_output"]
        x = layers.Dropout(dropout, name="classifier_dropout")(x)
        x = layers.Dense(num_classes, activation_of(activation), name="logits")(x)
        super().__init__(backbone.input, x, preprocessor, **kwargs)


BertClassifier = BertTextClassifier


class BertMaskedLM(Task):
    def __init__(self, backbone: Any, preprocessor: Any = None, **kwargs: Any) -> None:
        backbone = restored(backbone)
        inputs = backbone.input | _sequences("mask_positions")
        head = MaskedLMHead(None, backbone.token_embedding, "gelu", name="mlm_head")
        x = head(backbone(backbone.input)["sequence_output"], inputs["mask_positions"])
        super().__init__(inputs, x, preprocessor, **kwargs)


class GPT2Backbone(Backbone):
    def __init__(
        self,
        vocabulary_size: int,
        num_layers: int,
        num_heads: int,
        hidden_dim: int,
        intermediate_dim: int,
        dropout: float = 0.1,
        max_sequence_length: int = 1024,
        **kwargs: Any,
    ) -> None:
        inputs = _sequences("padding_mask", "token_ids")
        embedding = ReversibleEmbedding(vocabulary_size, hidden_dim, name="token_embedding")
        x = _embedded(embedding, inputs["token_ids"], max_sequence_length)
        x = layers.Dropout(dropout, name="embeddings_dropout")(x)
        settings = (intermediate_dim, num_heads, dropout, gelu_approximate)
        for i in blocks(num_layers):
            block = TransformerDecoder(
                *settings, normalize_first=True, name=f"transformer_layer_{i}"
            )
            x = block(x, decoder_padding_mask=inputs["padding_mask"])
        x = layers.LayerNormalization(epsilon=1e-5, name="layer_norm")(x)
        super().__init__(inputs, x, **kwargs)
        self.token_embedding = embedding


class GPT2CausalLM(Task):
    """The scores of the next token, after each of the given ones."""

    def __init__(self, backbone: Any, preprocessor: Any = None, **kwargs: Any) -> None:
        backbone = restored(backbone)
        logits = backbone.token_embedding(backbone(backbone.input), reverse=True)
        super().__init__(backbone.input, logits, preprocessor, **kwargs)
