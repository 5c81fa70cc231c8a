"""Lets a compile that only estimates a cost write out a few steps of a long recurrent layer."""

from dataclasses import dataclass, field

LONG = 64
"""A layer of more steps than this is abridged."""


@dataclass
class Abridgement:
    """The abridged graph has the right types, and the wrong values: it must never be written."""

    written: int
    """How many steps of each long layer to write out."""
    steps: dict[str, int] = field(default_factory=dict)
    """For each Keras layer that was abridged, how many steps it really has."""

    def steps_to_write(self, layer: str, steps: int) -> int:
        if steps <= LONG:
            return steps
        self.steps[layer] = steps
        return self.written
