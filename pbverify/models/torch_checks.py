"""Tests that a PyTorch module learns nothing outside its weights, and reads no others' tensors."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from pbverify.errors import InputError

NO_VALUE = torch.device | torch.dtype | torch.Size | int  # what shows nothing of a tensor's entries
FREEZE = (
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
                f"a model learns outside its weights voids the bound. {FREEZE}"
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
        if isinstance(result, NO_VALUE):
            return result
        for value in nested((*args, *(kwargs or {}).values())):
            if name := self._names.get(id(value)):
                raise InputError(
                    f"a copy of the module still reads the original's {name}, which training never "
                    "reaches. A lambda, a hook or an objective that closes over the module does "
                    "that. Use a method or a submodule in its place."
                )
        return result


def nested(values: Iterable[Any]) -> Iterable[Any]:
    for value in values:
        yield from nested(value) if isinstance(value, list | tuple) else (value,)
