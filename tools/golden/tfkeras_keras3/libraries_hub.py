"""KerasHub's layers and models. The environment is `hub`."""

from functools import partial

import keras_hub

from making import Case, main
from samples import flags, floats, padded, tokens
from this_keras import L, keras

H, M = keras_hub.layers, keras_hub.models
SEQ, KEEP = floats(-5, 4), flags(-5)
TEXT = {"padding_mask": flags(-5)._replace(dtype="int32"), "token_ids": tokens(-5)}
PAIRS = {**TEXT, "segment_ids": tokens(-5, vocabulary=2)}
fitted = partial(Case, on="3.15")
case = partial(fitted, gain=None)


def encoders(x, keep, pairs):
    y = H.TransformerEncoder(3, 2, 0.1, "gelu", 1e-2, normalize_first=True)(x, keep)
    return H.TransformerEncoder(3, 1)(y, padding_mask=keep, attention_mask=pairs)


def masked_encoders():
    blocks = [H.TransformerEncoder(3, 2), H.TransformerEncoder(3, 2, normalize_first=True, dropout=0.1)]
    return [H.TokenAndPositionEmbedding(11, 8, 4, mask_zero=True), *blocks]


def erased_mask(ids, keep):
    """The encoder takes the mask off `x`, but Keras runs the other two before it."""
    x = H.TokenAndPositionEmbedding(11, 8, 4, mask_zero=True)(ids)
    return [H.TransformerEncoder(3, 2)(x, keep), H.CachedMultiHeadAttention(1, 2)(x, x), L.GlobalAveragePooling1D()(x)]


def translator(source, target):
    embed = H.TokenAndPositionEmbedding(11, 8, 4, tie_weights=False, mask_zero=True)
    y = H.TransformerDecoder(3, 2)(embed(target), embed(source))
    return [y, L.GlobalAveragePooling1D()(y)]


def decoders(x, memory, keep, seen, pairs):
    x = H.TransformerDecoder(3, 2, activation="gelu", normalize_first=True)(
        x, memory, decoder_padding_mask=keep, encoder_padding_mask=seen
    )
    return H.TransformerDecoder(3, 2)(x, decoder_attention_mask=pairs, use_causal_mask=False)


def reversible(ids):
    tied = H.ReversibleEmbedding(11, 4, mask_zero=True)
    apart = L.ReversibleEmbedding(11, 4, tie_weights=False, logit_soft_cap=2.0)
    x = tied(ids)
    return [apart(x, reverse=True), tied(apart(ids), reverse=True), L.GlobalAveragePooling1D()(x)]


def positions(x, places):
    kinds = [partial(H.PositionEmbedding, 11), partial(H.SinePositionEncoding, 50), H.RotaryEmbedding]
    calls = [{}, {"start_index": 2}, {"positions": places}]
    return L.Concatenate()([x + kind()(x, **call) for kind in kinds for call in calls])


def rotary(x):
    yarn = {"rope_type": "yarn", "scaling_factor": 4.0, "original_max_position_embeddings": 300}
    options = [{"scaling_factor": 2.0}, {"scaling_factor": 3.0, "rope_type": "dynamic"}, {"denominator_dim": 16}]
    options += [yarn, {**yarn, "truncate": False}, {"sequence_axis": 2}, {"feature_axis": 2}]
    return L.Concatenate()([*(H.RotaryEmbedding(30, **given)(x) for given in options), H.AlibiBias(4)(x)])


def fnet(x, places):
    return H.MaskedLMHead(6, activation="softmax")(H.FNetEncoder(3)(x), places)


def bert(layers=1):
    return M.BertBackbone(11, layers, 2, 4, 3, max_sequence_length=8)


def gpt2():
    return M.GPT2Backbone(11, 1, 2, 4, 3, max_sequence_length=8)


def vit(**options):
    return M.ViTBackbone((4, 6, 3), (2, 3), 1, 2, 4, 3, **options)


def resnet(kind, is_v2=False, stem=(3,), depths=(1, 1)):
    """KerasHub insists on 64 filters in the first stack, which would take a megabyte."""

    class Small(int):
        def __ne__(self, other):
            return other != 64 and int(self) != other

    strides = [1, 1 if is_v2 and kind.endswith("vd") else 2]
    return M.ResNetBackbone([2] * len(stem), list(stem), [Small(2), 3], list(depths), strides, kind, is_v2)


def around_bert(inputs):
    backbone = bert()
    backbone.trainable = False
    results = backbone(inputs)
    return L.Dense(2)(L.Concatenate()([results["pooled_output"], results["sequence_output"][:, 1]]))


def on_bert_outputs():
    backbone = bert()
    return keras.Model(backbone.input, L.Dense(2)(backbone.output["pooled_output"]))


def with_converter():
    converter = H.ResNetImageConverter(image_size=(9, 8), scale=1 / 255, offset=[-0.5, -0.4, -0.3])
    preprocessor = M.ResNetImageClassifierPreprocessor(converter)
    return M.ResNetImageClassifier(resnet("basic_block"), 3, preprocessor, pooling="max", activation="softmax")


def with_tokenizer():
    tokenizer = keras_hub.tokenizers.BertTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "fox"])
    return M.BertTextClassifier(bert(), 3, M.BertTextClassifierPreprocessor(tokenizer, 5), activation="softmax")


IMAGE, PHOTO = floats(4, 6, 3), floats(-9, -8, 3)
CASES = [
    case("encoders", "Both orders of norm, with given masks", [SEQ, KEEP, flags(-5, -5)], encoders),
    case("encoders-masked", "A mask from the embedding, seen at padded steps too", tokens(6), masked_encoders),
    case("erased-mask", "Three readers of one masked tensor", [tokens(6), flags(6)], erased_mask),
    case("translator", "Cross-attention under the masks of a shared embedding", [tokens(-6), tokens(-4)], translator),
    case(
        "decoders",
        "Given masks, with and without the causal one",
        [floats(5, 4), padded(4, 3), flags(5), flags(4), flags(5, 5)],
        decoders,
        on="3.15:h5",
    ),
    case("reversible", "Tied and untied, KerasHub's and Keras's", tokens(6), reversible),
    case("positions", "From 0, from a start, and at given places", [SEQ, tokens(-5)], positions),
    case("rotary", "Each scaling and other axes; ALiBi on 3 heads", floats(3, 4, 8), rotary),
    case("fnet", "FNet under an untied head", [floats(6, 4), tokens(2, vocabulary=6)], fnet),
    case("bert", "The backbone", PAIRS, lambda: bert(2), on="3.15:preset-sharded"),
    case("bert-nested", "A frozen backbone in a user's model", PAIRS, around_bert),
    case("bert-flattened", "A user's model on the backbone's own tensors", PAIRS, on_bert_outputs),
    case("bert-classifier", "With its tokenizer", PAIRS, with_tokenizer, on="3.15:preset"),
    case(
        "bert-masked-lm",
        "The head is tied to the embedding",
        {**PAIRS, "mask_positions": tokens(-2, vocabulary=5)},
        lambda: M.BertMaskedLM(bert()),
    ),
    case("gpt2-lm", "A task with no weights of its own", TEXT, lambda: M.GPT2CausalLM(gpt2()), on="3.15 3.15:preset"),
    case("vit-classifier", "From the class token", IMAGE, lambda: M.ViTImageClassifier(vit(), 3, intermediate_dim=2)),
    case(
        "vit-bare",
        "No class token and no biases",
        IMAGE,
        lambda: M.ViTImageClassifier(
            vit(use_class_token=False, use_mha_bias=False, use_mlp_bias=False, use_patch_bias=False), 3, pooling="gap"
        ),
    ),
    fitted("resnet-classifier", "Basic blocks, with an image converter", PHOTO, with_converter),
    fitted("resnet-v2", "Bottlenecks that normalize first", PHOTO, lambda: resnet("bottleneck_block", True)),
    fitted("resnet-d", "A deep stem and pooled shortcuts", PHOTO, lambda: resnet("basic_block_vd", stem=(3, 3))),
]

if __name__ == "__main__":
    main(CASES)
