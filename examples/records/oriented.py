"""A convolutional network with kinks, whose filters are blends of derivatives of a Gaussian."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial.hermite import hermval

import pbverify as pb


def features(
    *, channels, scales, order, decay, flat, stride, even, sharpness, cells, window, power,
    contrast, balance, across, within, gamma, deskew, stretch, second, mix, side=28,
):  # fmt: skip
    """The hidden layers: their shapes, their width, and their map of an image to a unit vector."""
    degrees = np.add.outer(range(order + 1), range(order + 1)).ravel()
    used = np.flatnonzero(degrees <= order)
    emphasis = np.where(degrees == 0, flat, decay ** (degrees - 1.0))[used].astype("f")
    bases = [_hermite(side, stride, scale, order) for scale in scales]
    pool = _pooling(bases[0].shape[1], cells, window)
    pool = np.kron(pool, pool)
    shapes = {"filters": (len(scales), len(used), channels // len(scales))}
    if second:
        shapes["pairs"] = (4 * channels, second)

    def apply(params, x):
        image = _straightened(x.reshape(side, side), deskew, stretch) ** gamma
        maps = []
        for basis, filters in zip(bases, params["filters"], strict=True):
            responses = jnp.einsum("ipa,ab,jqb->pqij", basis, image, basis)
            filters = _unit(emphasis[:, None] * filters, axis=0)
            maps.append(responses.reshape(pool.shape[1], -1)[:, used] @ filters)
        maps = jnp.concatenate(maps, axis=1)
        maps = (jnp.abs(maps) if even else jax.nn.relu(maps)) ** sharpness
        pooled = (pool @ maps + 1e-3**sharpness) ** (power / sharpness)
        pooled /= jnp.mean(pooled**2, axis=0) ** (balance / 2)
        pooled /= (jnp.mean(pooled**2, axis=1, keepdims=True) + 0.1 * jnp.mean(pooled**2)) ** (
            contrast / 2
        )
        pooled = _centred(pooled)
        if not second:
            return _unit(pooled.ravel())
        grid = pooled.reshape(cells, cells, -1)
        blocks = jnp.dstack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, :-1], grid[1:, 1:]])
        pairs = jnp.abs(blocks.reshape(-1, 4 * channels) @ _unit(params["pairs"], axis=0))
        return _unit(jnp.append(_unit(pooled.ravel()), mix * _unit(_centred(pairs).ravel())))

    def _centred(maps):
        maps -= across * maps.mean(axis=0)
        return maps - within * maps.mean(axis=1, keepdims=True)

    return shapes, cells**2 * channels + (cells - 1) ** 2 * second, apply


def network(*, robust=0.0, **options) -> pb.Model:
    """`robust` flattens the objective on rows that are badly wrong. It affects only training."""
    shapes, width, hidden = features(**options)

    def outputs(params, x):
        return hidden(params, x) @ params["readout"]

    def objective(params, x, y):
        surprise = -jax.nn.log_softmax(outputs(params, x)) @ jax.nn.one_hot(y, 10)
        return jnp.log1p(robust * surprise) / robust if robust else surprise

    params = {
        name: np.zeros(shape, "f") for name, shape in {**shapes, "readout": (width, 10)}.items()
    }
    return pb.Model(params, objective, lambda params, x, y: outputs(params, x).argmax() != y)


def _unit(x, axis=None):
    return x * jax.lax.rsqrt(jnp.sum(x**2, axis=axis, keepdims=True) + 1e-12)


def _hermite(side, stride, scale, order):
    """Derivatives of a Gaussian, of unit norm: by degree, place and pixel."""
    gaps = (np.arange(side) - np.arange((stride - 1) / 2, side, stride)[:, None]) / scale / 2**0.5
    basis = np.array([hermval(gaps, row) * np.exp(-(gaps**2)) for row in np.eye(order + 1)])
    return (basis / np.linalg.norm(basis[:, len(gaps) // 2], axis=1)[:, None, None]).astype("f")


def _pooling(points, cells, window):
    gaps = (np.arange(points) + 0.5) * cells / points - (np.arange(cells)[:, None] + 0.5)
    weights = np.exp(-((gaps / window) ** 2) / 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype("f")


def _straightened(image, deskew, stretch):
    """Sheared upright, and stretched part of the way to a standard width."""
    if not (deskew or stretch):
        return image
    side = len(image)
    place, ink = jnp.arange(side) - (side - 1) / 2, image / (image.sum() + 1e-6)
    down, right = place - ink.sum(axis=1) @ place, place - ink.sum(axis=0) @ place
    tall, joint = ink.sum(axis=1) @ down**2 + 1e-6, down @ ink @ right
    slant = deskew * joint / tall
    wide = ink.sum(axis=0) @ right**2 - 2 * slant * joint + slant**2 * tall
    zoom = ((jnp.maximum(wide, 0) + (side / 14) ** 2) / (side / 6) ** 2) ** (stretch / 2)
    source = zoom * place + slant * down[:, None] - right[0]
    left = jnp.floor(source)
    pixels = [
        jnp.take_along_axis(jnp.pad(image, ((0, 0), (1, 1))), index, axis=1, mode="clip")
        for index in (jnp.clip(left + shift, 0, side + 1).astype(int) for shift in (1, 2))
    ]
    return pixels[0] + (source - left) * (pixels[1] - pixels[0])


MNIST = {
    **{"channels": 48, "scales": (1, 2), "order": 4, "decay": 0.5, "flat": 0, "stride": 2},
    **{"even": True, "sharpness": 2, "cells": 7, "window": 0.6, "power": 0.75, "contrast": 0.5},
    **{"balance": 0, "across": 1, "within": 1, "gamma": 1, "deskew": 1, "stretch": 0.5},
    **{"second": 0, "mix": 0.5},
}
FASHION_MNIST = MNIST | {
    **{"channels": 24, "scales": (0.7, 1.5), "order": 3, "decay": 1, "flat": 0.1, "sharpness": 1},
    **{"cells": 9, "window": 0.45, "power": 0.3, "within": 0.75, "gamma": 0.5},
    **{"deskew": 0, "stretch": 0},
}
mnist = network(robust=0.7, **MNIST)
fashion_mnist = network(robust=1.5, **FASHION_MNIST)
