"""A test that a PyTorch module's loss on a row does not depend on the other rows of its batch."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import compress
from operator import or_
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch

from pbverify.errors import InputError
from pbverify.models.torch_checks import FREEZE, Watching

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
    reverse = every[::-1].copy()
    together, again, backwards = run(every), run(every), run(reverse)
    # An output that is drawn at random, as a VAE's is, matters only as far as the loss reads it.
    # So does one with an entry for each pair of rows.
    twice = zip(together.tensors, again.tensors, strict=False)
    fixed = (torch.equal(a, b) and len(x) not in a.shape[1:] for a, b in twice)
    compared = [*map(or_, fixed, together.is_read)]

    def count(other: _Results, rows: Any) -> int:
        """Of these rows, how many get something else in the other batch."""
        pairs = compress(zip(together.tensors, other.tensors, strict=False), compared)
        # A constant may happen to be as long as the batch, and is not reversed with it.
        found = (differing(a, len(x), b, rows) for a, b in pairs if not torch.equal(a, b))
        return len(set().union(*found))

    # Rounding may tip a row or two over a tie. Given the same outputs, the loss has no such excuse.
    chosen = np.unique(np.linspace(0, len(x) - 1, _COMPARED_ROWS).astype(int))
    alone = sum(count(run([row, row]), [row, row]) for row in chosen)
    outputs, losses = together.outputs, together.tensors[0]
    by_row = every if torch.is_tensor(outputs) and outputs.shape[:1] == (len(x),) else ()
    loss_mixes = any(
        differing(losses, len(x), torch.as_tensor(loss(outputs[pair], y[pair])), pair)
        for pair in ([row, row] for row in by_row)
    )
    by_place = count(backwards, reverse) > max(1, len(x) * _TIED_SHARE)
    if loss_mixes or by_place or alone > len(chosen) // 8:
        raise InputError(
            "in eval mode, a row's output or loss changes with the other rows of its batch, with "
            "its place there, or from call to call. The bound needs a fixed function of one row: "
            "remove batch statistics, give sequence layers batch_first=True, and let dropout "
            "follow self.training."
        )


class _Results(NamedTuple):
    outputs: Any  # a copy from before the loss, which may write in place, if they are one tensor
    tensors: list[Any]  # the losses, and all that the outputs hold before the loss and after it
    is_read: list[bool]  # by the loss


def _results(outputs: Any, loss: Callable[..., Any], y: Any) -> _Results:
    tensors, read = [*_held(outputs, set())], set[int]()
    copies = [tensor.clone() for tensor in tensors]
    with Watching(read.add):
        losses = torch.as_tensor(loss(outputs, y))
    is_read = [id(tensor) in read for tensor in tensors]
    whole = copies[0] if torch.is_tensor(outputs) and copies else None
    return _Results(whole, [losses, *copies, *tensors], [True, *is_read, *is_read])


def _held(value: Any, within: set[int]) -> Iterator[Any]:
    """The tensors in containers and in objects, such as a dataclass or a distribution."""
    if torch.is_tensor(value):
        if not value.is_nested:
            yield value if value.layout is torch.strided else value.to_dense()
    elif id(value) not in within and not (callable(value) or isinstance(value, ModuleType)):
        if isinstance(value, Mapping | list | tuple):
            parts = [*(value.values() if isinstance(value, Mapping) else value)]
        else:
            names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
            parts = [getattr(value, name, None) for name in names]
        for part in parts:
            yield from _held(part, within | {id(value)})


def _differing_rows(among: Any, size: int, other: Any, rows: Any, unit: float) -> set[int]:
    """Beyond rounding, since sums are taken in another order in another batch."""
    shape = other.shape[1:]
    if among.shape != (size, *shape) or other.shape != (len(rows), *shape) or not other.numel():
        return set()  # it has no entry for each row
    first, second = (part.double().reshape(len(rows), -1) for part in (among[rows], other))
    sizes = second.nan_to_num(0, 0, 0).abs().amax(1, keepdim=True).clamp(min=_LEAST_SIZE)
    near = torch.isclose(first / sizes, second / sizes, 0, unit**0.5 / 4, equal_nan=True)
    return set(compress(rows, (~near.all(1)).tolist()))
