"""A PyTorch module as a model. Every use works on a fresh copy, so nothing is learned in it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pbverify.errors import InputError
from pbverify.models.model import Batch, FlatModel, Model

try:
    import torch
except ImportError:
    raise InputError("PyTorch is not installed. Run: pip install torch") from None

from pbverify.models.torch_checks import (
    fixed_tensors,
    forbidding,
    refuse_learned_state,
)
from pbverify.models.torch_rows import refuse_mixed_rows

_ROWS_AT_ONCE, _INSPECTED_ROWS = 1024, 8


@dataclass(frozen=True, eq=False)
class TorchModel(Model):
    """Its objective and its loss take a batch's `(outputs, y)`."""

    module: Any
    originals: Mapping[str, Any]  # the user's own weights, which no copy may read

    @property
    def has_fixed_tensors(self) -> bool:
        return bool(self.frozen or [*self.module.buffers()])

    @property
    def frozen(self) -> frozenset[str]:
        return frozenset(n for n, p in self.module.named_parameters() if not p.requires_grad)

    @property
    def needs_staged(self) -> str:
        return "The model is a PyTorch module, which JAX cannot differentiate."


def from_module(module: Any, objective: Any, loss: Any) -> TorchModel:
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"from_torch takes a torch.nn.Module, not {type(module).__name__}.")
    if any(map(torch.nn.parameter.is_lazy, module.parameters())):
        raise InputError("the module has lazy parameters. Call it once, to fix their shapes.")
    try:
        own = _copy(module)
    except Exception as error:  # the user's code can raise anything
        raise InputError(f"the module must be one that copy.deepcopy can copy: {error}") from error
    own.zero_grad()
    params = {name: to_numpy(tensor).copy() for name, tensor in own.named_parameters()}
    objective = _cross_entropy if objective is None else objective
    originals = {name: p for name, p in module.named_parameters() if p.requires_grad}
    return TorchModel(params, objective, _misclassified if loss is None else loss, own, originals)


def _copy(module: Any) -> Any:
    copy = deepcopy(module)
    for tensor in copy.parameters():
        if not tensor.is_leaf:  # TorchScript's copies pass their gradients on to the original
            tensor.detach_().requires_grad_()
    return copy


def to_numpy(tensor: Any) -> np.ndarray:
    short = tensor.dtype in (torch.float16, torch.bfloat16)
    return (tensor.float() if short else tensor).detach().cpu().numpy()


def _is_one_logit(outputs: Any) -> bool:
    return outputs.numel() == len(outputs)


def _cross_entropy(outputs: Any, y: Any) -> Any:
    functional = torch.nn.functional
    if _is_one_logit(outputs):
        logits, labels = outputs.ravel(), y.ravel().to(outputs.dtype)
        return functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    return functional.cross_entropy(outputs, y.reshape(len(y)).long(), reduction="none")


def _misclassified(outputs: Any, y: Any) -> Any:
    guess = (outputs.ravel() > 0).long() if _is_one_logit(outputs) else outputs.argmax(dim=-1)
    return guess != y.reshape(len(y))


class FlatModule(FlatModel):
    model: TorchModel

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._like = self._weights_in(model.module)[0]

    def holding(self, weights: np.ndarray) -> Any:
        """A copy of the module with these weights. Tied parameters stay tied."""
        module = _copy(self.model.module)
        with torch.no_grad():
            for own, tensor in zip(self._weights_in(module), self.split(weights), strict=True):
                own.copy_(torch.tensor(tensor))
        return module

    def weights_of(self, module: Any) -> np.ndarray:
        return np.concatenate([to_numpy(tensor).ravel() for tensor in self._weights_in(module)])

    def _weights_in(self, module: Any) -> list[Any]:
        tensors = dict(module.named_parameters())
        return [tensors[name] for name in self.names]

    def as_tensors(self, rows: Batch) -> Batch:
        """Copies, on the module's device, with floats in its precision."""
        x, y = (
            torch.tensor(part, dtype=self._like.dtype if part.dtype.kind == "f" else None)
            for part in map(np.ascontiguousarray, rows)
        )
        return x.to(self._like.device), y.to(self._like.device)

    @contextmanager
    def own_randomness(self) -> Iterator[Callable[[int], None]]:
        """Gives the function that seeds PyTorch. The user's generators are put back afterwards."""
        device = self._like.device
        others = [] if device.type == "cpu" else [device]

        def seed(value: int) -> None:
            torch.default_generator.manual_seed(value)
            for one in others:
                state = torch.Generator(one).manual_seed(value).get_state()
                torch.get_device_module(one).set_rng_state(state, one)

        with torch.random.fork_rng(others, device_type=device.type if others else "cuda"):
            yield seed

    @contextmanager
    def _calling(self, module: Any) -> Iterator[None]:
        """With no gradients. The module must learn nothing, and read no weights but its own."""
        before = fixed_tensors(module)
        with torch.no_grad(), self.own_randomness() as seed, forbidding(self.model.originals):
            seed(0)
            yield
        refuse_learned_state(before, module)

    @cached_property
    def losses(self) -> Callable[[Any, Batch], np.ndarray]:
        return lambda weights, batch: self._on_each_row("loss", weights, batch)

    def objective_value(self, weights: np.ndarray, batch: Batch) -> float:
        return float(self._on_each_row("objective", weights, batch).mean())

    def _on_each_row(self, role: str, weights: Any, batch: Batch) -> np.ndarray:
        module, found = self.holding(np.asarray(weights)).eval(), []
        with self._calling(module):
            for first in range(0, len(batch[0]), _ROWS_AT_ONCE):
                rows = slice(first, first + _ROWS_AT_ONCE)
                x, y = self.as_tensors((batch[0][rows], batch[1][rows]))
                with _blamed(role, x, y):
                    values = torch.as_tensor(getattr(self.model, role)(module(x), y))
                if values.numel() != len(x) and (role == "loss" or values.numel() != 1):
                    raise InputError(
                        f"the model's {role} must give one value for each row, not an array of "
                        f"shape {tuple(values.shape)} for {len(x)} rows. Use reduction='none', and "
                        "sum over the outputs."
                    )
                found.append(to_numpy(values).astype(np.float64).ravel())
        return np.concatenate(found)

    def check(self, batch: Batch) -> None:
        chosen = np.linspace(0, len(batch[0]) - 1, _INSPECTED_ROWS).astype(int)
        rows = batch[0][chosen], batch[1][chosen]
        # Disturbed, since a layer that starts at zero would hide all that comes before it.
        noise = np.random.default_rng(0).standard_normal(self.size)
        weights = self.weights_of(self.model.module) + 0.01 * noise
        self._on_each_row("objective", weights, rows)
        module, (x, y) = self.holding(weights), self.as_tensors(rows)
        with self._calling(module), _blamed("objective", x, y):
            module(x)
        self.check_trained(weights, batch)

    def check_trained(self, weights: np.ndarray, batch: Batch) -> None:
        module = self.holding(weights).eval()
        x, y = self.as_tensors((batch[0][:_ROWS_AT_ONCE], batch[1][:_ROWS_AT_ONCE]))
        with self._calling(module), _blamed("loss", x, y):
            refuse_mixed_rows(module, self.model.loss, x, y)


@contextmanager
def _blamed(role: str, x: Any, y: Any) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the user's code can raise anything
        raise InputError(
            f"the module or its {role} failed on a batch, with x of shape {tuple(x.shape)} and "
            f"type {x.dtype}, and y of shape {tuple(y.shape)}: {error}"
        ) from error
