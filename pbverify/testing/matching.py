"""Two steps side by side: which of their names correspond, and whether their results agree."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pbverify.errors import InputError
from pbverify.rules.rule import Rule
from pbverify.testing.search import (
    ILL_CONDITIONED,
    TOO_SMALL,
    UNDEFINED,
    Example,
    FailedCase,
    Judge,
    Skip,
    on_jittered,
    spread,
)
from pbverify.testing.strategies import large_thresholds, step_numbers
from pbverify.testing.subject import RuleSource, State, Step, Subject
from pbverify.tracing.shapes import is_vector

_DOUBLE = 1e-11  # the relative tolerance in float64
_VISIBLE = 10  # tolerances, by which a variable that moves at all must move
_MARGIN = 30


def pairs_of(
    mine: RuleSource, reference: RuleSource, names: Mapping[str, str]
) -> dict[Subject, Subject]:
    """For each subject of the reference, the other side's on the same weights."""
    sides = (reference, mine)
    fixed = [side for side in sides if side.is_fixed]
    listed = [shapes for side in fixed[:1] or sides for shapes in side.weights(as_given=True)]
    weights = list({repr(shapes): shapes for shapes in listed}.values())
    ours, theirs = (side.on(weights[0]).rule for side in (mine, reference))
    if ours.flow != theirs.flow:
        raise InputError("a flow cannot be compared with a step. Give two of a kind.")
    shared = _shared(ours, theirs, names)
    mine.use_defaults(but=shared)
    reference.use_defaults(but=shared.values())
    pairs = {}
    for shapes in weights:
        other, subject = mine.as_given(shapes), reference.as_given(shapes)
        followed = _shared(other.rule, subject.rule, names).values()
        unfollowed = [key for key in subject.rule.hyperparameters if key not in followed]
        held = {key: subject.defaults[key] for key in unfollowed if key in subject.defaults}
        steps = [step_numbers(side) for side in (other, subject)]
        is_slow = any(side.trace and side.trace.clocks.replays for side in (other, subject))
        clocks = {k for k in {*steps[0], *steps[1]} if not is_slow or k <= min(map(max, steps))}
        scales = tuple({2 * x for side in (other, subject) for x in large_thresholds(side.rule)})
        pairs[replace(subject, held=held, clocks=tuple(clocks), scales=scales)] = other
    return pairs


def paired_judge(mine: Subject, reference: Subject, names: Mapping[str, str]) -> Judge:
    if sorted(mine.shapes.values()) != sorted(reference.shapes.values()) and not all(
        is_vector(x.weights) for x in (mine, reference)
    ):
        states = " and ".join(f"({', '.join(side.rule.state)})" for side in (mine, reference))
        return lambda case: FailedCase(
            f"on these weights the two steps have the states {states}.", case
        )
    step = step_in_terms_of(reference, mine, names)
    return same_step_judge(max(mine, reference, key=_resolution), step, reference.step_as_given)


def _shared(mine: Rule, reference: Rule, names: Mapping[str, str]) -> dict[str, str]:
    """The reference's name for each setting that both sides have. b1 is also beta1 and beta_1."""

    def spelling(key: str) -> str:
        return re.sub(r"^beta_?(\d)$", r"b\1", key)

    offered = _settings(reference)
    by_spelling = {spelling(key): key for key in offered} | {key: key for key in offered}
    found = {
        k: names.get(k) or by_spelling.get(k) or by_spelling.get(spelling(k))
        for k in _settings(mine)
    }
    return {key: target for key, target in found.items() if target in offered and target}


def _settings(rule: Rule) -> list[str]:
    bound = rule.origin.bindings if rule.origin else {}
    return [key for key in (*rule.hyperparameters, *rule.non_scalars) if key not in bound]


def _resolution(subject: Subject) -> float:
    return subject.trace.resolution if subject.trace else float(np.finfo(float).eps)


def step_in_terms_of(reference: Subject, other: Subject, names: Mapping[str, str]) -> Step:
    """The step of `other`, on the state and the hyperparameters of `reference`."""
    mine, theirs = other.shapes, reference.shapes
    settings = [key for key in _settings(other.rule) if key not in other.constants]
    offered = _settings(reference.rule)
    for key, target in names.items():
        if not ((key in mine and target in theirs) or (key in settings and target in offered)):
            raise InputError(
                f"names cannot map '{key}' to '{target}'. It maps the step's names "
                f"({', '.join([*mine, *settings])}) to the rule's "
                f"({', '.join([*theirs, *offered])})."
            )
    pairs = {v: names.get(v, v) for v in mine if v in names or v in set(theirs) - {*names.values()}}
    left = sorted((v for v in mine if v not in pairs), key=lambda v: v != other.rule.weights)
    right = [variable for variable in theirs if variable not in pairs.values()]
    pairs |= dict(zip(left, sorted(right, key=lambda v: v != reference.rule.weights), strict=False))
    if len(mine) != len(theirs) or {pairs[v]: mine[v] for v in mine} != theirs:
        raise InputError(
            f"the states do not match: ({', '.join(mine)}) against ({', '.join(theirs)}). They "
            "pair up by name and then in order; give names={'mine': 'theirs'} for another pairing."
        )
    shared = _shared(other.rule, reference.rule, names)
    if missing := [key for key in settings if key not in shared and key not in other.defaults]:
        raise InputError(
            f"'{missing[0]}' has no default, and no counterpart in ({', '.join(offered)}). "
            f"Name its counterpart, as in names={{'{missing[0]}': 'eta'}}."
        )

    def step(state: State, hyper: Any, k: Any, objective: Any) -> State:
        given = {**reference.constants, **hyper}
        own = {
            key: given[shared[key]] if key in shared else other.defaults[key] for key in settings
        }
        after = other.step_as_given({v: state[pairs[v]] for v in mine}, own, k, objective)
        return {pairs[v]: value for v, value in after.items()}

    return step


def same_step_judge(coarsest: Subject, step: Step, reference: Step) -> Judge:
    """`coarsest` is the side that computes with fewer digits."""

    def both(*arguments: Any) -> tuple[State, State]:
        return step(*arguments), reference(*arguments)

    run, resolution = on_jittered(both), _resolution(coarsest)

    def judge(case: Example) -> FailedCase | Skip | None:
        found, expected = run(case)
        if not all((np.abs(value) < 1e100).all() for value in expected.values()):
            return UNDEFINED
        verdict, moves = None, []
        for variable, before in case.state.items():
            ours, theirs = found[variable], expected[variable]
            scale = np.abs(theirs).max() + np.abs(before).max()
            noise = spread(theirs) + np.nan_to_num(spread(ours), nan=0.0, posinf=0.0)
            # Not one copy agrees, so a difference at a single point does not count.
            gaps = np.abs(ours - theirs).reshape(len(ours), -1).max(axis=1)
            change = np.abs(theirs - before).max()
            # What is stored is rounded once, and the change may have been rounded many times.
            rounding = max(_DOUBLE, 4 * resolution) * scale + min(1e3 * resolution, 0.1) * change
            if not (gaps <= rounding + _MARGIN * noise + 1e-14).any():
                evidence = {f"next({variable}) by the step": ours[0]}
                evidence[f"next({variable}) by the rule"] = theirs[0]
                return FailedCase(
                    f"the two steps give different values of {variable}.", case, evidence
                )
            if noise > 1e-8 * (1 + scale):
                verdict = ILL_CONDITIONED
            moves.append(change / rounding if change > _MARGIN * noise + 1e-12 * scale else np.inf)
        return TOO_SMALL if min(moves) < _VISIBLE and resolution < 1e-6 else verdict

    return judge
