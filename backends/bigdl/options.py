"""The BigDL target's own options."""

from dataclasses import dataclass

from kcc.backends.settings import flag


@dataclass(frozen=True)
class BigDLOptions:
    separate_weights: bool = flag(
        False, "put the weights in OUTPUT.weights, as a model past 2 GB does anyway"
    )
