"""The models that can be given by name. All are smooth."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from math import isqrt, sqrt
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pbverify.errors import InputError, did_you_mean
from pbverify.models import heads
from pbverify.models.heads import Head
from pbverify.models.image_features import KINDS, ImageMap, image_features, parse_image_maps
from pbverify.models.linear import Linear
from pbverify.models.model import FlatModel, Model

# Each family, with the sizes that it has where none are given.
_FAMILIES = {"linear": (), "least_squares": (), "features": (512,), "mlp": (64,), "cnn": (8,)}
_USAGE = "linear, least_squares, features:512, mlp:64, mlp:64,32, cnn:8 or gradients(cells=7)"
_LARGEST_LAYER = 100_000
_KERNEL, _STRIDE = 4, 2

Network = tuple[Any, Callable[[Any, Array], Array]]  # the shapes, and (params, x) -> outputs


@dataclass(frozen=True)
class Architecture:
    family: str
    sizes: tuple[int, ...]
    maps: tuple[ImageMap, ...] = ()

    def draw(self, inputs: int) -> dict[str, np.ndarray]:
        """The directions and phases of random features. A record stores them for predictions."""
        if self.family != "features":
            return {}
        source = np.random.Generator(np.random.PCG64(0))
        directions = source.standard_normal((inputs, self.sizes[0]))
        return {"directions": directions, "phases": source.uniform(0, 2 * np.pi, self.sizes[0])}

    def features(
        self, rows: np.ndarray, fixed: Mapping[str, np.ndarray] | None = None
    ) -> np.ndarray:
        """A fixed map of each row: image features, random Fourier features, or nothing."""
        if self.maps:
            return image_features(self.maps, rows)
        if self.family != "features":
            return rows
        fixed = fixed or self.draw(rows.shape[1])
        return sqrt(2 / self.sizes[0]) * np.cos(rows @ fixed["directions"] + fixed["phases"])


def parse_architecture(text: str) -> Architecture:
    if re.split(r"\W", text.strip().lower())[0] in KINDS:
        return Architecture("linear", (), parse_image_maps(text))
    family, _, sizes = (part.strip() for part in text.lower().replace("-", "_").partition(":"))
    if family not in _FAMILIES:
        hint = did_you_mean(re.split(r"\W", family)[0], [*_FAMILIES, *KINDS])
        raise InputError(f"there is no model '{text}'.{hint} Write {_USAGE}.")
    if not sizes:
        return Architecture(family, _FAMILIES[family])
    words = re.split(r"\s*,\s*", sizes)
    fits = family == "mlp" or len(words) == len(_FAMILIES[family])
    if not fits or not all(re.fullmatch(r"[0-9]{1,6}", word) for word in words):
        raise InputError(f"cannot read the sizes in the model '{text}'. Write {_USAGE}.")
    if not all(0 < int(word) <= _LARGEST_LAYER for word in words):
        raise InputError(f"a layer has from 1 to {_LARGEST_LAYER:,} units, unlike '{text}'.")
    return Architecture(family, tuple(map(int, words)))


@lru_cache(maxsize=32)  # the same functions again, so that what was compiled for them is reused
def build(
    architecture: Architecture, inputs: int, classes: int | None
) -> tuple[FlatModel, Linear | None, str]:
    """The model, its closed forms if it is linear, and its description. No classes: regression."""
    family, sizes = architecture.family, architecture.sizes
    head, outputs = _head(family, classes), _outputs(classes)
    shapes, forward = network(architecture, inputs, classes)
    linear = None
    if family == "mlp":
        widths = "-".join(map(str, (inputs, *sizes, outputs)))
        text = f"tanh network {widths}, {head.name} objective"
    elif family == "cnn":
        text = f"tanh convolutional network with {sizes[0]} channels, {head.name} objective"
    else:
        linear = Linear(head, inputs, outputs)
        text = f"linear {head.name} model" + (f" on {sizes[0]} random features" if sizes else "")
        if architecture.maps:
            kinds = ", ".join(dict.fromkeys(one.kind for one in architecture.maps))
            text += f" on {inputs:,} fixed image features ({kinds})"
    model = Model(
        shapes,
        lambda params, x, y: head.objective(forward(params, x), y),
        lambda params, x, y: head.loss(forward(params, x), y),
    )
    return FlatModel(model), linear, text


def network(architecture: Architecture, inputs: int, classes: int | None) -> Network:
    """The trained part of the model, which takes the architecture's features."""
    outputs = _outputs(classes)
    if architecture.family == "mlp":
        return _perceptron((inputs, *architecture.sizes, outputs))
    if architecture.family == "cnn":
        return _convolutional(inputs, architecture.sizes[0], outputs)
    return _weights(inputs, outputs) if outputs > 1 else _weights(inputs), _affine


def _outputs(classes: int | None) -> int:
    return classes if classes and classes > 2 else 1


def _head(family: str, classes: int | None) -> Head:
    if classes is None:
        return heads.SQUARED
    if family == "least_squares":
        return heads.SQUARED_ON_LABELS
    return heads.LOGISTIC if classes == 2 else heads.SOFTMAX


def _weights(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float32)


def _affine(params: Array, x: Array) -> Array:
    return jnp.atleast_1d(x @ params)


def _perceptron(widths: tuple[int, ...]) -> Network:
    """Each hidden layer is divided by the root of its width, so that one sigma suits them all."""

    shapes = {f"w{i}": _weights(*shape) for i, shape in enumerate(pairwise(widths), start=1)}

    def forward(params: dict[str, Array], x: Array) -> Array:
        *hidden, last = (params[name] for name in shapes)
        for layer in hidden:
            x = jnp.tanh(x @ layer) / sqrt(layer.shape[1])
        return x @ last

    return shapes, forward


def _convolutional(inputs: int, channels: int, outputs: int) -> Network:
    side = isqrt(inputs)
    if side * side != inputs or side < _KERNEL:
        raise InputError(
            f"cnn takes square one-channel images of side {_KERNEL} or more, with no intercept, "
            f"and these rows have {inputs} values."
        )
    pixels = np.arange(inputs).reshape(side, side)
    windows = np.lib.stride_tricks.sliding_window_view(pixels, (_KERNEL, _KERNEL))
    patches = windows[::_STRIDE, ::_STRIDE].reshape(-1, _KERNEL**2)

    def forward(params: dict[str, Array], x: Array) -> Array:
        # On a row of unit norm, a patch has a norm of about _KERNEL/side.
        maps = jnp.tanh(x[patches] @ params["w1"] * (side / _KERNEL / 2))
        return maps.ravel() @ params["w2"] / sqrt(maps.size)

    shapes = {
        "w1": _weights(_KERNEL**2, channels),
        "w2": _weights(len(patches) * channels, outputs),
    }
    return shapes, forward
