import io

import numpy as np
import pytest

from kcc.backends.common.tensors import write_array, write_weight
from kcc.compiler.ir.weights import Weight

LARGE = np.arange(1100 * 1000, dtype=np.float32).reshape(1100, 1000)


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
@pytest.mark.parametrize(
    "array",
    [LARGE, LARGE.T, LARGE.T[None], LARGE[::-1], LARGE.reshape(11, 100, 1000).transpose(2, 0, 1)],
    ids=["plain", "transposed", "leading-one", "reversed", "permuted"],
)
def test_a_large_array_is_written_row_major(array, dtype):
    file = io.BytesIO()
    write_array(file, array, dtype)
    assert file.getvalue() == array.astype(dtype).tobytes()


@pytest.mark.parametrize("perm", [(0, 1), (1, 0)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_reordered_matrix_is_written_as_it_reads(axis, perm):
    order = np.random.default_rng(0).permutation(LARGE.shape[axis])[:-5]
    file = io.BytesIO()
    write_weight(file, Weight.of(LARGE).take(order, axis).transpose(*perm), ">f4")
    assert file.getvalue() == LARGE.take(order, axis).transpose(perm).astype(">f4").tobytes()
