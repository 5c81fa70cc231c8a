"""tf.keras cases for layers that have learnt from data, which no config records."""

import numpy as np

from making import Case, main
from samples import floats, sentences, tokens
from this_keras import L


def adapted(layer, data):
    layer.adapt(np.array(data))
    return layer


CASES = [
    Case(
        "adapted-bins",
        "The boundaries follow from a summary of the data",
        floats(9),
        lambda: [adapted(L.Discretization(num_bins=5), np.sin(np.arange(300, dtype="float32"))), L.Embedding(5, 2)],
        form="keras",
    ),
    Case(
        "adapted-lookup",
        "The vocabulary is a constant of the graph",
        tokens(6, dtype="int64"),
        lambda: [adapted(L.IntegerLookup(), [9, 9, 9, 2, 7, 7, 4]), L.Embedding(5, 2)],
        form="savedmodel",
    ),
    Case(
        "refuse-adapted-text",
        "Strings in; the vocabulary is a constant of the graph",
        sentences(),
        lambda: [adapted(L.TextVectorization(output_mode="count"), ["sky sky sky", "red red fox"]), L.Dense(2)],
        form="savedmodel",
        gain=None,
        refuse=["--start-at"],
    ),
]

if __name__ == "__main__":
    main(CASES)
