"""Certify an Equinox network on scikit-learn's digits. The module itself serves as `params`."""

import equinox as eqx
import jax
import optax
from sklearn.datasets import load_digits

import pbverify as pb


def main(steps=200, seed=None):
    network = eqx.nn.MLP(
        64, 10, 16, depth=1, activation=lambda x: jax.nn.tanh(x) / 4, key=jax.random.key(0)
    )
    model = pb.Model(
        params=network,
        objective=lambda net, x, y: optax.softmax_cross_entropy_with_integer_labels(net(x), y),
        loss=lambda net, x, y: net(x).argmax() != y,
    )
    data = load_digits(return_X_y=True)
    return pb.certify(
        "gd", model, data, hyper={"eta": 1.0}, steps=steps, seed=seed, sigma=1.0, normalize="rows"
    )


if __name__ == "__main__":
    print(main())
