"""A test that a PyTorch module's loss on a row does not depend on the other rows of its batch."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import jax
import numpy as np
import torch

from pbverify.errors import InputError
from pbverify.models.torch_checks import FREEZE, NO_VALUE, nested

_COMPARED_ROWS, _TIED_SHARE = 16, 1 / 256
_LEAST_SIZE = 0.01  # an output below this has probably cancelled, and is mostly rounding


def refuse_mixed_rows(module: Any, loss: Callable[..., Any], x: Any, y: Any) -> None:
    """Rows from all over a batch must each get what they get beside a copy of themselves.

    Every row must also get the same when the batch is reversed.
    """
    for name, layer in module.named_modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm) and layer.running_mean is None:
            raise InputError(
                f"the batch norm layer '{name}' uses each batch's statistics even to predict, "
                f"so a row's loss depends on the other rows. {FREEZE}"
            )

    kinds = [torch.float32, *(p.dtype for p in module.parameters() if p.requires_grad)]
    differing = partial(_differing_rows, unit=max(torch.finfo(kind).eps for kind in kinds))

    def run(rows: Any) -> _Results:
        return _results(module(x[rows]), loss, y[rows])

    every = np.arange(len(x))
    together, again, backwards = run(every), run(every), run(every[::-1].copy())
    # An output that is drawn at random, as a VAE's is, matters only as far as the loss reads it.
    fixed = [*map(torch.equal, together.shown, again.shown)]

    def count(other: _Results, rows: Any) -> int:
        """Of these rows, how many get something else in the other batch."""
        pairs = [*compress(zip(together.shown, other.shown, strict=False), fixed)]
        pairs += [*zip(together.read, other.read, strict=False), (together.losses, other.losses)]
        # A constant may happen to be as long as the batch, and is not reversed with it.
        found = (differing(a, len(x), b, rows) for a, b in pairs if not torch.equal(a, b))
        return len(set().union(*found))

    # Rounding may tip a row or two over a tie. Given the same outputs, the loss has no such excuse.
    chosen = np.unique(np.linspace(0, len(x) - 1, _COMPARED_ROWS).astype(int))
    alone = sum(count(run([row, row]), [row, row]) for row in chosen)
    outputs = together.outputs
    by_row = every if torch.is_tensor(outputs) and outputs.shape[:1] == (len(x),) else ()
    loss_mixes = any(
        differing(together.losses, len(x), torch.as_tensor(loss(outputs[pair], y[pair])), pair)
        for pair in ([row, row] for row in by_row)
    )
    by_place = count(backwards, every[::-1].copy()) > max(1, len(x) * _TIED_SHARE)
    if loss_mixes or by_place or alone > len(chosen) // 8:
        raise InputError(
            "in eval mode, a row's output or loss changes with the other rows of its batch, with "
            "its place there, or from call to call. The bound needs a fixed function of one row: "
            "remove batch statistics, give sequence layers batch_first=True, and let dropout "
            "follow self.training."
        )


class _Results(NamedTuple):
    """Of one batch. They are copies, since a loss may write in place."""

    outputs: Any  # if they are one tensor
    shown: list[Any]  # the tensors in the outputs' tuples, lists and dicts
    read: list[Any]  # the tensors that the loss read, whatever held them
    losses: Any


def _results(outputs: Any, loss: Callable[..., Any], y: Any) -> _Results:
    parts = jax.tree.leaves([*outputs.values()] if isinstance(outputs, Mapping) else outputs)
    shown = [part.clone() for part in parts if torch.is_tensor(part)]
    with _Reading() as reading:
        losses = torch.as_tensor(loss(outputs, y))
    return _Results(shown[0] if torch.is_tensor(outputs) else None, shown, reading.read, losses)


class _Reading(torch.overrides.TorchFunctionMode):
    """Copies each tensor that code reads and did not itself compute."""

    def __init__(self) -> None:
        super().__init__()
        self.read: list[Any] = []
        self._met: dict[int, Any] = {}  # kept alive, so that no id is used twice

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        given = filter(torch.is_tensor, nested((*args, *(kwargs or {}).values())))
        varying = (tensor for tensor in given if not isinstance(tensor, torch.nn.Parameter))
        fresh = {id(tensor): tensor for tensor in varying if id(tensor) not in self._met}
        copies = [tensor.clone() for tensor in fresh.values()]
        result = function(*args, **(kwargs or {}))
        if not isinstance(result, NO_VALUE):
            self.read += copies
            self._met |= fresh | {id(made): made for made in nested([result])}
        return result


def _differing_rows(among: Any, size: int, other: Any, rows: Any, unit: float) -> set[int]:
    """Beyond rounding, since sums are taken in another order in another batch."""
    shape = other.shape[1:]
    if among.shape != (size, *shape) or other.shape != (len(rows), *shape) or not other.numel():
        return set()  # it has no entry for each row
    first, second = (part.double().reshape(len(rows), -1) for part in (among[rows], other))
    sizes = second.nan_to_num(0, 0, 0).abs().amax(1, keepdim=True).clamp(min=_LEAST_SIZE)
    near = torch.isclose(first / sizes, second / sizes, 0, unit**0.5 / 4, equal_nan=True)
    return set(compress(rows, (~near.all(1)).tolist()))
