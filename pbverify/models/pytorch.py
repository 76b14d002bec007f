"""A PyTorch module as a model. Every use works on a fresh copy, so nothing is learned in it."""

from collections.abc import Callable, Iterator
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

_ROWS_AT_ONCE, _INSPECTED_ROWS = 1024, 8
_FREEZE = (
    "Freeze such layers by calling .eval() on them, with statistics that never saw these rows, or "
    "replace them by LayerNorm or GroupNorm."
)


@dataclass(frozen=True, eq=False)
class TorchModel(Model):
    """Its objective and its loss take a batch's `(outputs, y)`."""

    module: Any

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
        own = deepcopy(module)
    except Exception as error:  # the user's code can raise anything
        raise InputError(f"the module must be one that copy.deepcopy can copy: {error}") from error
    own.zero_grad()
    params = {name: to_numpy(tensor).copy() for name, tensor in own.named_parameters()}
    objective = _cross_entropy if objective is None else objective
    return TorchModel(params, objective, _misclassified if loss is None else loss, own)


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
        self._like = model.module.get_parameter(self.names[0])

    def holding(self, weights: np.ndarray) -> Any:
        """A copy of the module with these weights. Tied parameters stay tied."""
        module = deepcopy(self.model.module)
        with torch.no_grad():
            for name, tensor in zip(self.names, self.split(weights), strict=True):
                module.get_parameter(name).copy_(torch.tensor(tensor))
        return module

    def weights_of(self, module: Any) -> np.ndarray:
        return np.concatenate([to_numpy(module.get_parameter(n)).ravel() for n in self.names])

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

    def refuse_learned_state(self, module: Any) -> None:
        """After a copy has trained: all but its weights must be as they were."""
        before, after = (
            {**dict(one.named_buffers()), **{n: one.get_parameter(n) for n in self.model.frozen}}
            for one in (self.model.module, module)
        )
        for name, tensor in after.items():
            if name not in before or not torch.allclose(tensor, before[name], 0, 0, True):
                raise InputError(
                    f"training changes {name}, as batch norm does its running statistics. Whatever "
                    f"a model learns outside its weights voids the bound. {_FREEZE}"
                )

    @cached_property
    def losses(self) -> Callable[[Any, Batch], np.ndarray]:
        return lambda weights, batch: self._on_each_row("loss", weights, batch)

    def objective_value(self, weights: np.ndarray, batch: Batch) -> float:
        return float(self._on_each_row("objective", weights, batch).mean())

    def _on_each_row(self, role: str, weights: Any, batch: Batch) -> np.ndarray:
        module, found = self.holding(np.asarray(weights)).eval(), []
        with torch.no_grad(), self.own_randomness() as seed:
            seed(0)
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
        self.refuse_learned_state(module)
        return np.concatenate(found)

    def check(self, batch: Batch) -> None:
        chosen = np.linspace(0, len(batch[0]) - 1, _INSPECTED_ROWS).astype(int)
        rows = batch[0][chosen], batch[1][chosen]
        # Disturbed, since a layer that starts at zero would hide all that comes before it.
        noise = np.random.default_rng(0).standard_normal(self.size)
        weights = self.weights_of(self.model.module) + 0.01 * noise
        self._on_each_row("objective", weights, rows)
        module, (x, y) = self.holding(weights), self.as_tensors(rows)
        with torch.no_grad(), self.own_randomness(), _blamed("objective", x, y):
            module(x.clone())
        self.refuse_learned_state(module)
        self._refuse_mixed_rows(weights, rows)

    def _refuse_mixed_rows(self, weights: np.ndarray, rows: Batch) -> None:
        """The bound needs each row's loss to be a function of that row and the weights alone."""
        module = self.holding(weights).eval()
        for name, layer in module.named_modules():
            if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm) and (
                layer.running_mean is None
            ):
                raise InputError(
                    f"the batch norm layer '{name}' uses each batch's statistics even to predict, "
                    f"so a row's loss depends on the other rows. {_FREEZE}"
                )

        def of_first_row(others: list[int]) -> np.ndarray:
            x, y = self.as_tensors((rows[0][[0, *others]], rows[1][[0, *others]]))
            with torch.no_grad(), _blamed("loss", x, y):
                outputs = module(x)
                shown = outputs[0] if isinstance(outputs, torch.Tensor) else torch.zeros(0)
            loss = self.losses(weights, (rows[0][[0, *others]], rows[1][[0, *others]]))[0]
            return np.append(to_numpy(shown).ravel(), loss)

        with self.own_randomness():
            count = _INSPECTED_ROWS - 1
            alone, among = of_first_row([0] * count), of_first_row([*range(1, count + 1)])
        rounding = 64 * torch.finfo(self._like.dtype).eps * np.abs(np.nan_to_num(alone)).max()
        if not np.allclose(alone, among, rtol=0, atol=rounding, equal_nan=True):
            raise InputError(
                "in eval mode, a row's output or loss changes with the other rows of its batch, or "
                "from call to call. The bound needs a fixed function of one row: remove batch "
                "statistics, and let dropout follow self.training."
            )


@contextmanager
def _blamed(role: str, x: Any, y: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the user's code can raise anything
        raise InputError(
            f"the module or its {role} failed on a batch, with x of shape {tuple(x.shape)} and "
            f"type {x.dtype}, and y of shape {tuple(y.shape)}: {error}"
        ) from error
