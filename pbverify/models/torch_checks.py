"""Tests that a PyTorch module learns nothing outside its weights, and reads no others' tensors."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from pbverify.errors import InputError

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


class Watching(torch.overrides.TorchFunctionMode):
    """Tells `on_read` the id of each tensor whose entries the code reads."""

    def __init__(self, on_read: Callable[[int], None]) -> None:
        super().__init__()
        self._on_read = on_read

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if not isinstance(result, torch.device | torch.dtype | torch.Size | int):  # shows no entry
            for value in _nested((*args, *(kwargs or {}).values())):
                self._on_read(id(value))
        return result


def forbidding(tensors: Mapping[str, Any]) -> Watching:
    """Refuses any use of these tensors. A closure in a copied module still reads the original's."""
    names = {id(tensor): name for name, tensor in tensors.items()}

    def refuse(key: int) -> None:
        if name := names.get(key):
            raise InputError(
                f"a copy of the module still reads the original's {name}, which training never "
                "reaches. A lambda, a hook or an objective that closes over the module does "
                "that. Use a method or a submodule in its place."
            )

    return Watching(refuse)


def _nested(values: Iterable[Any]) -> Iterable[Any]:
    for value in values:
        yield from _nested(value) if isinstance(value, list | tuple) else (value,)
