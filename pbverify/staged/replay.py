"""A guard against a loop that remembers: two stretches of the run are made again at the end.

Hidden state could carry later kicks into a rehearsal. Passing does not prove that there is none.
"""

import numpy as np
from numpy.linalg import norm

from pbverify.staged.training import Failure, Loop, Moment, train

_OPENING_STEPS = 4
# Hardware need not repeat to the last bit. A replay may miss by this share of the distance that
# the stretch moved, and by some units in the last place of float32.
_TOLERANCE, _ROUNDING = 1e-2, 1e-6


def is_repeated(start: np.ndarray, end: np.ndarray, again: np.ndarray) -> bool:
    return bool(norm(again - end) <= _TOLERANCE * norm(end - start) + _ROUNDING * norm(end))


class Replay:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._stretches: list[tuple[Moment, np.ndarray, int, int, np.ndarray]] = []

    def note_opening(self, before: Moment, kick: np.ndarray, most: int) -> None:
        """The first steps, which show a loop that starts from where its last run ended."""
        last = min(most, _OPENING_STEPS)
        self.note(before, kick, 0, last, train(self._loop, before, kick, 0, last))

    def note(self, before: Moment, kick: np.ndarray, first: int, last: int, after: Moment) -> None:
        self._stretches.append((before, kick, first, last, after.weights))

    def verify(self) -> None:
        """The latest first, since starting afresh might clear what is hidden."""
        for before, kick, first, last, reached in reversed(self._stretches):
            again = train(self._loop, before, kick, first, last).weights
            if not is_repeated(before.weights + kick, reached, again):
                gap, moved = norm(again - reached), norm(reached - (before.weights + kick))
                raise Failure(
                    f"Steps {first} to {last - 1} were run twice from the same weights and state, "
                    f"and ended {gap:.3g} apart, having moved {moved:.3g}. So the training keeps "
                    "hidden state, which could show a rehearsal the kicks that it must guess. Keep "
                    "all that changes in the state that it returns, and draw all randomness from "
                    "its seed and the step's number."
                )
