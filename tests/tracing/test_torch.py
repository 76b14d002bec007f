"""Each translation against torch's own step."""

import math
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import pbverify as pb
from pbverify.loading import load_rule
from pbverify.testing import assert_logdet, assert_same_step
from pbverify.tracing.evaluate import evaluate

torch = pytest.importorskip("torch")

STOCK = {
    **{name: {} for name in ("Adadelta", "Adafactor", "Adagrad", "AdamW", "Adamax", "ASGD")},
    **{name: {} for name in ("NAdam", "RAdam", "Rprop")},
    "Adam": {"amsgrad": True},
    "RMSprop": {"centered": True, "momentum": 0.5},
    "SGD": {"momentum": 0.9, "dampening": 0.2},
}


@pytest.mark.parametrize("name", STOCK)
def test_an_optimiser_runs_as_its_rule(name):
    options = {"lr": 0.05, **STOCK[name]}
    rule = load_rule(f"torch:{name}({', '.join(f'{k}={x}' for k, x in options.items())})", (2, 3))
    flat = np.linspace(-1.1, 1.3, 6)
    weights = torch.tensor(flat.reshape(2, 3), requires_grad=True)
    optimiser = getattr(torch.optim, name)([weights], **options)
    known = {**rule.origin.defaults, **rule.origin.bindings, "d": 6}
    state = {
        v: evaluate(x, {**known, "h": flat}) * np.ones(6) for v, x in rule.origin.initial.items()
    }
    state["h"] = flat
    for k in range(8):
        weights.grad = weights.detach() ** 3 - 1
        optimiser.step()
        with jax.enable_x64(True):
            values = {**known, **state, "k": k}
            state = {v: evaluate(x, values, lambda x: x**3 - 1) for v, x in rule.updates.items()}
    assert not np.allclose(state["h"], flat)
    np.testing.assert_allclose(state["h"], weights.detach().ravel(), rtol=1e-6)


class Mine(torch.optim.Optimizer):
    """Written as people write them: with math, a count of its own, a view and a late branch."""

    def __init__(self, params, lr=0.1, beta=0.9):
        super().__init__(params, {"lr": lr, "beta": beta})
        self.count = 0

    def step(self, closure=None):
        self.count += 1
        for group in self.param_groups:
            for p in group["params"]:
                m = self.state[p].setdefault("m", torch.zeros_like(p))
                m.view(-1).mul_(group["beta"]).add_(p.grad.view(-1))
                size = group["lr"] / math.sqrt(self.count)
                p.data.add_(m.cumsum(0) if self.count > 500 else m, alpha=-size)


def test_an_optimiser_of_ones_own():
    derived = pb.derive(Mine, params=(3,))
    assert derived.logdet == "d*log(beta)"
    assert "k > 499" in derived.rule and "F(m)" in derived.rule
    assert vars(math)["sqrt"] is math.sqrt and "float" not in globals()


def test_an_implementation_against_its_paper():
    paper = "m = beta*m + grad(h); h = h - eta*m/sqrt(k + 1)"
    with pytest.raises(AssertionError, match=r"(?s)different values of h.*k = 500\n"):
        assert_same_step(Mine, paper, params=(3,), examples=10)


def test_a_step_and_a_claim_in_torch():
    def step(h, v, grad, eta, mu):
        v.mul_(mu).sub_(eta * torch.tanh(grad(h)))
        return h + v, v

    assert_logdet(step, lambda d, mu: d * torch.log(mu), params=(2,), examples=5)


class Milestones(Mine):
    def step(self, closure=None):
        super().step()
        for p in self.param_groups[0]["params"] if self.count in {100, 200} else ():
            self.state[p]["m"].zero_()


class Scheduled(Mine):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr)
        self.schedule = SimpleNamespace(calls=0)

    def step(self, closure=None):
        self.schedule.calls += 1
        super().step()


def hooked():
    optimiser = torch.optim.SGD([torch.zeros(2, requires_grad=True)])
    optimiser.register_step_post_hook(lambda *_: None)
    return optimiser


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Milestones, "looked up in a set"),
        (Scheduled, "inside another object"),
        (hooked(), "hooks"),
        ("torch:Adm", "Did you mean 'Adam'"),
        ("torch:Adam(beta=0.9)", "no option 'beta'"),
        ("torch:Adam(lr=-1)", "cannot be built"),
        (lambda p: (o := torch.optim.SGD(p), torch.optim.lr_scheduler.StepLR(o, 5)), "scheduler"),
    ],
)
def test_a_refusal_names_its_cause(source, message):
    with pytest.raises(pb.InputError, match=message):
        load_rule(source)


def test_an_optimiser_may_use_numpys_functions():
    class Scaled(torch.optim.Optimizer):
        def __init__(self, params, lr=0.1):
            super().__init__(params, {"lr": lr})

        @torch.no_grad()
        def step(self, closure=None):
            for p in self.param_groups[0]["params"]:
                p.add_(p.grad, alpha=-self.param_groups[0]["lr"] / np.sqrt(4.0))

    assert pb.derive(Scaled).logdet == "logdet(I - eta/2*hess(h))"
