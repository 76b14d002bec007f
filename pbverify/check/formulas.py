"""A formula against the explicit Jacobian, and an inverse against the step."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import isfinite
from numbers import Real

from pbverify.check.arithmetic import Array, is_defined
from pbverify.check.identities import reduces_to
from pbverify.check.opinion import Opinion, survey, unchecked
from pbverify.check.point import BareRule, Point
from pbverify.check.sampling import Sampler
from pbverify.errors import InputError
from pbverify.rules.expr import Expr, Kind, as_vector, nodes, substitute
from pbverify.rules.parse import parse_formula
from pbverify.rules.printing import show
from pbverify.rules.rule import Rule

_SMALL_RULE = 400  # operations times state variables


def check_formula(
    rule: Rule,
    formula: str | Expr,
    hyper: Mapping[str, object] | None = None,
    quadratic: bool = False,
) -> Opinion:
    """Whether `formula` is log|det J| of `rule`, or a flow's divergence.

    Text is read as a user's claim would be. An expression is tested as it is and as it is printed.
    The numbers in `hyper` are kept fixed, and `quadratic` keeps the Hessian constant.
    """
    spellings = [] if isinstance(formula, str) else [formula]
    try:
        text = formula if isinstance(formula, str) else show(formula, rule)
        spellings.append(parse_formula(text, rule))
        unread = None
    except InputError as error:
        unread = unchecked("the formula", f"its text cannot be read ({error})")
    if unread and not spellings:
        return unread
    fixed = tuple(
        (name, float(x)) for name, x in (hyper or {}).items() if isinstance(x, Real) and isfinite(x)
    )
    opinion = _of_formula(BareRule.of(rule), tuple(dict.fromkeys(spellings)), fixed, quadratic)
    return unread if unread and opinion.status == "agrees" else opinion


@lru_cache(maxsize=1024)
def _of_formula(
    step: BareRule,
    spellings: tuple[Expr, ...],
    fixed: tuple[tuple[str, float], ...],
    quadratic: bool,
) -> Opinion:
    def sides(point: Point) -> tuple[Array, Array]:
        values = point(*spellings)
        return values, point.log_volume().repeat(len(values)) if is_defined(values) else values

    sampler = Sampler(step, spellings, dict(fixed), quadratic)
    is_small = len(sampler.parts) * len(step.state) < _SMALL_RULE
    return survey("the formula", sampler, sides, spellings, (1, 2, 3, 5) if is_small else (1, 2, 3))


def check_inverse(rule: Rule, undo: Sequence[tuple[str, Expr]]) -> Opinion:
    """Whether `undo`, which gives each state variable in terms of `next(...)`, undoes the step."""
    if not undo:
        return unchecked("the inverse", "it has no closed form")
    step, given = BareRule.of(rule), dict(undo)
    if set(given) != set(rule.state) or not set(step.state).isdisjoint(nodes(*given.values())):
        return Opinion("disagrees", "The inverse does not give the state from the next one alone.")
    values = ((leaf, given[leaf.value]) for leaf in step.state)
    return _of_inverse(step, tuple(as_vector(x) if v.kind is Kind.VECTOR else x for v, x in values))


@lru_cache(maxsize=1024)
def _of_inverse(step: BareRule, inverse: tuple[Expr, ...]) -> Opinion:
    def sides(point: Point) -> tuple[Array, Array]:
        return point.moved(step.following, point(*step.updates))(*inverse), point(*step.state)

    images = dict(zip(step.following, step.updates, strict=True))
    round_trip = [substitute(value, images) for value in inverse]
    opinion = survey("the inverse", Sampler(step, inverse, {}, False), sides, round_trip)
    proof = partial(_proof_of_inverse, round_trip, step.state)
    return replace(opinion, proof=proof) if opinion.status == "agrees" else opinion


def _proof_of_inverse(round_trip: Sequence[Expr], state: Sequence[Expr]) -> str | None:
    proved = "The checker proved the inverse, for every d and every objective."
    return proved if reduces_to(round_trip, state) else None
