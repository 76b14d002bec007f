"""Wherever a torch optimiser counts its steps, a late change of course is seen or it is refused."""

import itertools
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import pbverify as pb
from pbverify.testing import assert_logdet

torch = pytest.importorskip("torch")

CLAIM, CALLS = "d*log(mu)", [0]


def momentum(is_late, held=lambda: None, count=lambda: 0):
    """SGD whose factor is 0.5 where `is_late(optimiser, parameter, step)`."""

    class Momentum(torch.optim.Optimizer):
        def __init__(self, params, lr=0.1, mu=0.9):
            super().__init__(params, {"lr": lr, "mu": mu})
            self.held = held()

        @torch.no_grad()
        def step(self):
            group = self.param_groups[0]
            for p in group["params"]:
                state = self.state[p]
                if not state:
                    state.update(m=torch.zeros_like(p), step=count())
                state["step"] += 1
                factor = 0.5 if is_late(self, p, state["step"]) else group["mu"]
                p.sub_(group["lr"] * state["m"].mul_(factor).add_(p.grad))

    return Momentum


def counted(holder):
    holder["n"] = holder.get("n", 0) + 1
    return holder["n"] >= 100


def on_the_class(optimiser, p, step):
    type(optimiser).n = getattr(optimiser, "n", 0) + 1
    return optimiser.n >= 10**5


def in_a_global(optimiser, p, step):
    CALLS[0] += 1
    return CALLS[0] >= 10**5


def latched(optimiser, p, step):
    if step * step == 25 * 10**6:
        optimiser.held.late = True
    return optimiser.held.late


def latched_unseen(optimiser, p, step):
    if step in {5000}:
        optimiser.defaults["late"] = True
    return "late" in optimiser.defaults


HIDDEN = {
    "parameter": momentum(lambda o, p, _: counted(vars(p))),
    "state tensor": momentum(lambda o, p, _: counted(vars(o.state[p]["m"]))),
    "count": momentum(lambda o, *_: next(o.held) >= 100, itertools.count),
    "generator": momentum(lambda o, *_: next(o.held), lambda: (n > 99 for n in range(999))),
    "set": momentum(lambda o, *_: o.held.add(len(o.held)) or len(o.held) > 99, set),
    "list of None": momentum(lambda o, *_: o.held.append(None) or len(o.held) > 99, list),
    "bytes": momentum(lambda o, *_: o.held.append(0) or len(o.held) > 99, bytearray),
    "array": momentum(lambda o, *_: np.add(o.held, 1, out=o.held)[0] > 99, lambda: np.zeros(1)),
    "random": momentum(lambda o, *_: o.held.random() < 1e-9, np.random.default_rng),
    "lock": momentum(lambda *_: False, threading.Lock),
    "class": momentum(on_the_class),
    "global": momentum(in_a_global),
    "latch": momentum(latched, lambda: SimpleNamespace(late=False)),
    "untraced latch": momentum(latched_unseen),
}


@pytest.mark.parametrize("name", HIDDEN)
@pytest.mark.parametrize("check", [pb.verify, assert_logdet])
def test_state_that_cannot_be_set_is_refused(check, name):
    with pytest.raises(pb.InputError, match="cannot be read or set"):
        check(HIDDEN[name], CLAIM)


@pytest.mark.parametrize("holder", ["state", "defaults"])
def test_a_counter_beside_the_parameters_state_is_a_clock(holder):
    optimiser = momentum(lambda o, *_: counted(getattr(o, holder)))
    assert pb.verify(optimiser, CLAIM, params=(2,)).verdict == "refuted"


@pytest.mark.parametrize(
    "is_late",
    [
        lambda o, p, step: isinstance(step, int) and step > 100,
        lambda o, p, step: type(step) is int and step == 54_321,
    ],
)
def test_a_late_path_that_only_plain_numbers_take(is_late):
    with pytest.raises(pb.InputError, match="the rule differs"):
        pb.verify(momentum(is_late), CLAIM)
    with pytest.raises(AssertionError, match=r"k = \d{3}"):
        assert_logdet(momentum(is_late), CLAIM, params=(2,), examples=5)


def test_untraced_code_with_a_count_that_is_not_the_step_number():
    optimiser = momentum(lambda o, p, step: int(step) > 100, count=lambda: -1)
    with pytest.raises(pb.InputError, match="cannot be read or set"):
        assert_logdet(optimiser, CLAIM, params=(2,))


def test_a_long_run_finds_a_step_that_the_code_does_not_name():
    with pytest.raises(pb.InputError, match="the rule differs"):
        pb.verify(momentum(lambda o, p, step: type(step) is int and step**2 == 40_000), CLAIM)


def test_what_stays_as_it_is_may_be_held():
    def held():
        return SimpleNamespace(names={"a"}, table=np.ones(2), layer=torch.nn.ReLU(), out=sys.stdout)

    assert pb.verify(momentum(lambda *_: False, held), CLAIM, params=(2,)).verdict == "proved"


@pytest.mark.parametrize("count", [int, lambda: torch.tensor(0.0)])
def test_milestones_in_a_list_need_no_params(count):
    derived = pb.derive(momentum(lambda o, p, step: step in [100, 200, 300], count=count))
    assert all(f"k == {k}" in derived.logdet for k in (99, 199, 299))


def test_too_many_paths_are_not_blamed_on_shapes():
    optimiser = momentum(lambda o, p, _: p.sum() > 5 or p.sum() < -5)
    assert "over 64 paths" in pb.verify(optimiser, CLAIM).reason
