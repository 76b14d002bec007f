"""A PyTorch optimiser as a loop. Each stretch builds its own module, optimiser and scheduler."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch

from pbverify.errors import InputError
from pbverify.models.pytorch import FlatModule
from pbverify.models.torch_checks import fixed_tensors, refuse_learned_state
from pbverify.staged.batching import Batching
from pbverify.staged.instalments import one_way
from pbverify.staged.replay import is_repeated
from pbverify.staged.torch_memory import reachable, remembered, remind, shared_objects
from pbverify.staged.training import Column, Loop, Moment, train

Factory = Callable[[list[Any]], Any]  # parameters -> an optimiser, with or without a scheduler

_TESTED_STEPS = 12
_FORM = "as in: lambda params: torch.optim.AdamW(params, lr=1e-3)"


class TorchTrainer:
    def __init__(
        self,
        build: Callable[[Mapping[str, Any]], Factory],
        model: FlatModule,
        rows: Any,
        batching: Batching,
    ) -> None:
        self.build, self.model, self.batching = build, model, batching
        self._rows, self._is_tested = model.as_tensors(rows), False
        self._epoch = lru_cache(2)(lambda number: torch.from_numpy(batching.epoch(number)))

    def loop(self, hyper: Mapping[str, Any], steps: int) -> Loop:
        if scheduled := [name for name, value in hyper.items() if isinstance(value, Column)]:
            raise InputError(
                f"a PyTorch optimiser takes no schedule for {scheduled[0]}. Give a function of "
                "params that returns (optimiser, scheduler)."
            )
        loop = _TorchLoop(self, self.build(hyper), steps)
        if not self._is_tested:
            _refuse_forgetting(loop, self.model.weights_of(self.model.model.module))
            self._is_tested = True
        return loop

    def batch(self, k: int) -> tuple[Any, Any]:
        epoch, turn = divmod(k, self.batching.per_epoch)
        chosen = self._epoch(epoch * self.batching.reshuffles)[turn].to(self._rows[0].device)
        return self._rows[0].index_select(0, chosen), self._rows[1].index_select(0, chosen)


@dataclass(frozen=True)
class _TorchLoop:
    trainer: TorchTrainer
    factory: Factory
    steps: int

    def init(self, weights: np.ndarray) -> None:
        """PyTorch's optimisers make their state in their first step."""

    def advance(
        self, weights: np.ndarray, state: Any, first: int, last: int
    ) -> tuple[np.ndarray, Any]:
        model = self.trainer.model
        module = model.holding(weights)
        before = fixed_tensors(module)
        try:
            with model.own_randomness() as seed, torch.enable_grad():
                state = self._train(module, state, range(first, last), seed)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # the user's code can raise anything
            raise InputError(
                f"PyTorch's training raised {type(error).__name__} in steps {first} to "
                f"{last - 1}: {error}"
            ) from error
        refuse_learned_state(before, module)
        return model.weights_of(module), state

    def _train(self, module: Any, state: Any, steps: range, seed: Callable[[int], None]) -> Any:
        trainer, shared = self.trainer, self._shared  # first, since building may draw numbers
        base = one_way("torch", trainer.batching.seed) % 2**31
        seed(base)
        params = _trained(module)
        optimiser, scheduler = self._made(params)
        built = reachable([optimiser, scheduler])
        if state is not None:
            remind([optimiser, scheduler], params, shared, state)
        objective: Any = trainer.model.model.objective
        asked = inspect.signature(type(optimiser).step).parameters.get("closure")
        needs_closure = asked is not None and asked.default is asked.empty  # as L-BFGS does

        def closure() -> Any:
            module.zero_grad()
            value = objective(module(x), y).mean()
            value.backward()
            return value.detach()

        getattr(optimiser, "train", bool)()  # schedule-free optimisers have modes
        for k in steps:
            seed(base + 1 + k)
            x, y = trainer.batch(k)
            if needs_closure:
                value = optimiser.step(closure)
            else:
                value = closure()
                optimiser.step()
            if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
                scheduler.step(value)
            elif scheduler:
                scheduler.step()
        if steps.stop == self.steps:
            getattr(optimiser, "eval", bool)()
        return remembered([optimiser, scheduler], params, shared, built)

    @cached_property
    def _shared(self) -> list[Any]:
        model = self.trainer.model
        modules = (model.holding(model.weights_of(model.model.module)) for _ in range(2))
        one, other = ([*self._made(_trained(module))] for module in modules)
        if set(map(id, one[0].param_groups)) & set(map(id, other[0].param_groups)):
            raise InputError(
                "the rule gives every optimiser the same dicts as its parameter groups, and "
                "training writes to them. Make the dicts inside the rule, anew at each call."
            )
        return shared_objects(one, other)

    def _made(self, params: list[Any]) -> tuple[Any, Any]:
        made = self.factory(list(params))
        optimiser, scheduler = made if isinstance(made, tuple | list) else (made, None)
        if not isinstance(optimiser, torch.optim.Optimizer):
            raise InputError(f"the rule must give an optimiser or (optimiser, scheduler), {_FORM}")
        held = {id(tensor) for group in optimiser.param_groups for tensor in group["params"]}
        if not held <= set(map(id, params)):
            raise InputError(
                "the optimiser holds tensors other than those it was given, which would get no "
                f"kicks. Build a fresh one on params at each call, {_FORM}"
            )
        return optimiser, scheduler


def _trained(module: Any) -> list[Any]:
    return [tensor for tensor in module.parameters() if tensor.requires_grad]


def _refuse_forgetting(loop: _TorchLoop, weights: np.ndarray) -> None:
    """Its bound would hold, but for a training that the user did not ask for."""
    start, last = Moment(weights), min(loop.steps, _TESTED_STEPS)
    if last < 2:
        return
    whole = train(loop, start, 0.0, 0, last).weights
    cut = train(loop, train(loop, start, 0.0, 0, last // 3 + 1), 0.0, last // 3 + 1, last).weights
    if is_repeated(weights, whole, cut):
        return
    if is_repeated(weights, whole, train(loop, start, 0.0, 0, last).weights):  # or the run says why
        raise InputError(
            "the optimiser keeps state that a fresh one cannot take over at a kick, as in a "
            "closure or an iterator. Keep it in attributes, as numbers and tensors, or write the "
            "loop as a Training."
        )
