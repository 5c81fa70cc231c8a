"""Models saved by real Keras, through the file and the simulator."""

import numpy as np
import pytest

import kcc
from kcc.backends.barracuda import simulator
from support.golden import case_named, cases


@pytest.mark.parametrize("case", cases(taken_by="barracuda")[::3], ids=str)
def test_optimised(case):
    case.check_in_process(case.compile("barracuda"))


@pytest.mark.parametrize("case", cases(tag="core")[::3], ids=str)
def test_float16_unoptimised(case):
    case.check_in_process(case.compile("barracuda", opt_level=0, compress_f16=True), 0.02)


@pytest.mark.parametrize("name", ["keras2/conv2d-dynamic", "keras3/dynamic-image"])
def test_one_file_runs_at_two_sizes(write, name):
    case = case_named(name)
    file = write(case.load(), opt_level=2)
    assert file.artifact.inputs[0].shape == (-1, -1, -1, 3)
    case.check(list(simulator.run_file(file.path, case.inputs).values()))
    file.check(dynamic_size=17)


STATEFUL = [
    "keras1/masking-lstm",
    "keras2/lstm-231",
    "keras2/lstm-stateful",
    "keras2/net-sentiment",
    "keras2/simplernn",
    "keras3/gru-reset-before",
    "keras3/lstm",
    "keras3/rnn-stateful",
    "keras3/time-distributed",
    "tfkeras/tf23-lstm-gru",
    "tfkeras/tf28-convlstm2d",
]


@pytest.mark.parametrize("options", [{}, {"opt_level": 0, "compress_f16": True}], ids=["", "f16"])
@pytest.mark.parametrize("name", STATEFUL)
def test_one_call_for_each_step(name, options, tmp_path):
    case, path = case_named(name), tmp_path / "model.nn"
    kcc.compile(case.model, "barracuda", stateful=True, **case.load_options() | options).save(path)
    model = simulator.load(path)
    (sequence,), (expected,), (source,), (result,) = (
        case.inputs,
        case.outputs,
        model.inputs,
        model.outputs,
    )
    assert model.memories
    carried, outputs = {}, []
    for step in np.split(sequence, sequence.shape[1], axis=1):
        found = simulator.run_file(path, {source: step, **carried})
        carried = {memory.input: found[memory.output] for memory in model.memories}
        outputs.append(found[result])
    has_every_step = expected.size > outputs[-1].size
    actual = np.stack(outputs, 1) if has_every_step else outputs[-1]
    case.check([actual.reshape(expected.shape)], 0.02 if options else 1e-4)
