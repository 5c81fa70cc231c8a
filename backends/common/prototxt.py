"""The text files in which Caffe and Caffe2DML describe networks and solvers."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from google.protobuf import text_format

from kcc.backends.common.caffe_schema import caffe

Message: TypeAlias = Mapping[str, Any]
"""The fields of a message in `caffe_schema`. An enum's value is its name; None is left out."""

_SETTINGS_FIELDS = {
    "BatchNorm": "batch_norm",
    "Deconvolution": "convolution",
    "DummyData": "dummy_data",
    "HDF5Data": "hdf5_data",
    "InnerProduct": "inner_product",
    "LSTM": "recurrent",
    "RNN": "recurrent",
    "SoftmaxWithLoss": "softmax",
}


def settings_field(layer_type: str) -> str:
    """The field of a layer that holds its own settings, such as `pooling_param`."""
    return _SETTINGS_FIELDS.get(layer_type, layer_type.lower()) + "_param"


def net_text(name: str, layers: Iterable[Message]) -> str:
    # A layer with no settings may have no field for them either.
    given = [{key: value for key, value in layer.items() if value is not None} for layer in layers]
    return _text(caffe.Net(name=name, layer=given))


def solver_text(fields: Message) -> str:
    # Caffe has a test_iter for each network that it tests, and kcc writes one network.
    test_iter = [fields["test_iter"]] if "test_iter" in fields else []
    return _text(caffe.Solver(**{**fields, "test_iter": test_iter}))


def _text(message: Any) -> str:
    return text_format.MessageToString(message, as_utf8=False)
