"""Certify a Flax network on scikit-learn's digits, with one start width for each layer."""

import flax.linen as nn
import jax
import optax
from sklearn.datasets import load_digits

import pbverify as pb


class Network(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(10, name="output")(nn.tanh(nn.Dense(16, name="hidden")(x)) / 4)


def main(steps=400, seed=None):
    X, y = load_digits(return_X_y=True)
    network = Network()
    model = pb.Model(
        params=network.init(jax.random.key(0), X[0]),
        objective=lambda params, x, y: optax.softmax_cross_entropy_with_integer_labels(
            network.apply(params, x), y
        ),
        loss=lambda params, x, y: network.apply(params, x).argmax() != y,
    )
    sigma = {"params": {"hidden": {"kernel": 1.0, "bias": 0.1}, "output": 1.5}}
    return pb.certify(
        "gd",
        model,
        (X, y),
        hyper={"eta": 0.5},
        steps=steps,
        seed=seed,
        sigma=sigma,
        normalize="rows",
    )


if __name__ == "__main__":
    print(main())
