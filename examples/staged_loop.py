"""Certify a training loop of your own: here softmax regression with momentum, in plain NumPy."""

import numpy as np
from scipy.special import softmax
from sklearn.datasets import load_digits

import pbverify as pb


def advance(weights, velocity, data, first, last, seed):
    X, y = data
    for step in range(first, last):
        rows = np.random.default_rng([seed, step]).integers(len(X), size=200)
        errors = softmax(X[rows] @ weights, axis=1) - np.eye(10)[y[rows]]
        velocity = 0.9 * velocity - X[rows].T @ errors / len(rows)
        weights = weights + velocity
    return weights, velocity


def main(**settings):
    model = pb.Model(np.zeros((64, 10)), None, lambda weights, x, y: (x @ weights).argmax() != y)
    training, data = pb.Training(np.zeros_like, advance), load_digits(return_X_y=True)
    settings = {"steps": 300, "normalize": "rows", **settings}
    return pb.certify(training, model, data, start="staged", **settings)


if __name__ == "__main__":
    print(main())
