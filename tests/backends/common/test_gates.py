from kcc.backends.common.gates import reorder_gates, split_gates
from kcc.compiler.ir.weights import Weight

KERNEL = Weight.of([[10, 11, 20, 21, 30, 31, 40, 41]])


def test_gates_are_reordered_along_the_last_axis():
    assert reorder_gates(KERNEL, "iofc").read().tolist() == [[10, 11, 40, 41, 20, 21, 30, 31]]


def test_gates_are_split_in_the_order_asked_for():
    parts = [(gate, part.read().tolist()) for gate, part in split_gates(KERNEL, "ifoc").items()]
    assert parts == [("i", [[10, 11]]), ("f", [[20, 21]]), ("o", [[40, 41]]), ("c", [[30, 31]])]
