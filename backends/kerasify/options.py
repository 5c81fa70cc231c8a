"""The options of the Kerasify targets."""

from dataclasses import dataclass

from kcc.backends.settings import flag


@dataclass(frozen=True)
class Options:
    drop_softmax: bool = flag(False, "write the logits in place of a final softmax")
