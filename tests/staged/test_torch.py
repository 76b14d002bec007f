"""PyTorch modules as models."""

import numpy as np
import pytest

import pbverify as pb
from pbverify.models.native import native_model
from tests.staged.torch_cases import Centred, X, Y, adam, certify, network, nn, torch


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


def test_an_objective_may_ask_the_original_for_its_device():
    net = network()

    def objective(outputs, y):
        return nn.functional.cross_entropy(outputs, y.to(net[0].weight.device), reduction="none")

    settings = {"start": "staged", "steps": 16, "sigma": 0.5, "seed": 0, "stages": 3}
    cert = pb.certify(adam, pb.Model.from_torch(net, objective), (X, Y), **settings)
    assert cert.bound == certify(net).bound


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
