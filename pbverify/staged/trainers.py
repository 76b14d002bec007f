"""The table of what can be trained: from a rule, code or loop to the `Loop`s that run it."""

from collections.abc import Mapping
from typing import Any, Protocol

from pbverify.errors import InputError
from pbverify.models.model import Batch, FlatModel
from pbverify.rules.rule import Rule
from pbverify.staged.batching import Batching
from pbverify.staged.jax_loop import JaxTrainer
from pbverify.staged.own_loop import OwnLoop
from pbverify.staged.rule_method import from_rule
from pbverify.staged.training import Loop, Training


class Trainer(Protocol):
    def loop(self, hyper: Mapping[str, Any], steps: int) -> Loop: ...


def check_pairing(optimiser: Any, model: FlatModel) -> None:
    """`optimiser` is a `Rule`, a `Training`, or the `Code` of an optimiser."""
    if isinstance(optimiser, Training):
        return
    in_torch = getattr(optimiser, "framework", None) == "torch"
    if hasattr(model.model, "module") != in_torch:
        raise InputError(
            "a PyTorch optimiser and a model from Model.from_torch go together. Give both, as in "
            "certify(lambda params: torch.optim.AdamW(params), Model.from_torch(net), ...), or "
            "write the loop as a Training."
        )
    if model.model.objective is None:
        raise InputError("the model's objective may be None only if the rule is a Training.")


def make_trainer(optimiser: Any, model: Any, rows: Batch, batching: Batching) -> Trainer:
    if isinstance(optimiser, Training):
        return OwnLoop(optimiser, model, rows, batching.seed)
    if isinstance(optimiser, Rule):
        return JaxTrainer(from_rule(optimiser), model, rows, batching)
    if optimiser.framework == "torch":
        from pbverify.staged.torch_loop import TorchTrainer

        return TorchTrainer(optimiser.build, model, rows, batching)
    from pbverify.staged.code_method import from_optax, from_step_function

    method = from_optax(optimiser) if optimiser.build else from_step_function(optimiser)
    return JaxTrainer(method, model, rows, batching)
