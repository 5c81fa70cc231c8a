"""What the user asked of quantisation."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from kcc.compiler.errors import UsageError
from kcc.compiler.ir.graph import Node, Port
from kcc.compiler.ir.types import Array


class CalibrationData(Protocol):
    """Typical inputs, which can be read any number of times."""

    name: str

    def read(self, ports: Sequence[Port]) -> Iterator[list[Array]]:
        """A few rows at a time, with an array for each port, in Keras's layout."""


@dataclass(frozen=True)
class Quantization:
    """The flags of the same names; `mode` is `--quantize`, and `data` is `--calibrate`."""

    mode: str
    data: CalibrationData | None = None
    keep_float: str | None = None
    int8_ports: bool = False

    def __post_init__(self) -> None:
        if self.mode not in ("weights", "int8"):
            raise UsageError(f"--quantize is 'weights' or 'int8', not {self.mode!r}")
        if self.activations and self.data is None:
            raise UsageError(
                "--quantize int8 needs typical inputs: give --calibrate DATA.npz, "
                "or use --quantize weights, which needs none"
            )
        if self.int8_ports and not self.activations:
            raise UsageError("--int8-ports needs --quantize int8")
        try:
            re.compile("" if self.keep_float is None else self.keep_float)
        except (re.error, TypeError) as error:
            problem = f"--keep-float {self.keep_float!r} is no regular expression: {error}"
            raise UsageError(problem) from error

    @property
    def activations(self) -> bool:
        return self.mode == "int8"

    def spares_layer(self, name: str) -> bool:
        return bool(self.keep_float and re.search(self.keep_float, name))

    def spares(self, node: Node) -> bool:
        return any(map(self.spares_layer, node.layers))
