"""KerasHub's vision transformer."""

from __future__ import annotations

from typing import Any, NamedTuple

from kcc.compiler.keras.source.libraries.base import (
    Definition,
    blocks,
    layers,
    one_of,
    ops,
    restored,
)
from kcc.compiler.keras.source.libraries.networks import Backbone, Task, image_input
from kcc.compiler.keras.source.libraries.transformers import activation_of


class _Settings(NamedTuple):
    heads: int
    width: int
    mlp_width: int
    dropout: float
    attention_dropout: float
    epsilon: float
    attention_bias: bool
    mlp_bias: bool


class ViTPatchingAndEmbedding(Definition):
    def __init__(self, patch: Any, width: int, has_token: bool, has_bias: bool) -> None:
        super().__init__(name="vit_patching_and_embedding")
        self.patch_embedding = layers.Conv2D(
            width, patch, patch, use_bias=has_bias, name="patch_embedding"
        )
        self.width, self.has_token = width, has_token
        if has_token:
            self.class_token = self.add_weight(name="class_token", shape=(1, 1, width))

    def call(self, images: Any) -> Any:
        patches = self.patch_embedding(images)
        batch, rows, columns, _ = ops.shape(patches)
        x = ops.reshape(patches, (batch, rows * columns, self.width))
        if self.has_token:
            x = ops.concatenate([ops.broadcast_to(self.class_token, (batch, 1, self.width)), x], 1)
        if not hasattr(self, "position_embedding"):
            self.position_embedding = _Positions(x.shape[1:])
        return self.position_embedding(x)


class _Positions(Definition):
    """An Embedding of which every row is read, in order."""

    def __init__(self, shape: Any) -> None:
        super().__init__(name="position_embedding")
        self.embeddings = self.add_weight(name="embeddings", shape=shape)

    def call(self, x: Any) -> Any:
        return x + self.embeddings


class MLP(Definition):
    def __init__(self, given: _Settings) -> None:
        super().__init__(name="mlp")
        self.dense_1 = layers.Dense(given.mlp_width, "gelu", given.mlp_bias, name="dense_1")
        self.dense_2 = layers.Dense(given.width, None, given.mlp_bias, name="dense_2")
        self.dropout = layers.Dropout(given.dropout, name="dropout")

    def call(self, x: Any) -> Any:
        return self.dropout(self.dense_2(self.dropout(self.dense_1(x))))


class ViTEncoderBlock(Definition):
    def __init__(self, given: _Settings, name: str) -> None:
        super().__init__(name=name)
        self.layer_norm_1 = layers.LayerNormalization(epsilon=given.epsilon, name="ln_1")
        self.mha = layers.MultiHeadAttention(
            given.heads,
            given.width // given.heads,
            use_bias=given.attention_bias,
            dropout=given.attention_dropout,
            name="mha",
        )
        self.dropout = layers.Dropout(given.dropout, name="dropout")
        self.layer_norm_2 = layers.LayerNormalization(epsilon=given.epsilon, name="ln_2")
        self.mlp = MLP(given)

    def call(self, x: Any) -> Any:
        normal = self.layer_norm_1(x)
        x = x + self.dropout(self.mha(normal, normal))
        return x + self.mlp(self.layer_norm_2(x))


class ViTEncoder(Definition):
    def __init__(self, depth: int, given: _Settings) -> None:
        super().__init__(name="vit_encoder")
        self.encoder_layers = [
            ViTEncoderBlock(given, f"transformer_block_{i + 1}") for i in blocks(depth)
        ]
        self.dropout = layers.Dropout(given.dropout, name="dropout")
        self.layer_norm = layers.LayerNormalization(epsilon=given.epsilon, name="ln")

    def call(self, x: Any) -> Any:
        x = self.dropout(x)
        for block in self.encoder_layers:
            x = block(x)
        return self.layer_norm(x)


class ViTBackbone(Backbone):
    def __init__(
        self,
        image_shape: Any,
        patch_size: Any,
        num_layers: int,
        num_heads: int,
        hidden_dim: int,
        mlp_dim: int,
        dropout_rate: float = 0.0,
        attention_dropout: float = 0.0,
        layer_norm_epsilon: float = 1e-6,
        use_mha_bias: bool = True,
        use_mlp_bias: bool = True,
        use_class_token: bool = True,
        use_patch_bias: bool = True,
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        images = image_input(image_shape, data_format, name="images")
        x = ViTPatchingAndEmbedding(patch_size, hidden_dim, use_class_token, use_patch_bias)(images)
        sizes, rates = (num_heads, hidden_dim, mlp_dim), (dropout_rate, attention_dropout)
        settings = _Settings(*sizes, *rates, layer_norm_epsilon, use_mha_bias, use_mlp_bias)
        super().__init__(images, ViTEncoder(num_layers, settings)(x), **kwargs)


class ViTImageClassifier(Task):
    def __init__(
        self,
        backbone: Any,
        num_classes: int,
        preprocessor: Any = None,
        pooling: str = "token",
        intermediate_dim: int | None = None,
        activation: Any = None,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        backbone = restored(backbone)
        x = backbone(backbone.input)
        x = x[:, 0] if one_of("pooling", pooling, "token", "gap") == "token" else ops.mean(x, 1)
        if intermediate_dim is not None:
            x = layers.Dense(intermediate_dim, "tanh", name="pre_logits")(x)
        x = layers.Dropout(dropout, name="output_dropout")(x)
        x = layers.Dense(num_classes, activation_of(activation), name="predictions")(x)
        super().__init__(backbone.input, x, preprocessor, **kwargs)
