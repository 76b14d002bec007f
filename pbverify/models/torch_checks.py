"""Tests that a PyTorch module's loss is a function of one row and the weights, as the bound needs.

JAX gives that by construction. A module is free to read other rows, and others' tensors.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import compress
from typing import Any

import jax
import numpy as np
import torch

from pbverify.errors import InputError

_COMPARED_ROWS = 16
_LEAST_SIZE = 0.01  # an output below this has probably cancelled, and is mostly rounding
_FREEZE = (
    "Freeze such layers by calling .eval() on them, with statistics that never saw these rows, or "
    "replace them by LayerNorm or GroupNorm."
)


def fixed_tensors(module: Any) -> dict[str, Any]:
    """Copies of all that must stay as it is: the buffers and the frozen parameters."""
    frozen = {name: p for name, p in module.named_parameters() if not p.requires_grad}
    found = {**dict(module.named_buffers()), **frozen}
    return {name: tensor.detach().to_dense().clone() for name, tensor in found.items()}


def refuse_learned_state(before: Mapping[str, Any], module: Any) -> None:
    for name, tensor in fixed_tensors(module).items():
        same_shape = name in before and tensor.shape == before[name].shape
        if not (same_shape and torch.allclose(tensor, before[name], 0, 0, True)):
            raise InputError(
                f"training changes {name}, as batch norm does its running statistics. Whatever "
                f"a model learns outside its weights voids the bound. {_FREEZE}"
            )


class Forbidding(torch.overrides.TorchFunctionMode):
    """Refuses any use of these tensors. A closure in a copied module still reads the original's."""

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        super().__init__()
        self._names = {id(tensor): name for name, tensor in tensors.items()}

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.device | torch.dtype | torch.Size | int):  # no weight's value
            return result
        for value in _nested((*args, *(kwargs or {}).values())):
            if name := self._names.get(id(value)):
                raise InputError(
                    f"a copy of the module still reads the original's {name}, which training never "
                    "reaches. A lambda, a hook or an objective that closes over the module does "
                    "that. Use a method or a submodule in its place."
                )
        return result


def _nested(values: Iterable[Any]) -> Iterable[Any]:
    for value in values:
        yield from _nested(value) if isinstance(value, list | tuple) else (value,)


def refuse_mixed_rows(module: Any, loss: Callable[..., Any], x: Any, y: Any) -> None:
    """Rows from all over a batch must each get what they get beside a copy of themselves."""
    for name, layer in module.named_modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm) and layer.running_mean is None:
            raise InputError(
                f"the batch norm layer '{name}' uses each batch's statistics even to predict, "
                f"so a row's loss depends on the other rows. {_FREEZE}"
            )

    def results(outputs: Any, rows: Any) -> list[Any]:
        """The outputs' tensors, and last the losses."""
        values = torch.as_tensor(loss(outputs, y[rows]))
        shown = dict(outputs) if isinstance(outputs, Mapping) else outputs
        return [part for part in (*jax.tree.leaves(shown), values) if torch.is_tensor(part)]

    kinds = [torch.float32, *(p.dtype for p in module.parameters() if p.requires_grad)]
    unit = max(torch.finfo(kind).eps for kind in kinds)

    def agree(among: Any, row: int, alone: Any) -> bool:
        """To rounding, since sums are taken in another order in a larger batch."""
        if (
            alone.shape[:1] != (2,)
            or among.shape != (len(x), *alone.shape[1:])
            or not alone.numel()
        ):
            return True  # it has no entry for each row
        first, second = among[row].double(), alone[0].double()
        size = max(float(second.nan_to_num(0, 0, 0).abs().max()), _LEAST_SIZE)
        return bool(torch.allclose(first, second, 0, size * unit**0.5 / 4, equal_nan=True))

    every = np.arange(len(x))
    outputs = module(x[every])  # a copy, since a module may change its input in place
    together, again = results(outputs, every), results(module(x[every]), every)
    # An output that is drawn at random, as a VAE's is, matters only as far as the loss reads it.
    compared = [*map(torch.equal, together[:-1], again), True]

    def differs(row: int) -> bool:
        pairs = zip(together, results(module(x[[row, row]]), [row, row]), strict=False)
        return not all(agree(among, row, alone) for among, alone in compress(pairs, compared))

    # Rounding may tip a row or two over a tie. Given the same outputs, the loss has no such excuse.
    chosen = np.unique(np.linspace(0, len(x) - 1, _COMPARED_ROWS).astype(int)).tolist()
    by_row = range(len(x) if torch.is_tensor(outputs) and outputs.shape[:1] == (len(x),) else 0)
    alone = (torch.as_tensor(loss(outputs[[row, row]], y[[row, row]])) for row in by_row)
    loss_mixes = not all(map(partial(agree, together[-1]), by_row, alone))
    if loss_mixes or sum(map(differs, chosen)) > len(chosen) // 8:
        raise InputError(
            "in eval mode, a row's output or loss changes with the other rows of its batch, with "
            "its place there, or from call to call. The bound needs a fixed function of one row: "
            "remove batch statistics, give sequence layers batch_first=True, and let dropout "
            "follow self.training."
        )
