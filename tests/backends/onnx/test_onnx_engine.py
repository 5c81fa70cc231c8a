"""Predicts with OpenCV and OpenVINO."""

import pytest

from support.engines import Batch
from support.golden import cases

pytestmark = pytest.mark.engine

MASKED = cases(
    *("keras3/mask-explicit", "keras3/mask-functional", "keras3/mask-nested"),
    *("keras3/mask-zero-*", "keras3/masking-*"),
)
UNROLLED = MASKED + cases(
    *("keras3/lstm*", "keras3/gru*", "keras3/bidirectional", "keras3/rnn-backwards"),
    *("keras1/lstm-options", "keras2/lstm-208", "keras2/bidirectional"),
    *("keras3/conv1d-causal", "keras3/conv1d-depthwise-separable", "keras3/pools-?d"),
    *("keras3/channels-first-1d", "keras3/transpose2d-*", "keras3/dcgan-generator"),
)
IMAGES = cases("keras3/conv2d*", tag="core")


def run(runtime, folder, sample, **options):
    batch = Batch("onnx", folder)
    for case in sample:
        fixed = case.load_options(fix_sizes=True) | {"batch_size": len(case.inputs[0])}
        batch.add_case(case, **fixed, **options)
    return batch.run(runtime)


@pytest.fixture(scope="module")
def opencv(tmp_path_factory):
    return run("opencv", tmp_path_factory.mktemp("opencv"), IMAGES)


@pytest.fixture(scope="module")
def openvino(tmp_path_factory):
    return run("openvino", tmp_path_factory.mktemp("openvino"), MASKED)


@pytest.fixture(scope="module", params=["opencv", "openvino"])
def unrolled(request, tmp_path_factory):
    return run(request.param, tmp_path_factory.mktemp("unrolled"), UNROLLED, unroll=True)


@pytest.mark.parametrize("case", IMAGES, ids=str)
def test_opencv_runs_convolutions_as_they_are(opencv, case):
    case.check(opencv.outputs(case.name))


@pytest.mark.parametrize("case", MASKED, ids=str)
def test_openvino_gathers_masked_steps_in_order(openvino, case):
    case.check(openvino.outputs(case.name))


@pytest.mark.parametrize("case", UNROLLED, ids=str)
def test_unroll_suits_both(unrolled, case):
    case.check(unrolled.outputs(case.name))
