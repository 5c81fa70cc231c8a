"""The options of the ONNX target."""

from dataclasses import dataclass

from kcc.backends.settings import flag
from kcc.compiler.errors import UsageError

OPSETS = range(9, 29)


@dataclass(frozen=True)
class OnnxOptions:
    opset: int = flag(15, f"the ONNX opset, {OPSETS[0]} to {OPSETS[-1]}", type=int, metavar="N")
    unroll: bool = flag(False, "write for Sentis, OpenVINO and OpenCV: no GRU, RNN or Scan")
    channels_first_ports: bool = flag(False, "let image inputs and outputs be channels-first")
    external_data: bool = flag(False, "put the weights in OUTPUT.data even if under 2 GiB")

    def __post_init__(self) -> None:
        if type(self.opset) is not int or self.opset not in OPSETS:
            raise UsageError(f"--opset must be {OPSETS[0]} to {OPSETS[-1]}, not {self.opset!r}")
