"""The bound's own identity, and what a guess may see, on loops written in NumPy."""

import numpy as np
import pytest

from pbverify import InputError
from pbverify.models.model import FlatModel, Model
from pbverify.staged import run
from pbverify.staged.checkpoints import Checkpoints
from pbverify.staged.instalments import Instalments, standard_normal
from pbverify.staged.run import Start, staged_run
from pbverify.staged.stages import Stages
from pbverify.staged.survey import no_survey, survey
from pbverify.staged.training import Failure


class Entrywise:
    """Each weight trains by itself, so that one run is many runs in one dimension."""

    def __init__(self, step):
        self.step, self.calls = step, []

    def init(self, weights):
        return np.zeros_like(weights)

    def advance(self, weights, state, first, last):
        self.calls.append((first, weights.copy(), state.copy()))
        for k in range(first, last):
            weights, state = self.step(weights, state, k)
        return weights, state


STEPS = {
    "nothing": lambda h, v, k: (h, v),
    "sign": lambda h, v, k: (h - 0.02 * np.sign(h - 0.3), v),
    "staircase": lambda h, v, k: (h - 0.02 * np.round(4 * h) / 4, v),
    "momentum": lambda h, v, k: (h + 0.5 * v, 0.5 * v - 0.02 * (h - 1)),
}


def planned(sizes, steps=16, **stages):
    model = FlatModel(Model([np.zeros(size) for size in sizes], None, print))
    return Stages(**stages).instalments(steps, no_survey(steps, len(sizes)), model)


def ran(loop, plan, start=None, **more):
    size = sum(plan.sizes)
    start = start or Start(np.zeros(size), np.ones(size), seed=0)
    return staged_run(loop, plan, start, lambda *_: None, **more)


def nats_of_each(end, plan, start):
    """B as the theorem writes it, for tensors of one weight."""
    kicks = sum(start.normal(j) ** 2 for j in range(plan.stages + 1))
    kept = [plan.remaining(j + 1) / plan.remaining(j) for j in range(plan.stages)]
    return (end.weights**2 - kicks + np.sum(np.divide(end.misses, kept), axis=0)) / 2


@pytest.mark.parametrize("name", ["sign", "staircase", "momentum"])
def test_the_mean_of_exp_minus_b_is_one(name):
    plan, start = planned([1] * 2000, count=3), Start(np.zeros(2000), np.ones(2000), seed=0)
    end = ran(Entrywise(STEPS[name]), plan, start)
    nats = nats_of_each(end, plan, start)
    prior = (end.weights @ end.weights - end.drawn @ end.drawn) / 2
    assert nats.sum() == pytest.approx(prior + end.volume, abs=1e-8)
    assert nats.mean() > 0.02
    assert np.exp(-nats).mean() == pytest.approx(1, abs=4 * np.exp(-nats).std() / 2000**0.5)


def test_a_guess_that_saw_its_kick_would_break_that(monkeypatch):
    plan, start = planned([1] * 2000, count=3), Start(np.zeros(2000), np.ones(2000), seed=0)

    def peek(loop, plan, j, before, result, belief):
        return start.scale(plan, j) * start.normal(j), belief

    monkeypatch.setattr(run, "guess", peek)
    end = ran(Entrywise(STEPS["sign"]), plan, start)
    assert np.exp(-nats_of_each(end, plan, start)).mean() > 1.5


@pytest.mark.parametrize("stages", [{}, {"shrink": 0.25, "first": [0.9, 0.2], "trust": 1}])
def test_training_that_does_nothing_costs_nothing(stages):
    start = Start(np.linspace(-3, 3, 50), np.linspace(0.1, 2, 50), seed=1)
    end = ran(Entrywise(STEPS["nothing"]), planned([20, 30], **stages), start)
    assert end.volume == pytest.approx(0, abs=1e-10)
    assert end.weights == pytest.approx(end.drawn, abs=1e-12)


def test_a_rehearsal_is_the_same_whatever_the_later_kicks_were():
    """Two runs share kick 0 and their result, and differ in all the kicks between."""
    plan = planned([5], count=3)
    first = Start(np.zeros(5), np.ones(5), seed=0)
    one, other = Entrywise(STEPS["momentum"]), Entrywise(STEPS["momentum"])
    result = ran(one, plan, first).weights

    class Chosen(Start):
        def normal(self, j):
            return kicks[j]

    kicks = [first.normal(0), *np.random.default_rng(0).normal(size=(2, 5)), np.zeros(5)]
    second = Chosen(first.centre, first.widths, seed=0)
    reached = ran(Entrywise(STEPS["momentum"]), plan, second).weights
    kicks[3] = (result - reached) / first.scale(plan, 3)
    ran(other, plan, second)
    same = [
        np.allclose(a[1:], b[1:], atol=1e-12) for a, b in zip(one.calls, other.calls, strict=True)
    ]
    assert same[1:4] == [True, False, False]  # the run's three stages
    assert same[4:10] == [
        *[True] * 3,
        *[True] * 2,
        False,
    ]  # the rehearsal for kick 2 may see kick 1


def test_the_kicks_are_standard_normal_and_stay_the_same():
    z = np.array([standard_normal(7, stage, 100_000) for stage in range(3)])
    assert np.cov(z) == pytest.approx(np.eye(3), abs=0.015)
    assert (np.mean(z), np.mean(z**4)) == pytest.approx((0, 3), abs=0.05)
    assert z[0, :2] == pytest.approx(
        [-1.2068008892193, 0.9741828885825], abs=1e-12
    )  # records depend on it


def test_a_survey_finds_a_schedule_and_weight_decay_but_not_convergence():
    kick = np.random.default_rng(0).normal(size=400)

    def surveyed(step):
        found = survey(Entrywise(step), 400, np.zeros(400), kick, [200, 200])
        return found.times(400, np.array([0.5, 0.25])), found.survival((0, 200, 400))

    times, survival = surveyed(lambda h, v, k: (h - 1e-4 * (1 - k / 400), v))
    assert times == pytest.approx([400 * (1 - 0.5**0.5), 200], abs=15)
    assert np.all(survival == 1)
    times, survival = surveyed(lambda h, v, k: (h * np.repeat([0.999, 1], 200), v))
    assert survival == pytest.approx(np.array([[0.999**400, 1], [0.999**200, 1], [1, 1]]), rel=1e-3)
    learned = np.arange(400) % 10 == 0
    times, survival = surveyed(lambda h, v, k: (h - 0.05 * learned * (h - 2), v))
    assert list(times) == [200, 300]
    assert np.all(survival == 1)


def test_a_run_resumes_from_any_checkpoints():
    plan, kept = planned([6], count=3), {}
    store = Checkpoints(kept.__setitem__, kept.get)
    whole = ran(Entrywise(STEPS["momentum"]), plan, checkpoints=store)
    for lost in [("guess", 2), ("stage", 1)]:
        del kept[next(name for name in kept if name[:2] == lost)]
        loop = Entrywise(STEPS["momentum"])
        again = ran(loop, plan, checkpoints=store)
        assert (again.volume, list(again.weights)) == (whole.volume, list(whole.weights))
        assert len(loop.calls) <= 7  # of 12; a restored stage makes one step, to show its layout


def test_the_guesses_of_another_run_are_never_restored():
    plan, kept = planned([6], count=3), {}
    ran(Entrywise(STEPS["nothing"]), plan, checkpoints=Checkpoints(kept.__setitem__, kept.get))
    guesses = {name: arrays for name, arrays in kept.items() if name[0] == "guess"}
    resumed = ran(
        Entrywise(STEPS["sign"]), plan, checkpoints=Checkpoints(guesses.__setitem__, guesses.get)
    )
    assert resumed.volume == ran(Entrywise(STEPS["sign"]), plan).volume


@pytest.mark.parametrize(
    "damage",
    [
        {"shares": [[0.5], [0.6]]},
        {"shares": [[1.0], [0.0]]},
        {"survival": [[1.0], [0.5]]},
        {"times": [1, 4]},
        {"trust": None},
    ],
)
def test_stages_that_would_void_the_bound_are_not_read(damage):
    stored = planned([3], steps=4, count=1).to_json()
    assert Instalments.from_json(stored, [3]).times == (0, 4)
    with pytest.raises(InputError, match="stages"):
        Instalments.from_json(stored | damage, [3])


def test_a_last_kick_that_is_lost_in_rounding_is_refused():
    with pytest.raises(Failure, match="lost in their rounding"):
        ran(Entrywise(STEPS["nothing"]), planned([4]), Start(np.ones(4), np.full(4, 1e-17), 0))
