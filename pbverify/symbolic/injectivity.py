"""Whether a step is one-to-one, without which its log-determinant is not the change of density."""

from contextlib import suppress
from dataclasses import replace
from itertools import permutations

from pbverify.algebra.atoms import Algebra
from pbverify.algebra.cases import Case
from pbverify.algebra.limits import Stalled, time_limit
from pbverify.algebra.ratio import Ratio, factorise
from pbverify.errors import InputError
from pbverify.rules.analysis import Injectivity
from pbverify.rules.domain import is_truth
from pbverify.rules.expr import (
    COMPARISONS,
    Expr,
    Kind,
    as_vector,
    name,
    names_in,
    node,
    nodes,
    substitute,
)
from pbverify.rules.printing import show
from pbverify.rules.rule import Rule
from pbverify.symbolic.continuity import has_bounded_derivative, is_continuous
from pbverify.symbolic.display import Display
from pbverify.symbolic.elimination import Singular
from pbverify.symbolic.folds import find_fold
from pbverify.symbolic.gains import varying
from pbverify.symbolic.inversion import Solved, invert
from pbverify.symbolic.jacobian import Jacobian
from pbverify.symbolic.translation import Translation

_NOT_THE_DENSITY = "so log|det J| is not the change of density, and no bound follows from it"


def injectivity(rule: Rule) -> Injectivity:
    return decide_injectivity(Jacobian(Translation(rule)))


def decide_injectivity(jacobian: Jacobian) -> Injectivity:
    rule = jacobian.translation.rule
    try:
        with time_limit():
            if not rule.flow and (singular := _singular(rule)):
                return singular
            translation = Translation(rule, _box_assumptions(rule), opened=True)
            found = _of_flow(translation) if rule.flow else _of_step(translation)
    except Stalled as stall:
        found = Injectivity("unknown", f"Injectivity was not established: {stall}.")
    if not rule.flow and (found.verdict == "unknown" or found.proviso):
        with suppress(Stalled), time_limit():
            return _folding(rule) or _with_partial_fold(rule, found)
    return found


def _singular(rule: Rule) -> Injectivity | None:
    try:
        _ = Jacobian(Translation(rule)).reductions
    except Singular as singular:
        return Injectivity("never", f"det J = 0, because {singular}. The state loses its density.")
    except Stalled:
        pass
    return None


def _folding(rule: Rule) -> Injectivity | None:
    if (fold := find_fold(rule)) is None:
        return None
    state = ", ".join(rule.state)
    when = f" and every small enough {fold.step_size}" if fold.step_size else ""
    return Injectivity(
        "never",
        f"With d = 1, the objective x^2/2{when}, the states "
        f"{state if len(rule.state) == 1 else f'({state})'} = {fold.first} and {fold.second} both "
        f"go to {fold.image}. The step folds, {_NOT_THE_DENSITY}.",
    )


def _with_partial_fold(rule: Rule, found: Injectivity) -> Injectivity:
    """Say so if the step folds for one order of two hyperparameters, as Lion does for b1 < b2."""
    tests = (p for p in nodes(*rule.updates.values()) if p.op not in ("==", "!="))
    boundaries = (p for p in tests if p.op in ("sign", "abs", "min", "max", *COMPARISONS))
    deciding = {*names_in(*(p for p in boundaries if not is_truth(p.args[0])))} & {
        *rule.hyperparameters
    }
    bounded = {*names_in(*rule.assumptions)} & {*rule.hyperparameters} - rule.real
    for smaller, larger in (
        permutations(sorted(bounded), 2) if len(bounded) == 2 and deciding else ()
    ):
        order = node("<", name(smaller), name(larger))
        with suppress(InputError):
            if fold := _folding(replace(rule, assumptions=(*rule.assumptions, order))):
                return replace(found, reason=f"{found.reason} Suppose {show(order)}. {fold.reason}")
    return found


def _box_assumptions(rule: Rule) -> list[Expr]:
    """The assumptions that bound one coordinate at a time. The arguments below need a box.

    Leaving the others out proves injectivity on a larger set, which is enough.
    """
    translation = Translation(rule, [])
    algebra, kept = translation.algebra, []
    for assumption in rule.assumptions:
        value = translation.fact(assumption)[0]
        moving = varying(algebra, value)
        is_bound = len(moving) == 1 and moving[0] in algebra.changing and assumption.op != "!="
        if not moving or (is_bound and value.line_in(moving[0])):
            kept.append(assumption)
    return kept


def _of_flow(translation: Translation) -> Injectivity:
    algebra, moving = translation.algebra, frozenset(translation.state.values())
    case = Case(algebra, algebra.signs, moving=moving)
    system = Jacobian(translation).systems[0]
    if not all(
        is_continuous(translation(rate), case) for rate in translation.rule.updates.values()
    ):
        raise Stalled("the field may jump or be undefined, and there paths can merge")
    if not has_bounded_derivative(system, moving):
        raise Stalled("the field's derivative may be unbounded, and there paths can merge")
    return Injectivity(
        "always",
        "The field is locally Lipschitz for every C^2 objective, so two paths never meet.",
        inverse=("follow the same field backwards in time",),
    )


def _of_step(translation: Translation) -> Injectivity:
    algebra, rule = translation.algebra, translation.rule
    position = invert(translation)
    display = Display(translation, abbreviate=False)  # here next(x) is given, and x is sought
    needs = [step.needs for step in position.solved]
    gains = [g for n in needs for g in n.gains if not algebra.signs.is_positive(1 - g)]
    bounds = [_below_one(algebra, gain) for gain in dict.fromkeys(gains)]
    implied = {f for _, bottom in bounds for f in _unsigned_factors(algebra, bottom)}
    pivots = [f for n in needs for pivot in n.pivots for f in _unsigned_factors(algebra, pivot)]
    pivots = [pivot for pivot in dict.fromkeys(pivots) if pivot not in implied]
    moving = [pivot for pivot in pivots if varying(algebra, pivot)]
    pivots = [pivot for pivot in pivots if pivot not in moving]
    conditions = (
        *(node("<", display(top), display(bottom)) for top, bottom in bounds),
        *(_non_zero(display, pivot) for pivot in pivots),
    )
    provisos = [_cap(display(value), display(cap)) for n in needs for value, cap in n.capped]
    provisos += [f"the states are kept to {show(display.comparison(p, '!='))}" for p in moving]
    if position.inverts_gradient:
        provisos.append("the gradient is one-to-one, as for a strictly convex objective")
    is_always = not bounds and not provisos and set(pivots) <= _factors_of_det(translation)
    steps = [s for s in position.solved if not s.deferred]
    steps += [s for s in reversed(position.solved) if s.deferred]
    return Injectivity(
        "always" if is_always else "conditional",
        _reason(is_always, conditions, rule),
        conditions,
        proviso="; ".join(provisos) or None,
        needs_smooth_objective=bool(rule.implicit or bounds or provisos),
        remark=_first_step_remark(translation, pivots),
        inverse=tuple(_line(display, step) for step in steps),
        undo=() if position.inverts_gradient or position.stages else _closed_form(display, steps),
    )


def _non_zero(display: Display, value: Ratio) -> Expr:
    shown = display(value)  # k > 0 says it already
    return shown if shown.op in COMPARISONS else display.comparison(value, "!=")


def _reason(is_always: bool, conditions: tuple[Expr, ...], rule: Rule) -> str:
    if is_always:
        needs = " and ".join(show(condition, rule) for condition in conditions)
        singular = f" This needs {needs}, without which det J = 0." if needs else ""
        return f"The step can be undone one variable at a time, whatever the objective.{singular}"
    sentences = ["Under the condition, the state after the step determines the state before it."]
    for part in nodes(*conditions):
        if part.op == "smoothness":
            matrix = f"{part.value}^(1/2) H {part.value}^(1/2)" if part.value else "the Hessian"
            sentences.append(f"{show(part, rule)} bounds the norm of {matrix} everywhere.")
    return " ".join(sentences)


def _first_step_remark(translation: Translation, pivots: list[Ratio]) -> str | None:
    at_start = {translation(name("k")).variables[0]: Ratio.of(0)}
    if all(pivot.substitute(at_start) for pivot in pivots):
        return None
    return "Step k = 0 is singular, so no bound follows as it stands. Write k + 1 for k."


def _cap(value: Expr, cap: Expr) -> str:
    if value.kind is Kind.MATRIX:
        return f"no eigenvalue of {show(value)} exceeds {show(cap)}"
    size = value if value.op == "abs" else node("abs", value)
    return f"the states are kept to {show(size)} <= {show(cap)}"


def _below_one(algebra: Algebra, gain: Ratio) -> tuple[Ratio, Ratio]:
    """The two sides of gain < 1, with no division left that could fail."""
    bottom = algebra.abs(gain.denominator)
    bottom /= abs(factorise(bottom)[0])
    return gain * bottom, bottom


def _unsigned_factors(algebra: Algebra, value: Ratio) -> list[Ratio]:
    """The factors that could make `value` zero."""
    found = []
    for factor, exponent in factorise(value)[1]:
        if exponent > 0 and not algebra.signs.is_non_zero(factor):
            atom = algebra.atom_of(factor)
            found += (
                _unsigned_factors(algebra, atom.args[0]) if atom and atom.op == "abs" else [factor]
            )
    return found


def _factors_of_det(translation: Translation) -> set[Ratio]:
    """Factors whose vanishing makes det J zero at every state."""
    algebra = translation.algebra
    with suppress(Stalled):
        reduction = Jacobian(translation).reductions[0]
        gains = [gain for loop in reduction.loops for row in loop.gains for gain in row]
        scales = [reduction.scale(algebra, scalar) for scalar in (False, True)]
        poles = {
            f for value in (*gains, *scales) for f in _unsigned_factors(algebra, value.denominator)
        }
        return {f for scale in scales for f in _unsigned_factors(algebra, scale)} - poles
    return set()


def _line(display: Display, step: Solved) -> str:
    names = ", ".join(display.text(Ratio.variable(v)) for v in step.unknowns)
    if step.value is not None:
        return f"{names} = {display.text(step.value)}"
    equations = []
    for equation in step.equations:  # the terms with the unknowns on the left
        algebra = display.algebra
        moving = algebra.reaching(equation, step.unknowns)
        polynomial = (
            equation.polynomial_part()
            if algebra.reaching(equation.denominator, step.unknowns)
            else equation
        )
        known = polynomial.collect(moving).get(Ratio.of(1), Ratio.of(0))
        equations.append(f"{display.text(known - equation)} = {display.text(known)}")
    return f"{names}: the only solution of {' and '.join(equations)}"


def _closed_form(display: Display, steps: list[Solved]) -> tuple[tuple[str, Expr], ...]:
    known: dict[Expr, Expr] = {}
    for step in steps:
        if step.value is None:
            return ()
        variable, value = display(Ratio.variable(step.unknowns[0])), display(step.value)
        if any(
            display.rule.before(v) not in known for v in {*names_in(value)} & {*display.rule.state}
        ):
            return ()
        known[variable] = substitute(
            value if value.kind is variable.kind else as_vector(value), known
        )
    return tuple((variable.value, value) for variable, value in known.items())
