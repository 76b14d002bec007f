"""The guess of each kick. The bound needs one thing of it: that it never sees a later kick.

So it is handed no kick and no seed, and nothing of the true run after the kick but the result.
"""

from typing import NamedTuple

import numpy as np

from pbverify.staged.instalments import Instalments
from pbverify.staged.training import Loop, Moment, train


class Belief(NamedTuple):
    """What one guess passes to the next, in the weights' own units."""

    unspent: np.ndarray  # an estimate of the sum of the kicks still to come, if the run is at...
    expected: np.ndarray  # ...these weights


def guess(
    loop: Loop, plan: Instalments, j: int, before: Moment, result: np.ndarray, belief: Belief
) -> tuple[np.ndarray, Belief]:
    """An estimate of b_j z_j, from the true run just `before` kick j and its `result`.

    It rehearses the rest of the run with guessed kicks, and puts down what the rehearsal missed
    the result by to the kicks. The first belief is `Belief(result - centre, centre)`.
    """
    unspent = belief.unspent - plan.spread(plan.survival[j]) * (before.weights - belief.expected)
    # Where training pulls the weights to a value of its own, the result says nothing of the kicks.
    # Acting on a part of the estimate lets that error die away from stage to stage.
    acted_on = plan.trust * np.nan_to_num(unspent, posinf=0, neginf=0)
    portions = plan.shares / plan.remaining(j)
    moment, expected = before, before.weights
    for i in range(j, plan.stages):
        kick = plan.spread(portions[i] / plan.survival[i]) * acted_on
        moment = train(loop, moment, kick, plan.times[i], plan.times[i + 1])
        expected = moment.weights if i == j else expected
    missed = result - moment.weights - plan.spread(portions[-1]) * acted_on
    if not np.isfinite(missed).all():  # the rehearsal diverged, and so shows nothing
        return np.zeros_like(result), Belief(result - before.weights, before.weights)
    portion = plan.spread(portions[j])
    return portion * (acted_on + missed), Belief((1 - portion) * acted_on + missed, expected)
