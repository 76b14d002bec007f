"""Each geometric property as two sides that are equal at every point if it holds."""

from functools import lru_cache, partial

import numpy as np

from pbverify.check.arithmetic import Array, array, identity, mp
from pbverify.check.opinion import Opinion, Sides, survey, unchecked
from pbverify.check.point import BareRule, Point
from pbverify.check.sampling import Sampler
from pbverify.errors import InputError
from pbverify.rules.expr import ONE, Expr, name
from pbverify.rules.parse import parse_formula
from pbverify.rules.rule import Rule

_STEP_SIZE = name("eta")


def check_property(
    rule: Rule, property: str, factor: str | None = None, quadratic: bool = False
) -> Opinion:
    """Whether `rule` has the property; if that is "conformal", with the printed `factor`."""
    step = BareRule.of(rule)
    try:
        return _of_property(
            step, property, parse_formula(factor, rule) if factor else None, quadratic
        )
    except InputError as error:
        return unchecked("the property", f"its factor cannot be read ({error})")


@lru_cache(maxsize=1024)
def _of_property(step: BareRule, property: str, factor: Expr | None, quadratic: bool) -> Opinion:
    exprs = [factor] if factor else []
    return survey(
        "the property", Sampler(step, exprs, {}, quadratic), sides_of(property, factor), exprs
    )


def sides_of(property: str, factor: Expr | None = None) -> Sides:
    """For "conformal" with no factor, the one that fits the first pair of coordinates is taken."""
    sides: dict[str, Sides] = {
        "volume_preserving": lambda point: (point.log_volume(), array(0)),
        "symplectic": partial(_form, ONE),
        "conformal": partial(_form, factor),
        "reversible": _reversed,
        "symmetric": _negated,
    }
    return sides[property]


def _form(factor: Expr | None, point: Point) -> tuple[Array, Array]:
    """J' Omega J and c Omega. For a flow, their rates of change over c."""
    omega = np.kron([[0, 1], [-1, 0]], identity(point.d))
    J, flow = point.jacobian(), point.step.flow
    pulled = J.T @ omega + omega @ J if flow else J.T @ omega @ J
    if factor is None:
        return pulled, omega * pulled[0, point.d]
    c = point(factor)[0]
    return pulled, omega * (point.slope([factor], [point.step.clock])[0, 0] / c if flow else c)


def _reversed(point: Point) -> tuple[Array, Array]:
    return _undone(point, point, np.repeat([1, -1], point.d))


def _negated(point: Point) -> tuple[Array, Array]:
    has_step_size = _STEP_SIZE in point.leaves and _STEP_SIZE not in point.step.state
    back = point.moved([_STEP_SIZE], -point(_STEP_SIZE)) if has_step_size else point
    return _undone(point, back, np.array([mp.one]))


def _undone(point: Point, back: Point, flip: Array) -> tuple[Array, Array]:
    """The step of `back` from the flipped image, and the flipped state.

    The second is also offered as next(...), so an implicit rule is asked whether it is a solution.
    """
    step = point.step
    state, image = point(*step.state), point(*step.updates)
    if step.flow:
        return back.moved(step.state, state * flip)(*step.updates), -image * flip
    back = back.moved(step.state, image * flip).moved(step.following, state * flip)
    return back(*step.updates), state * flip
