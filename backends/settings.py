"""What the user asked of a target. It has only light imports, since `kcc --help` reads it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kcc.passes.quantization.options import Quantization


@dataclass(frozen=True)
class Settings:
    """What the user asked of a target. `options` is an instance of the target's own dataclass."""

    options: Any = None
    batch_size: int | None = None
    compress_f16: bool = False
    stateful: bool = False
    train: bool = False
    quantization: Quantization | None = None

    @property
    def int8_ports(self) -> bool:
        return self.quantization is not None and self.quantization.int8_ports


def flag(default: Any, help: str, **argparse_keywords: Any) -> Any:
    """A field of a target's options: `max_iter` is `--max-iter`, and a keyword of `kcc.compile`.

    A bool is a switch. Other keywords (`type`, `choices`, `metavar`, `action`) go to argparse.
    """
    return dataclasses.field(default=default, metadata={"help": help, **argparse_keywords})
