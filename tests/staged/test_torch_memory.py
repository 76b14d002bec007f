"""An optimiser and its scheduler, carried past a kick."""

import itertools
import random
from collections import namedtuple
from types import SimpleNamespace

import pytest

import pbverify as pb
from pbverify.loading import resolve
from pbverify.models.native import native_model
from pbverify.staged.batching import Batching
from pbverify.staged.trainers import make_trainer
from pbverify.staged.training import Moment, train
from tests.staged.torch_cases import X, Y, adam, certify, network, nn, torch


class Lookahead(torch.optim.Optimizer):
    """Keeps all its state outside its own state_dict."""

    def __init__(self, params):
        super().__init__(params, {})
        self.fast = torch.optim.Adam(self.param_groups, lr=0.05)
        self.param_groups = self.fast.param_groups
        self.slow, self.clock = (
            {p: p.detach().clone() for p in self.param_groups[0]["params"]},
            SimpleNamespace(k=0),
        )

    @torch.no_grad()
    def step(self, closure=None):
        self.fast.step()
        self.clock.k += 1
        for p, slow in self.slow.items() if self.clock.k % 3 == 0 else ():
            p.copy_(slow.lerp_(p, 0.5))


def lookahead(params):
    optimiser = Lookahead(params)
    return optimiser, torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.8)


class Aliasing(torch.optim.Optimizer):
    """Knows its parameters by their ids and their data, and has a generator of its own."""

    def __init__(self, params):
        super().__init__(params, {"lr": 0.1})
        self.data = {id(p): p.data for p in self.param_groups[0]["params"]}
        self.source = torch.Generator().manual_seed(0)

    def step(self, closure=None):
        for p in self.param_groups[0]["params"]:
            size = self.param_groups[0]["lr"] * torch.rand((), generator=self.source)
            self.data[id(p)] -= size * p.grad


def aliasing(params):
    optimiser = Aliasing(params)
    return optimiser, torch.optim.lr_scheduler.MultiStepLR(optimiser, [2, 6], 0.5)


class Switching(torch.optim.Optimizer):
    """Makes objects as it goes, an inner optimiser among them."""

    def __init__(self, params):
        super().__init__(params, {"lr": 0.1})
        self.inner, self.steps, self.source = None, set(), random.Random(0)
        self.last = namedtuple("Last", "size")(0.0)

    def step(self, closure=None):
        self.steps.add(len(self.steps))
        if len(self.steps) == 2:
            self.inner = torch.optim.SGD(self.param_groups[0]["params"], 0.1, momentum=0.9)
            self.state["log"] = SimpleNamespace(total=0.0)
        if self.inner:
            self.state["log"].total += self.param_groups[0]["lr"] * self.last.size
            self.inner.param_groups[0]["lr"] = self.state["log"].total
            self.inner.step()
        self.last = self.last._replace(size=self.source.random())


class CallableSchedule:
    def __init__(self, optimiser):
        self.optimiser, self.steps = optimiser, 0

    def __call__(self):
        return 0.1 if self.steps < 6 else 0.001

    def step(self):
        self.steps += 1
        self.optimiser.param_groups[0]["lr"] = self()


def switching(params):
    optimiser = Switching(params)
    return optimiser, CallableSchedule(optimiser)


def hooked(params):
    def clip(*_):
        nn.utils.clip_grad_norm_(held, 0.01)

    optimiser, scheduler = adam(held := list(params))
    optimiser.register_step_pre_hook(clip)
    return optimiser, scheduler


@pytest.mark.parametrize("adam", [adam, lookahead, aliasing, switching, hooked])
def test_stages_are_torchs_own_steps(adam):
    net = network()
    model = native_model(pb.Model.from_torch(net))
    loop = make_trainer(resolve(adam), model, (X, Y), Batching(200, 200, False, 0)).loop({}, 9)
    staged = train(loop, train(loop, Moment(model.values()), 0.0, 0, 4), 0.0, 4, 9)
    optimiser, scheduler = adam(net.parameters())
    for _ in range(9):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(torch.tensor(X)), torch.tensor(Y)).backward()
        optimiser.step()
        scheduler.step()
    assert staged.weights == pytest.approx(model.weights_of(net), abs=1e-6)


def test_state_that_cannot_be_carried_past_a_kick_is_refused():
    def counting(params):
        optimiser, count = torch.optim.SGD(params, lr=0.5), itertools.count(1)
        return optimiser, torch.optim.lr_scheduler.LambdaLR(optimiser, lambda _: 1 / next(count))

    with pytest.raises(pb.InputError, match="cannot take over"):
        certify(network(), counting)


class Rate:
    def __init__(self, value):
        self.value = value

    def __call__(self):
        return self.value


def changing(first, later):
    """Descent at the rate `first`, until `later(optimiser)` takes its place at step 14."""

    class Changing(torch.optim.SGD):
        def step(self):
            self.steps += 1
            self.rate = later(self) if self.steps == 14 else self.rate
            self.param_groups[0]["lr"] = self.rate()
            super().step()

    def factory(params):
        optimiser = Changing(params, lr=0.1)
        optimiser.steps, optimiser.rate, optimiser.kinds = 0, first, KINDS
        return optimiser

    return factory


KINDS = {nn.LayerNorm, torch.float16}


def test_objects_that_every_optimiser_shares_are_never_written_to():
    first = Rate(0.1)
    rule = changing(
        first, lambda own: Rate(abs(own.param_groups[0]["params"][0].data[0, 0].item()))
    )
    assert certify(network(), rule, steps=60).bound < 1
    assert (first.value, KINDS) == (0.1, {nn.LayerNorm, torch.float16})


def test_a_function_that_training_makes_is_not_lost_in_silence():
    def constant(value):
        return lambda: value

    for first in (lambda: 0.1, constant(0.1)):
        with pytest.raises(pb.InputError, match="made during training"):
            certify(network(), changing(first, lambda _: constant(0.3)), steps=60)


def test_parameter_groups_that_outlive_an_optimiser_are_refused():
    group = {"lr": 0.1}

    def rule(params):
        group["params"] = params
        return torch.optim.SGD([group])

    with pytest.raises(pb.InputError, match="same dicts"):
        certify(network(), rule)
