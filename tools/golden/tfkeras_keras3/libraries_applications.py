"""The preprocess_input of keras.applications. The environments are keras3, hub and tf213-libraries."""

from making import Case, main
from samples import pixels
from this_keras import L, keras

A = keras.applications


def each_mode(x):
    direct = [L.Lambda(family.preprocess_input)(x) for family in (A.resnet50, A.densenet, A.xception, A.convnext)]
    first = L.Lambda(A.imagenet_utils.preprocess_input, arguments={"data_format": "channels_first", "mode": "torch"})
    return [*direct, first(x), L.Lambda(lambda t: keras.applications.vgg16.preprocess_input(t, "channels_first"))(x)]


CASES = [
    Case("preprocess-input", "Each mode, as the function and in a lambda", pixels(3, 2, 3), each_mode, "2.13 3.16"),
    Case(
        "preprocess-input-unnamed",
        "Keras saved the function's name and not its module",
        pixels(3, 2, 3),
        lambda: [L.Lambda(A.densenet.preprocess_input)],
        "3.15",
        refuse=["preprocess_input"],
    ),
]

if __name__ == "__main__":
    main(CASES)
