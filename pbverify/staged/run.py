"""The run with its kicks, and the volume term that its guesses give. All sums are in float64."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pbverify.staged.checkpoints import NO_CHECKPOINTS, Checkpoints
from pbverify.staged.guess import Belief, guess
from pbverify.staged.instalments import Instalments, standard_normal
from pbverify.staged.replay import Replay
from pbverify.staged.training import Failure, Loop, Moment

Progress = Callable[[int, int], None]  # the steps done, rehearsals included, and their total

# The last kick must be this far above the rounding of the weights that it is added to.
_LEAST_KICK = 2.0**-30


@dataclass(frozen=True, eq=False)
class Start:
    """The Gaussian that the kicks add up to, and the seed that only they are drawn from."""

    centre: np.ndarray
    widths: np.ndarray
    seed: int

    def normal(self, j: int) -> np.ndarray:
        return standard_normal(self.seed, j, len(self.widths))

    def scale(self, plan: Instalments, j: int) -> np.ndarray:
        """b_j."""
        return self.widths * plan.spread(np.sqrt(plan.shares[j]))


@dataclass(frozen=True, eq=False)
class Finish:
    """The bound's B is log start(drawn) - log prior(weights) + volume."""

    drawn: np.ndarray  # the centre plus every b_j z_j: where the run would end without training
    weights: np.ndarray  # the certified ones
    volume: float
    kicks: list[float]  # each |z_j|^2
    misses: list[list[float]]  # each |z_j - guess|^2, by tensor


def staged_run(
    loop: Loop,
    plan: Instalments,
    start: Start,
    progress: Progress,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> Finish:
    """Raises `Failure` if the run diverges, or if the loop is seen to keep hidden state."""
    replay, steps, total = Replay(loop), plan.times[-1], plan.steps_in_all
    summed, kicks = np.zeros(len(start.widths)), []
    moments = [Moment(start.centre)]  # just before each kick
    for j in range(plan.stages + 1):
        progress(plan.times[j], total)
        z = start.normal(j)
        kicks.append(math.fsum(plan.squares(z)))
        kick = start.scale(plan, j) * z
        summed += kick
        if j < plan.stages:
            kick /= plan.spread(plan.survival[j])
            moments.append(_stage(loop, plan, j, moments[j], kick, replay, checkpoints))
    weights = moments.pop().weights + kick
    if not np.all(start.scale(plan, plan.stages) >= _LEAST_KICK * np.abs(weights)):
        raise Failure(
            "The weights have diverged, or are so large beside sigma that the last kick is lost "
            "in their rounding. Try a smaller step size, or a larger sigma."
        )

    belief, misses, done = Belief(weights - start.centre, start.centre), [], steps
    for j in range(plan.stages):
        before = moments.pop(0)
        name = checkpoints.name("guess", j, before.weights, weights)
        if saved := checkpoints.restore(name):
            belief, missed = Belief(*saved[:2]), saved[2].tolist()
        else:
            estimate, belief = guess(loop, plan, j, before, weights.copy(), belief)
            missed = plan.squares(start.normal(j) - estimate / start.scale(plan, j))
            checkpoints.save(name, [*belief, np.array(missed)])
        misses.append(missed)
        done += steps - plan.times[j]
        progress(done, total)
    replay.verify()

    charges = [
        missed * plan.remaining(j) / plan.remaining(j + 1) for j, missed in enumerate(misses)
    ]
    parts = [*plan.squares(summed / start.widths), *np.ravel(charges), *np.negative(kicks)]
    return Finish(start.centre + summed, weights, math.fsum(parts) / 2, kicks, misses)


def _stage(
    loop: Loop,
    plan: Instalments,
    j: int,
    before: Moment,
    kick: np.ndarray,
    replay: Replay,
    checkpoints: Checkpoints,
) -> Moment:
    first, last = plan.times[j], plan.times[j + 1]
    if j == 0:
        replay.note_opening(before, kick, last)
    after = checkpoints.moment(
        checkpoints.name("stage", j, before.weights), loop, before, kick, first, last
    )
    if not np.isfinite(after.weights).all():
        raise Failure(
            f"The run diverged: by step {last} it gave NaN or infinity, or its solver did not "
            "converge. Try a smaller step size."
        )
    if j == plan.stages - 1:
        replay.note(before, kick, first, last, after)
    return after
