"""The search that all properties share: draw cases, judge each, and shrink a failure."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from random import Random
from typing import Any

import jax
import numpy as np
from hypothesis import HealthCheck, Phase, assume, find, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample, Unsatisfiable

from pbverify.testing.objective import Objective, check_count, objectives
from pbverify.testing.strategies import checked_hyper, draw_clock, draw_hyper, draw_state
from pbverify.testing.subject import State, Subject
from pbverify.text import labelled
from pbverify.tracing.quick import compile_quickly

# Each costs a compilation. Two are needed to tell d from a constant, and matrices of size 2 or 3
# obey identities that larger ones do not.
DIMENSIONS = (2, 5)
EXAMPLES = 100
_JITTER, _COPIES = 1e-13, 4


@dataclass(frozen=True)
class Options:
    hyper: Mapping[str, Any] | None = None
    examples: int = EXAMPLES
    seed: int = 0


@dataclass(frozen=True)
class Case:
    dimension: int
    objective: Objective
    hyper: dict[str, Any]
    k: int
    state: State

    def jittered(self) -> State:
        """Copies of the state, stacked, each moved by a few hundred roundings.

        They lie off any kink that the round numbers sit on, and how much a result varies among
        them shows how far it can be trusted.
        """
        noise = np.random.default_rng(0)
        return {
            variable: x + _JITTER * (abs(x) + (x == 0)) * noise.normal(size=(_COPIES, *x.shape))
            for variable, x in self.state.items()
        }


@dataclass(frozen=True)
class Failure:
    reason: str
    case: Case
    evidence: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Skip:
    """A case that says nothing either way."""

    why: str


UNDEFINED = Skip("the step or its derivative is not finite")
ILL_CONDITIONED = Skip("rounding error could hide a difference")
Judge = Callable[[Case], Failure | Skip | None]


@dataclass(frozen=True)
class Outcome:
    name: str
    passed: bool
    reason: str
    counterexample: dict[str, str] | None = None

    def __str__(self) -> str:
        lines = [labelled(self.name, f"{'passed' if self.passed else 'FAILED'}: {self.reason}")]
        lines += [
            labelled("", f"{key} = {text}") for key, text in (self.counterexample or {}).items()
        ]
        return "\n".join(lines)


def search(name: str, subject: Subject, judge: Judge, options: Options) -> Outcome:
    check_count("examples", options.examples)
    check_count("seed", options.seed, least=0)
    cases = _cases(subject, checked_hyper(subject.rule, options.hyper))
    skipped, failures, judged = Counter[str](), list[Failure](), 0

    def fails(case: Case) -> bool:
        nonlocal judged
        verdict = judge(case)
        if isinstance(verdict, Skip):
            skipped[verdict.why] += 1
            assume(False)
        judged += 1
        if isinstance(verdict, Failure):
            failures.append(verdict)
        return verdict is not None

    own_settings = settings(
        settings.get_profile("default"),
        max_examples=options.examples,
        database=None,
        deadline=None,
        derandomize=False,
        phases=(Phase.generate, Phase.shrink),
        suppress_health_check=list(HealthCheck),
    )
    try:
        with jax.enable_x64(True), np.errstate(all="ignore"):
            find(cases, fails, settings=own_settings, random=Random(options.seed))
    except (NoSuchExample, Unsatisfiable):
        if judged >= options.examples / 5:
            return Outcome(name, True, f"{judged} cases")
        why = "; ".join(f"in {count}, {cause}" for cause, count in skipped.most_common())
        return Outcome(
            name,
            False,
            f"only {judged} cases could be judged, too few to pass: "
            f"{why or 'few draws met the assumptions'}. Narrow the draws with an 'assume' in the "
            "rule, or fix hyperparameters.",
        )
    shrunk = failures[-1]  # Hypothesis ends by running the smallest again
    return Outcome(name, False, shrunk.reason, _describe(shrunk, subject.rule.clock))


def on_jittered(function: Callable[..., Any]) -> Callable[[Case], Any]:
    """`function(state, hyper, k, objective)` at a case's jittered copies, stacked."""
    # A loop and not vmap, which would make a rule's branches and solvers run in lockstep.
    run = compile_quickly(
        lambda states, *rest: jax.lax.map(lambda state: function(state, *rest), states)
    )
    return lambda case: run(case.jittered(), case.hyper, case.k, case.objective)


def spread(copies: Any) -> float:
    return float(np.max(np.ptp(copies, axis=0)))


def _cases(subject: Subject, fixed: Mapping[str, Any]) -> st.SearchStrategy[Case]:
    shapes = {dimension: subject.shapes(dimension) for dimension in DIMENSIONS}
    bowls = {dimension: objectives(dimension) for dimension in DIMENSIONS}
    clock = draw_clock(subject.rule)

    @st.composite
    def cases(draw: st.DrawFn) -> Case:
        dimension, k = draw(st.sampled_from(DIMENSIONS)), draw(clock)
        hyper = draw(draw_hyper(subject, dimension, fixed))
        known = {**hyper, "d": dimension, subject.rule.clock: k}
        state = draw(draw_state(subject, shapes[dimension], known))
        return Case(dimension, draw(bowls[dimension]), hyper, k, state)

    return cases()


def _describe(failure: Failure, clock: str) -> dict[str, str]:
    case = failure.case
    values = {"d": case.dimension, clock: case.k, **case.hyper, **case.state, **failure.evidence}
    return {"objective C(x)": repr(case.objective)} | {k: _show(v) for k, v in values.items()}


def _show(value: Any) -> str:
    return f"[{', '.join(map(_show, value))}]" if np.ndim(value) else f"{float(value):.12g}"
