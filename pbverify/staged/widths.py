"""The priors that tuning may choose from. They depend on the model's shapes, and on no data."""

from math import prod, sqrt

from pbverify.models.model import FlatModel

# Each group of tensors takes one of these. A tensor's width is that over the root of its fan-in.
GRID = tuple(float(f"{2 ** (j / 2):.3g}") for j in range(-24, 20))

HIDDEN, OUTPUT, VECTOR = "hidden", "output", "vector"


def fans(name: str, shape: tuple[int, ...]) -> tuple[int, int]:
    """A tensor's inputs and outputs. PyTorch and Equinox put the outputs first, in a `weight`."""
    if len(shape) < 2:
        return 1, prod(shape)
    outputs = shape[0] if "weight" in name.rpartition(".")[2].split("_") else shape[-1]
    return max(prod(shape) // max(outputs, 1), 1), outputs


def groups(model: FlatModel) -> list[str]:
    """Of each tensor. The matrix with the fewest outputs is taken for the output layer."""
    matrices = [i for i, shape in enumerate(model.shapes) if len(shape) > 1]
    output = min(
        reversed(matrices), key=lambda i: fans(model.names[i], model.shapes[i])[1], default=None
    )
    return [
        OUTPUT if i == output else HIDDEN if i in matrices else VECTOR
        for i in range(len(model.shapes))
    ]


def scaled(model: FlatModel, factors: dict[str, float]) -> list[float]:
    """The width of each tensor, from a value of the grid for each group."""
    tensors = zip(groups(model), model.names, model.shapes, strict=True)
    return [factors[group] / sqrt(fans(name, shape)[0]) for group, name, shape in tensors]
