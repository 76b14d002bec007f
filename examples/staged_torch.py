"""Certify a PyTorch network, trained with momentum and a cosine schedule on the digits."""

import torch
from sklearn.datasets import load_digits

import pbverify as pb

STEPS = 200


def optimiser(params):
    sgd = torch.optim.SGD(params, lr=0.05, momentum=0.9)
    return sgd, torch.optim.lr_scheduler.CosineAnnealingLR(sgd, STEPS)


def main(**settings):
    network = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    model, data = pb.Model.from_torch(network), load_digits(return_X_y=True)
    settings = {"steps": STEPS, "batch_size": 100, "normalize": "rows", **settings}
    cert = pb.certify(optimiser, model, data, start="staged", **settings)
    network.load_state_dict({name: torch.tensor(array) for name, array in cert.params.items()})
    return cert


if __name__ == "__main__":
    print(main())
