"""Finds a rate limit that nobody told us, from the other side's refusals.

The rate goes a little below what was accepted in the second before a refusal. That count can be
twice the limit, if the other side allows a burst or counts in fixed windows. Another refusal then
follows soon, and the rate falls further and climbs back.
"""

import math
from collections import deque

_MARGIN = 0.95
_DEEP_CUT = 0.8
_CLIMB_PER_SECOND = 1.02
_FIRST_SECOND = 0.95
_SOON_SECONDS = 2.2  # long enough to hold a whole second, wherever the other side's seconds begin
_DOUBLING_SECONDS = 160


class FoundRate:
    def __init__(self) -> None:
        self._accepted: deque[tuple[float, int]] = deque()  # when each started, and its cost
        self._ceiling = self._taken_by_chance = math.inf
        self._share = _MARGIN
        self._resumed_at = -math.inf

    def at(self, moment: float) -> float:
        """It creeps up, slowly at first, in case the limit is higher than it seemed."""
        seconds = min(moment - self._resumed_at, 4 * _DOUBLING_SECONDS)
        share = min(_MARGIN, self._share * _CLIMB_PER_SECOND**seconds)
        return self._ceiling * share * math.exp2((seconds / _DOUBLING_SECONDS) ** 2)

    def accepted(self, started_at: float, cost: int) -> None:
        self._accepted.append((started_at, cost))
        while self._accepted[0][0] < started_at - 3:
            self._accepted.popleft()

    def resume(self, refused_at: float, now: float, *, by_chance: bool) -> None:
        """Call it after the pause that follows a refusal. One `by_chance` changes no rate."""
        taken = sum(cost for at, cost in self._accepted if at > refused_at - 1) or math.inf
        earlier, self._taken_by_chance = self._taken_by_chance, taken if by_chance else math.inf
        if not by_chance and taken < math.inf:
            lasted = refused_at - self._resumed_at
            self._ceiling = min(taken, self.at(refused_at))
            if lasted < _SOON_SECONDS:  # so the refusal before was no chance, and its count holds
                self._ceiling = min(self._ceiling, max(earlier, taken / 2))
            # A count that began from a standstill is close to the limit, and so is a tiny one.
            overshot = _FIRST_SECOND < lasted < _SOON_SECONDS and taken > 3
            self._share = _DEEP_CUT if overshot else _MARGIN
        self._resumed_at = now
