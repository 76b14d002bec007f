import itertools
import random
from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

import pbverify as pb
from pbverify.loading import resolve
from pbverify.models.native import native_model
from pbverify.staged.batching import Batching
from pbverify.staged.trainers import make_trainer
from pbverify.staged.training import Moment, train

torch = pytest.importorskip("torch")
nn = torch.nn

X = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
Y = (X[:, 0] > 0).astype(int)


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), *middle, nn.ReLU(), nn.Linear(4, 2))


def adam(params):
    optimiser = torch.optim.AdamW(params, lr=0.05)
    return optimiser, torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 16)


def certify(net, rule=adam, loss=None, **settings):
    settings = {"start": "staged", "steps": 16, "sigma": 0.5, "seed": 0, "stages": 3, **settings}
    return pb.certify(rule, pb.Model.from_torch(net, loss=loss), (X, Y), **settings)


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


def test_the_module_and_the_generator_are_left_as_they_were():
    net = network(nn.Dropout(0.2))
    before, random = [p.clone() for p in net.parameters()], torch.get_rng_state()
    cert = certify(net, batch_size=64, shuffle="epoch")
    assert torch.equal(random, torch.get_rng_state()) and net.training
    assert all(map(torch.equal, before, net.parameters()))
    net.load_state_dict({name: torch.tensor(array) for name, array in cert.params.items()})
    errors = net.eval()(torch.tensor(X)).argmax(1).numpy() != Y
    assert errors.mean() == cert.empirical_risk < cert.bound < 0.5


def test_frozen_tensors_are_left_out_and_tied_ones_count_once():
    net = network(nn.Linear(4, 4), nn.BatchNorm1d(4).eval().requires_grad_(False))
    net[1].weight = net[0].weight
    net[0].bias.requires_grad_(False)
    assert native_model(pb.Model.from_torch(net)).size == 16 + 4 + 10
    cert = certify(net, centre="params", sigma=0.1)
    assert set(cert.params) == set(dict(net.named_parameters()))
    assert np.array_equal(cert.params["0.bias"], net[0].bias.numpy())
    assert cert.initial_params["0.weight"] == pytest.approx(net[0].weight.detach().numpy(), abs=0.4)


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


class Sequence(nn.Module):
    """Without batch_first it runs along the rows, so the first of them sees no other."""

    def __init__(self):
        super().__init__()
        self.rnn = nn.RNN(4, 4)

    def forward(self, x):
        return self.rnn(x[:, None])[0][:, 0]


class Positioned(nn.Module):
    def forward(self, x):
        return x + torch.arange(len(x))[:, None].sin()


class Closing(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.block = lambda x: self.layer(x)

    def forward(self, x):
        return self.block(x)


class Remembering(nn.Module):
    """Learns only where gradients are taken, so that no inspection beforehand can see it."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, x):
        if torch.is_grad_enabled():
            self.mean += x.detach().mean(0)
        return x - self.mean


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.BatchNorm1d(4), r"changes 1.running_mean.*\.eval\(\)"),
        (nn.BatchNorm1d(4, track_running_stats=False), "each batch's statistics"),
        (Centred(), "changes with the other rows"),
        (Sequence(), "changes with the other rows"),
        (Positioned(), "changes with the other rows"),
        (Closing(), "still reads the original's 1.layer.weight"),
        (Remembering(), "changes 1.mean"),
    ],
)
def test_what_is_learned_outside_the_weights_is_refused(layer, message):
    with pytest.raises(pb.InputError, match=message):
        certify(network(layer))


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


def test_a_loss_cannot_overwrite_the_signs_of_mixing():
    def loss(outputs, y):
        return outputs.zero_().sum(1)

    with pytest.raises(pb.InputError, match="changes with the other rows"):
        certify(network(Centred()), loss=loss)


def test_a_loss_that_mixes_rows_in_place_is_refused():
    def loss(outputs, y):
        outputs.logits -= 0.1 * outputs.logits.mean(0)
        return outputs.logits.argmax(1) != y

    model = pb.Model.from_torch(Boxed(*network()), lambda o, y: o.logits.sum(1), loss)
    with pytest.raises(pb.InputError, match="changes with the other rows"):
        pb.certify(adam, model, (X, Y), start="staged", steps=4, sigma=1.0)


def test_a_loss_that_mixes_only_a_few_rows_is_refused():
    with pytest.raises(pb.InputError, match="changes with the other rows"):
        certify(network(), loss=lambda outputs, y: torch.arange(len(y)) == 7)


def test_an_objective_may_ask_the_original_for_its_device():
    net = network()

    def objective(outputs, y):
        return nn.functional.cross_entropy(outputs, y.to(net[0].weight.device), reduction="none")

    settings = {"start": "staged", "steps": 16, "sigma": 0.5, "seed": 0, "stages": 3}
    cert = pb.certify(adam, pb.Model.from_torch(net, objective), (X, Y), **settings)
    assert cert.bound == certify(net).bound


class Boxed(nn.Sequential):
    def forward(self, x):
        return SimpleNamespace(logits=super().forward(x))


class Overflowing(nn.Module):
    """Drops the last few rows of a batch, as an expert with a limited capacity does."""

    def forward(self, x):
        return x * (torch.arange(len(x)) < 0.97 * len(x))[:, None]


class AlwaysDropping(nn.Module):
    def forward(self, x):
        return nn.functional.dropout(x, 0.1)


def certify_boxed(*middle):
    def objective(outputs, y):
        return nn.functional.cross_entropy(outputs.logits, y, reduction="none")

    def loss(outputs, y):  # its value shows nothing
        return outputs.logits.sum(1) > 1e9

    model = pb.Model.from_torch(Boxed(*network(*middle)), objective, loss)
    return pb.certify(adam, model, (X, Y), start="staged", steps=4, sigma=1.0, seed=0)


@pytest.mark.parametrize("layer", [Centred, Overflowing, AlwaysDropping])
def test_rows_that_mix_are_seen_in_whatever_the_loss_reads(layer):
    with pytest.raises(pb.InputError, match="changes with the other rows"):
        certify_boxed(layer())


def test_outputs_may_be_any_object():
    assert certify_boxed().empirical_risk == 0


def test_a_loss_may_write_in_place_and_read_a_constant_as_long_as_the_batch():
    table = torch.linspace(0, 1, len(X))

    def loss(outputs, y):
        outputs -= nn.functional.one_hot(y, 2)
        return outputs.square().sum(1).clamp(max=1) * table[y]

    assert certify(network(), loss=loss).bound < 1


def test_rows_that_mix_are_seen_in_a_tuple_of_outputs():
    class Pair(nn.Sequential):
        def forward(self, x):
            return super().forward(x), x

    def of_logits(outputs, y):
        return 0 * outputs[0].sum(1)

    model = pb.Model.from_torch(Pair(*network(Centred())), of_logits, of_logits)
    with pytest.raises(pb.InputError, match="changes with the other rows"):
        pb.certify(adam, model, (X, Y), start="staged", steps=4, sigma=1.0)


class Merging(nn.Module):
    """Folds a trained part into a frozen one in eval mode, as LoRA does."""

    def __init__(self):
        super().__init__()
        self.register_buffer("links", torch.eye(4).to_sparse())
        self.frozen = nn.Parameter(torch.ones(4), requires_grad=False)
        self.update = nn.Parameter(torch.zeros(4))

    def train(self, mode=True):
        self.frozen.data += (self.training - mode) * self.update.data
        return super().train(mode)

    def forward(self, x):
        return x @ self.links.to_dense() * (self.frozen + self.training * self.update)


@pytest.mark.parametrize("layer", [Merging(), nn.BatchNorm1d(4).eval()])
def test_fixed_tensors_are_allowed_and_listed(layer):
    cert = certify(network(layer))
    assert cert.bound < 0.7 and "buffers never saw these rows" in " ".join(str(cert).split())


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_module_gets_the_same_bound():
    assert certify(torch.jit.script(network())).bound == pytest.approx(certify(network()).bound)


def test_a_loss_that_reads_what_the_objective_remembers_is_refused():
    seen = torch.zeros(())

    def objective(outputs, y):
        seen.add_(torch.is_grad_enabled())
        return outputs.square().sum(1)

    model = pb.Model.from_torch(network(), objective, lambda outputs, y: y * (seen == 0))
    cert = pb.certify(adam, model, (X, Y), start="staged", steps=4, sigma=1.0)
    assert cert.bound is None and "learned outside" in cert.reason


def test_bad_input_is_named():
    net = network()
    kept = torch.optim.SGD(net.parameters(), lr=0.1)
    with pytest.raises(pb.InputError, match="Build a fresh one"):
        certify(net, lambda params: kept)
    with pytest.raises(pb.InputError, match="one value for each row"):
        certify(net, loss=lambda outputs, y: outputs.sigmoid().mean())
    with pytest.raises(pb.InputError, match="go together"):
        certify(net, "gd")
    with pytest.raises(pb.InputError, match="staged"):
        certify(net, "gd", start="random", stages=None)
