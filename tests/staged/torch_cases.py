"""A small network and its data, for the tests of PyTorch."""

import numpy as np
import pytest

import pbverify as pb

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


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(0)
