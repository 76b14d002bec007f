"""Certify a Flax ReLU network with dropout, trained by AdamW on scikit-learn's digits."""

import flax.linen as nn
import jax
import optax
from sklearn.datasets import load_digits

import pbverify as pb


class Network(nn.Module):
    @nn.compact
    def __call__(self, x, training=False):
        x = nn.relu(nn.Dense(64)(x))
        return nn.Dense(10)(nn.Dropout(0.1, deterministic=not training)(x))


def main(**settings):
    X, y = load_digits(return_X_y=True)
    network = Network()

    def objective(params, x, y, key):
        logits = network.apply(params, x, training=True, rngs={"dropout": key})
        return optax.softmax_cross_entropy_with_integer_labels(logits, y)

    model = pb.Model(
        params=network.init(jax.random.key(0), X[0]),
        objective=objective,
        loss=lambda params, x, y: network.apply(params, x).argmax() != y,
    )
    settings = {"steps": 200, "batch_size": 100, "shuffle": "epoch", **settings}
    return pb.certify(optax.adamw, model, (X, y), start="staged", normalize="rows", **settings)


if __name__ == "__main__":
    print(main())  # the step size and the prior's widths are tuned
