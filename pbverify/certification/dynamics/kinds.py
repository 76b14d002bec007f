"""The kinds of run. Each implements `Dynamics`, and has a row in the table here."""

from collections.abc import Callable
from typing import Any

from pbverify.certification.dynamics.base import Dynamics
from pbverify.certification.dynamics.flow import TrackedFlow
from pbverify.certification.dynamics.rest import FlowFromRest, StepsFromRest
from pbverify.certification.dynamics.staged import Staged
from pbverify.certification.dynamics.staged_flow import StagedFlow
from pbverify.certification.dynamics.tracked import Tracked
from pbverify.certification.request import Untraced
from pbverify.certification.task import Task
from pbverify.errors import InputError
from pbverify.rules.rule import Rule

# By the start, and by whether the rule is a flow.
_KINDS: dict[tuple[str, bool], Callable[[Any, Task], Dynamics[Any]]] = {
    ("random", False): Tracked,
    ("random", True): TrackedFlow,
    ("rest", False): StepsFromRest,
    ("rest", True): FlowFromRest,
    ("staged", False): Staged,
    ("staged", True): StagedFlow,
}


def make_dynamics(rule: Rule | Untraced, task: Task) -> Dynamics[Any]:
    settings, flow = task.settings, isinstance(rule, Rule) and rule.flow
    if isinstance(rule, Rule) and rule.weights is None:
        raise InputError("the rule does not say which state is the model. Declare 'weights x'.")
    if flow and settings.steps is not None:
        raise InputError("a flow has no steps. Give horizon, the time at which it stops.")
    if not flow and settings.horizon is not None:
        raise InputError("only a flow has a horizon. Give steps instead.")
    if flow and task.batch_size < task.rows:
        raise InputError("a flow follows the whole sample's objective. Leave batch_size out.")
    nothing_rests = settings.start == "rest" and isinstance(rule, Rule) and len(rule.state) == 1
    return _KINDS["random" if nothing_rests else settings.start, flow](rule, task)
