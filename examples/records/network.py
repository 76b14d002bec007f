"""A smooth convolutional network whose two layers are both drawn at random and trained."""

from math import isqrt

import jax
import jax.numpy as jnp
import numpy as np

import pbverify as pb


def convolutional(
    *, channels: int, kernel: int, cells: int, gain: float, gamma: float, even: bool, side: int = 28
) -> pb.Model:
    """Convolution at stride 2, a rounded ReLU or |x|, pooling, a root, layer norm, ten outputs."""
    padded = np.pad(np.arange(side * side).reshape(side, side), 1, constant_values=side * side)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (kernel, kernel))
    patches = windows[::2, ::2].reshape(-1, kernel**2)
    pooling = _pooling(isqrt(len(patches)), cells)

    def outputs(params: dict[str, jax.Array], x: jax.Array) -> jax.Array:
        inputs = jnp.append(x**gamma, 0.0)[patches]
        filters = params["filters"] - params["filters"].mean(axis=0)
        maps = inputs @ (gain * filters * jax.lax.rsqrt((filters**2).sum(axis=0) + 1e-6))
        maps = jnp.sqrt(1 + maps**2) + (0 if even else maps)
        pooled = jnp.sqrt(pooling @ maps)
        pooled -= pooled.mean(axis=0)
        pooled -= 0.75 * pooled.mean(axis=1, keepdims=True)
        return pooled.ravel() @ params["readout"] * jax.lax.rsqrt((pooled**2).sum() + 1e-6)

    def objective(params: dict[str, jax.Array], x: jax.Array, y: jax.Array) -> jax.Array:
        logits = outputs(params, x)
        return jax.nn.logsumexp(logits) - logits @ jax.nn.one_hot(y, 10)

    shapes = {
        "filters": np.zeros((kernel**2, channels)),
        "readout": np.zeros((cells**2 * channels, 10)),
    }
    return pb.Model(shapes, objective, lambda params, x, y: jnp.argmax(outputs(params, x)) != y)


def _pooling(points: int, cells: int) -> np.ndarray:
    """Gaussian averages that take a points x points grid to a cells x cells one."""
    gaps = (np.arange(points) + 0.5) * cells / points - (np.arange(cells)[:, None] + 0.5)
    window = np.exp(-((gaps / 0.45) ** 2) / 2)
    window /= window.sum(axis=1, keepdims=True)
    return np.kron(window, window)
