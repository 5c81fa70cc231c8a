import pytest

import kcc
from support.golden import case_named, cases

BOTH = ["keras3/channels-first-convnet", "keras3/reshaping-3d", "keras3/embedding"]
BOTH += ["keras3/masking-output", "keras1/srelu"]
BOTH += ["keras3/integer-lookup", "keras3/relu-options", "keras3/mask-zero-pooling", "keras2/local"]
SEQUENTIAL = ["keras3/lstm", "keras3/simple-rnn", "keras3/einsum-dense", "keras3/gru"]
SEQUENTIAL += [
    "keras3/unet",
    "keras3/bidirectional",
    "keras3/mask-zero-lstm",
    "keras1/highway",
    "keras3/wavenet",
]
GRAPH = [
    "keras3/category-encoding",
    "keras3/center-crop",
    "keras3/merges",
    "keras3/adaptive-pools-uneven",
]


@pytest.mark.parametrize("opt_level", [0, 2])
@pytest.mark.parametrize(
    ("target", "name"),
    [("kerasify", name) for name in BOTH + SEQUENTIAL]
    + [("kerasify-graph", name) for name in BOTH + GRAPH],
)
def test_gives_the_outputs_of_keras(target, name, opt_level):
    case = case_named(name)
    case.check_in_process(case.compile(target, opt_level=opt_level))


@pytest.mark.parametrize("target", ["kerasify", "kerasify-graph"])
def test_the_core_cases_that_it_takes_are_right(target):
    for case in cases(tag="core", taken_by=target)[::5]:
        case.check_in_process(case.compile(target))


@pytest.mark.parametrize(
    ("target", "name", "way_out"),
    [
        ("kerasify", "keras3/merges", "--target kerasify-graph takes"),
        ("kerasify-graph", "keras3/lstm", "only --target kerasify has recurrent layers"),
        ("kerasify-graph", "keras3/x-plus-x", "only --target kerasify has a layer that multiplies"),
    ],
)
def test_a_refusal_names_the_other_dialect(target, name, way_out):
    with pytest.raises(kcc.UnsupportedError, match=way_out):
        case_named(name).compile(target)
