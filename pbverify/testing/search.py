"""The search that all properties share: draw cases, judge each, and shrink a failure."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any

import jax
import numpy as np
from hypothesis import HealthCheck, Phase, assume, find, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample, Unsatisfiable

from pbverify.testing.objective import Objective, check_count, objectives
from pbverify.testing.strategies import (
    check_names,
    checked_hyper,
    draw_hyper,
    draw_state,
    holds,
    step_numbers,
)
from pbverify.testing.subject import State, Subject
from pbverify.text import labelled
from pbverify.tracing.quick import compile_quickly, double_precision
from pbverify.tracing.shapes import describe, is_vector

EXAMPLES = 100
_JITTER, _COPIES = 1e-13, 4


@dataclass(frozen=True)
class Options:
    hyper: Mapping[str, Any] = field(default_factory=dict)
    examples: int = EXAMPLES
    seed: int = 0
    blind_spot: str | None = None  # why finding no failure is not enough to pass


@dataclass(frozen=True)
class Example:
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
class FailedCase:
    reason: str
    case: Example
    evidence: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Skip:
    """A case that says nothing either way."""

    why: str


UNDEFINED = Skip("the step or its derivative is not finite")
ILL_CONDITIONED = Skip("rounding error could hide a difference")
TOO_SMALL = Skip("the step is too small to tell")
Judge = Callable[[Example], FailedCase | Skip | None]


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


def search(
    name: str, subjects: Sequence[Subject], judge_of: Callable[[Subject], Judge], options: Options
) -> Outcome:
    """The subjects are one rule on weights of several shapes, and they share the examples."""
    check_count("examples", options.examples)
    check_count("seed", options.seed, least=0)
    check_names(subjects, options.hyper)
    skipped, judged, unseen = Counter[str](), 0, ""
    for subject in subjects:
        share = replace(options, examples=-(-options.examples // len(subjects)))
        with double_precision(), np.errstate(all="ignore"):
            failure, count = _search(subject, judge_of(subject), share, skipped)
        if failure:
            return Outcome(name, False, failure.reason, _describe(failure, subject))
        judged += count
        if not count and not is_vector(subject.weights):
            unseen = f", and none on weights of the shapes {describe(subject.weights)}"
    if judged >= options.examples / 5 and not unseen:
        return Outcome(name, not options.blind_spot, options.blind_spot or f"{judged} cases")
    why = "; ".join(f"in {count}, {cause}" for cause, count in skipped.most_common())
    return Outcome(
        name,
        False,
        f"only {judged} cases could be judged{unseen}, too few to pass: "
        f"{why or 'few draws met the assumptions'}. Narrow the draws with an 'assume' in the "
        "rule, or change the hyperparameters that are fixed.",
    )


def _search(
    subject: Subject, judge: Judge, options: Options, skipped: Counter[str]
) -> tuple[FailedCase | None, int]:
    """The smallest failure found, if any, and how many cases were judged."""
    passed, failures, steps = list[Example](), list[FailedCase](), step_numbers(subject)
    patience = skipped.total() + 5 * options.examples

    def fails(case: Example) -> bool:
        verdict = judge(case)
        if isinstance(verdict, Skip):
            skipped[verdict.why] += 1
            assume(skipped.total() > patience)  # until then, a case that is skipped is replaced
            return False
        if isinstance(verdict, FailedCase):
            failures.append(verdict)
        else:
            passed.append(case)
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
    fixed = {**subject.held, **checked_hyper(subject.rule, options.hyper)}
    with suppress(NoSuchExample, Unsatisfiable):
        find(
            _examples(subject, fixed, steps),
            fails,
            settings=own_settings,
            random=Random(options.seed),
        )
        return failures[-1], len(passed)  # Hypothesis ends by running the smallest again
    for case in _sweep(subject, passed, steps, fixed) if passed else ():
        verdict = judge(case)
        if isinstance(verdict, FailedCase):
            return verdict, len(passed)
    return None, len(passed)


def _sweep(
    subject: Subject, passed: Sequence[Example], steps: list[int], fixed: Mapping[str, Any]
) -> Iterator[Example]:
    """A case for each step number: the draws may have missed one at which the code branches.

    Or they tried it only where a hyperparameter equals the round number that replaces it there.
    """
    rule, first, tried = subject.rule, passed[0], {case.k for case in passed}

    def is_allowed(case: Example) -> bool:
        known = {**case.hyper, **case.state, "d": case.dimension, rule.clock: case.k}
        return holds(rule.assumptions, known)

    free = [key for key in rule.hyperparameters if key not in fixed]
    moved = {key: first.hyper[key] * 0.97 ** (1 + i / 8) for i, key in enumerate(free)}
    unround = replace(first, hyper=first.hyper | moved)
    for k in steps:
        cases = [*[passed[-1]][: k not in tried], unround if is_allowed(unround) else first]
        yield from filter(is_allowed, (replace(case, k=k) for case in cases))


def on_jittered(function: Callable[..., Any]) -> Callable[[Example], Any]:
    """`function(state, hyper, k, objective)` at a case's jittered copies, stacked."""
    # A loop and not vmap, which would make a rule's branches and solvers run in lockstep.
    run = compile_quickly(
        lambda states, *rest: jax.lax.map(lambda state: function(state, *rest), states)
    )
    return lambda case: run(case.jittered(), case.hyper, case.k, case.objective)


def spread(copies: Any) -> float:
    return float(np.max(np.ptp(copies, axis=0)))


def _examples(
    subject: Subject, fixed: Mapping[str, Any], steps: list[int]
) -> st.SearchStrategy[Example]:
    dimension, bowls = subject.dimension, objectives(subject.dimension)

    @st.composite
    def cases(draw: st.DrawFn) -> Example:
        k, hyper = draw(st.sampled_from(steps)), draw(draw_hyper(subject, fixed))
        state = draw(draw_state(subject, {**hyper, "d": dimension, subject.rule.clock: k}))
        return Example(dimension, draw(bowls), hyper, k, state)

    return cases()


def _describe(failure: FailedCase, subject: Subject) -> dict[str, str]:
    case = failure.case
    values = {"d": case.dimension, subject.rule.clock: case.k, **case.hyper, **case.state}
    shown = {"objective C(x)": repr(case.objective)}
    if not is_vector(subject.weights):
        shown["shapes of the weights"] = describe(subject.weights)
    return shown | {key: _show(value) for key, value in {**values, **failure.evidence}.items()}


def _show(value: Any) -> str:
    if callable(value):
        return repr(value)
    return f"[{', '.join(map(_show, value))}]" if np.ndim(value) else f"{float(value):.12g}"
