"""Keras 3 cases for hashes and FeatureSpace, and for a checkpoint of a small model."""

import numpy as np
import tensorflow as tf

from making import Case, main
from samples import In, floats, tokens
from this_keras import L, keras


def ids(dtype, **options):
    """Integers of every length that the type has, of either sign, with its least and greatest."""
    limits = np.iinfo(dtype)
    edges = [n for k in range(len(str(limits.max))) for n in (10**k - 1, 10**k, -(10**k))] + [limits.min, limits.max]

    def draw(rng, size):
        x = rng.randint(limits.min, limits.max, size, np.int64) >> rng.randint(0, limits.bits, size)
        x[0] = edges
        return x

    return In((len(edges),), draw, dtype, **options)


def column(low, high, dtype, **options):
    return In((1,), lambda rng, size: rng.uniform(low, high, size), dtype, batch=40, **options)


def feature_space(features, crosses):
    def build():
        rng = np.random.RandomState(0)
        data = {name: spec.sample(rng, 40)[:, 0] for name, spec in COLUMNS.items() if name in features}
        space = keras.utils.FeatureSpace(
            features, crosses=crosses, crossing_dim=7, hashing_dim=5, num_discretization_bins=4
        )
        space.adapt(tf.data.Dataset.from_tensor_slices(data).batch(10))
        return keras.Model(space.get_inputs(), L.Dense(3)(space.get_encoded_features()))

    return {name: COLUMNS[name] for name in features}, build


COLUMNS = {
    "age": column(18, 90, "float32"),
    "price": column(1e4, 9e5, "float32"),
    "share": column(0, 1, "float32"),
    "ward": column(3, 12, "int32"),
    "zip": column(1e4, 1e5, "int32"),
}
BOUNDED = {"age": "float_discretized", "price": "float_normalized", "share": "float", "ward": "integer_categorical"}

CASES = [
    Case(
        "hashing",
        "FarmHash and SipHash of integers of every length; a masked value",
        [ids("int32"), ids("int64")],
        lambda a, b: [
            L.Hashing(997)(a),
            L.Hashing(991, mask_value=9)(b),
            L.Hashing(983, salt=7)(a),
            L.Hashing(977, salt=[133, 1 << 40])(b),
        ],
        gain=None,
    ),
    Case(
        "hashed-crossing",
        "Crosses of any integers, as ids and one-hot; a hash as counts",
        [column(-2e9, 2e9, "int64"), column(0, 50, "int64"), tokens(6, batch=40)],
        lambda a, b, c: [
            L.HashedCrossing(29)([a, b]),
            L.HashedCrossing(5, "one_hot")([b, a]),
            L.Hashing(4, output_mode="count")(c),
        ],
        gain=None,
    ),
    Case(
        "hashed-bins",
        "Hashes of bins, which a table can hold",
        floats(4),
        lambda: [
            L.Discretization([-1, -0.5, 0, 0.5, 1]),
            L.Hashing(5, mask_value=2),
            L.Hashing(9, salt=3),
            L.Embedding(9, 2),
        ],
    ),
    Case(
        "lookup-hashed-buckets",
        "Unknown ids are hashed into three buckets",
        tokens(9, vocabulary=40, dtype="int64"),
        lambda: [L.IntegerLookup(vocabulary=[7, 3, 9], num_oov_indices=3, oov_method="farmhash"), L.Embedding(6, 2)],
    ),
    Case(
        "feature-space",
        "Each kind of number, and a cross of two with few values",
        *feature_space(BOUNDED, [("age", "ward")]),
        gain=None,
        after=lambda model: model.get_layer("price_preprocessor").adapt(np.array([[1e4], [9e5]])),
    ),
    Case(
        "feature-space-hashed",
        "A hashed feature, crossed with another",
        *feature_space({"ward": "integer_categorical", "zip": "integer_hashed"}, [("ward", "zip")]),
        gain=None,
    ),
    Case(
        "managed",
        "Held by name in a tf.train.Checkpoint, which only its folder names",
        floats(5, 3),
        lambda x: L.Dense(2)(L.DepthwiseConv1D(2)(L.Normalization()(x) * 2)),
        form="checkpoint",
    ),
]

if __name__ == "__main__":
    main(CASES)
