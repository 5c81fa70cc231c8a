"""Stops the loops that would keep kcc waiting. What they would have changed becomes unknown."""

from collections import Counter
from collections.abc import Hashable

from kcc.compiler.keras.source.script.locations import current_location
from kcc.compiler.keras.source.script.unknown import Origin, UnknownError

_MOST_TURNS = 2_000_000
# A loop that meets unknown values this often makes or reads data, and builds no model.
_MOST_BLIND_TURNS = 1_000


class Turns:
    """Counts the turns of the loops under one top-level statement, or of all that follows."""

    def __init__(self, may_make_data: bool = False) -> None:
        self._may_make_data = may_make_data
        self.unknowns = 0
        """How often the code has met an unknown value."""
        self._total = 0
        self._blind: Counter[Hashable] = Counter()
        self._unknowns_before: dict[Hashable, int] = {}

    def count(self, loop: Hashable) -> None:
        self._total += 1
        self._blind[loop] += self._unknowns_before.get(loop, self.unknowns) != self.unknowns
        self._unknowns_before[loop] = self.unknowns
        if self._total > _MOST_TURNS:
            cause = f"a loop of more than {_MOST_TURNS:,} turns"
        elif self._may_make_data and self._blind[loop] > _MOST_BLIND_TURNS:
            cause = f"a loop of more than {_MOST_BLIND_TURNS:,} turns over data"
        else:
            return
        raise UnknownError(Origin(cause, current_location()))
