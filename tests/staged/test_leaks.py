"""The promise through `certify`, on coin-flip labels, where every true error is exactly 1/2."""

import numpy as np
import pytest

import pbverify as pb
from pbverify.staged import run

ROWS = 60
X, Y = np.eye(ROWS), np.random.default_rng(3).integers(2, size=ROWS)


def error(weights, x, y):
    return float(x @ weights > 0) != y


MODEL = pb.Model(np.zeros(ROWS), None, error)


def descend(weights, velocity, data, first, last, seed):
    """Learns every row by heart."""
    x, y = data
    for _ in range(first, last):
        velocity = 0.5 * velocity - 0.1 * x.T @ (x @ weights - (2 * y - 1) / 2)
        weights = weights + velocity
    return weights, velocity


def certify(advance, init=np.zeros_like, model=MODEL, **settings):
    settings = {"steps": 32, "sigma": 1.0, "seed": 0, "start": "staged", **settings}
    return pb.certify(pb.Training(init, advance), model, (X, Y), **settings)


@pytest.fixture(scope="module")
def honest():
    return certify(descend)


def test_a_loop_that_learns_by_heart_gets_no_wrong_bound(honest):
    assert honest.injectivity == "not needed"
    assert any("hidden state" in a.statement and a.grade == "assumed" for a in honest.assumptions)
    for cert in (honest, *(certify(descend, seed=s, sigma=0.3 * s) for s in (1, 2, 3))):
        assert cert.empirical_risk < 0.05 < 0.5 < cert.bound


def test_the_same_run_is_certified_wrongly_once_a_guess_sees_its_kick(monkeypatch):
    """So the tests here could fail. The planted guess is just good enough to pass the floor."""
    starts, real = [], run.Start.normal
    monkeypatch.setattr(run.Start, "normal", lambda s, j: (starts.append(s), real(s, j))[1])

    def peek(loop, plan, j, before, result, belief):
        return 0.3 * starts[-1].scale(plan, j) * starts[-1].normal(j), belief

    monkeypatch.setattr(run, "guess", peek)
    assert certify(descend, sigma=0.5).bound < 0.5


def test_a_loop_that_writes_in_place_gets_the_same_certificate(honest):
    def in_place(weights, velocity, data, first, last, seed):
        weights[:], velocity[:] = descend(weights, velocity, data, first, last, seed)
        return weights, velocity

    buffers = np.zeros((2, ROWS))

    def reusing_its_buffers(*arguments):
        buffers[:] = descend(*arguments)
        return buffers[0], buffers[1]

    def spoiling_its_rows(weights, velocity, data, *rest):
        result = descend(weights, velocity, data, *rest)
        data[0][:] = 0
        return result

    assert certify(in_place).terms == certify(reusing_its_buffers).terms == honest.terms
    assert certify(spoiling_its_rows).terms == honest.terms


def test_a_loop_cannot_alter_the_certified_rows():
    def relabel(weights, state, data, first, last, seed):
        data[1][:] = 1
        return np.full(ROWS, 0.1), state

    assert certify(relabel, sigma=0.1).empirical_risk == pytest.approx(np.mean(Y == 0))


def momentum_in_a_closure():
    hidden = {}

    def init(weights):
        hidden["velocity"] = np.zeros(ROWS)

    def advance(weights, _, *rest):
        weights, hidden["velocity"] = descend(weights, hidden["velocity"], *rest)
        return weights, None

    return advance, init


def warm_start():
    ends = [np.zeros(ROWS)]

    def advance(weights, velocity, data, first, last, seed):
        begin = weights + 0.5 * ends[-1] * (first == 0)
        weights, velocity = descend(begin, velocity, data, first, last, seed)
        ends.extend([weights] * (last == 32))
        return weights, velocity

    return advance, np.zeros_like


def cache_of_the_last_weights():
    seen = {}

    def advance(weights, velocity, data, first, last, seed):
        begin, seen[first] = seen.get(first, weights), weights
        moved, velocity = descend(begin, velocity, data, first, last, seed)
        return weights + moved - begin, velocity

    return advance, np.zeros_like


def unseeded_noise():
    source = np.random.default_rng(0)

    def advance(weights, *rest):
        return descend(weights + 0.1 * source.normal(size=ROWS), *rest)

    return advance, np.zeros_like


@pytest.mark.parametrize(
    "leak", [momentum_in_a_closure, warm_start, cache_of_the_last_weights, unseeded_noise]
)
def test_hidden_state_is_refused(leak):
    cert = certify(*leak())
    assert cert.bound is None
    assert "hidden state" in cert.reason


def test_hardware_that_does_not_repeat_to_the_last_bit_is_allowed(honest):
    source = np.random.default_rng(0)

    def jittery(*arguments):
        weights, velocity = descend(*arguments)
        return weights * (1 + 2e-7 * source.normal(size=ROWS)), velocity

    assert certify(jittery).bound == pytest.approx(honest.bound, abs=1e-4)


@pytest.mark.parametrize("settings", [{}, {"sigma": None}], ids=["given", "tuned"])
def test_a_loss_that_reads_what_was_learned_outside_the_weights_is_refused(settings):
    table = np.zeros(ROWS)

    def advance(weights, state, data, first, last, seed):
        table[:] = 100 * (2 * data[1] - 1)
        return weights, state

    model = pb.Model(np.zeros(ROWS), None, lambda weights, x, y: error(weights + table, x, y))
    cert = certify(advance, model=model, **settings)
    assert cert.bound is None
    assert "learned outside" in cert.reason


def test_a_table_of_counts_among_the_params_cannot_be_learned():
    def advance(params, state, data, first, last, seed):
        params["counts"][:] = data[1]
        return params, state

    params = {"weights": np.zeros(ROWS), "counts": np.zeros(ROWS, int)}
    model = pb.Model(params, None, lambda params, x, y: x @ params["counts"] != y)
    with pytest.raises(pb.InputError, match=r"changed params\['counts'\]"):
        certify(advance, lambda params: None, model)
    assert not params["counts"].any()


def test_the_loop_gets_one_seed_that_is_not_the_kicks():
    seeds = set()

    def advance(weights, state, data, first, last, seed):
        seeds.add(seed)
        return weights, state

    cert = certify(advance, seed=5, sigma=None)
    assert len(seeds) == 1 and seeds != {5}
    assert cert.terms["prior"] + cert.terms["volume"] == pytest.approx(0, abs=1e-9)


def test_a_loop_is_saved_resumed_and_rechecked(honest, tmp_path):
    steps = []

    def advance(weights, velocity, data, first, last, seed):
        steps.append(last - first)
        if sum(steps) > limit:
            raise KeyboardInterrupt
        return descend(weights, velocity, data, first, last, seed)

    limit = 130
    with pytest.raises(KeyboardInterrupt):
        certify(advance, out=tmp_path)
    limit, steps = np.inf, []
    assert certify(advance, out=tmp_path).terms == honest.terms
    assert sum(steps) < 110
    assert pb.recheck(tmp_path, model=MODEL, rule=pb.Training(np.zeros_like, descend)).reproduced
    other = pb.Training(np.ones_like, descend)
    assert not pb.recheck(tmp_path, model=MODEL, rule=other).reproduced


@pytest.mark.parametrize(
    ("advance", "settings", "message"),
    [
        (lambda weights, *_: weights, {}, r"must return \(params, state\)"),
        (lambda weights, *_: (weights[:3], None), {}, "with shape"),
        (lambda weights, *_: (weights, (i for i in ())), {}, "deepcopy"),
        (lambda *_: 1 / 0, {}, "advance raised ZeroDivisionError"),
        (descend, {"batch_size": 5}, "its own batches"),
        (descend, {"volume": "exact"}, "no Jacobian"),
        (descend, {"stages": {"cuont": 3}}, "Did you mean 'count'"),
        (descend, {"stages": {"first": 1.0}}, "between 0 and 1"),
        (descend, {"stages": 0}, "from 1 to"),
        (descend, {"start": "random"}, "staged"),
    ],
)
def test_bad_input_is_named(advance, settings, message):
    with pytest.raises(pb.InputError, match=message):
        certify(advance, **settings)
