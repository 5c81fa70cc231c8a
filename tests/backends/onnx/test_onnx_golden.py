"""Models saved by real Keras, run in ONNX Runtime."""

import pytest

from kcc.backends.onnx.options import OPSETS
from support.golden import cases
from support.onnx_files import NEWEST_OPSET


@pytest.mark.parametrize("case", cases(), ids=str)
def test_every_case(case):
    case.check_in_process(case.compile("onnx"))


@pytest.mark.parametrize(
    "options",
    [
        {"opt_level": 0, "opset": OPSETS[0]},
        {"opt_level": 1, "opset": NEWEST_OPSET, "channels_first_ports": True},
    ],
    ids=["oldest", "newest"],
)
@pytest.mark.parametrize("case", cases(tag="core"), ids=str)
def test_core_cases_with_other_options(case, options):
    case.check_in_process(case.compile("onnx", **options))


@pytest.mark.parametrize("case", cases(tag="rnn"), ids=str)
def test_recurrent_cases_unrolled(case):
    artifact = case.compile("onnx", unroll=True, **case.load_options(fix_sizes=True))
    assert not {"RNN", "GRU", "Scan"} & {layer["type"] for layer in artifact.program.layers}
    case.check_in_process(artifact)


def test_the_same_model_gives_the_same_bytes(tmp_path):
    case = cases(tag="rnn")[0]
    first, second = (case.compile("onnx").save(tmp_path / name)[0] for name in "ab")
    assert first.read_bytes() == second.read_bytes()
