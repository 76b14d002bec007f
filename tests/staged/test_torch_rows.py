"""A row's loss must not depend on the other rows of its batch."""

from types import SimpleNamespace

import pytest

import pbverify as pb
from tests.staged.torch_cases import Centred, X, Y, adam, certify, network, nn, torch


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
