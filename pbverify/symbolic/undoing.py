"""From the moves that undo a step to a verdict, with the conditions that the moves need."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pbverify.algebra.atoms import Algebra
from pbverify.algebra.limits import Stalled, Undefined, time_limit
from pbverify.algebra.ratio import Ratio, factorise
from pbverify.rules.analysis import Injectivity
from pbverify.rules.expr import (
    COMPARISONS,
    Expr,
    Kind,
    as_vector,
    name,
    node,
    nodes,
    substitute,
)
from pbverify.rules.printing import show
from pbverify.symbolic.assumptions import objectives
from pbverify.symbolic.contraction import uniqueness
from pbverify.symbolic.display import Display
from pbverify.symbolic.gains import KEPT, Limit, Uniqueness, is_never_below_one, varying
from pbverify.symbolic.inversion import Position, Solved, invert, may_divide_by, search
from pbverify.symbolic.lipschitz import along_a_ray, declare, near_linear
from pbverify.symbolic.stages import Stage, solved
from pbverify.symbolic.translation import Translation

_CONVEX = "the gradient is one-to-one, as for a strictly convex objective"


@dataclass(frozen=True)
class Move:
    """A line of the inverse."""

    text: str
    needs: Uniqueness = field(default_factory=Uniqueness)
    solution: tuple[Expr, Expr] | None = None  # a name and its value, if that is in closed form


def whole_step(translation: Translation) -> list[Move]:
    """By the algebra, from all the equations at once."""
    return _moves(translation, invert(translation))


def shears(translation: Translation, stages: list[Stage]) -> list[Move] | None:
    """If each stage is slope*x + offset. Only the slopes are looked at."""
    moves = [_shear(translation, stage) for stage in stages if stage.shear]
    return [move for move in moves if move] if len(moves) == len(stages) and all(moves) else None


def stage_by_stage(
    translation: Translation, stages: list[Stage], meanings: Mapping[Expr, Expr]
) -> list[Move]:
    for x, meaning in meanings.items():
        declare(translation, x, meaning)
    return [move for stage in stages for move in _undo(translation, stage, len(stages) > 1)]


def _shear(translation: Translation, stage: Stage) -> Move | None:
    if stage.shear is None:
        return None
    slope, (x,) = translation(stage.shear[0]), stage.unknowns
    if not may_divide_by(translation.algebra, slope):
        return None
    value = solved(stage.images[0], *stage.shear)
    return Move(f"{show(x)} = {_brief(value)}", Uniqueness(pivots=(slope,)), (x, value))


def _undo(translation: Translation, stage: Stage, is_part: bool) -> list[Move]:
    if move := _shear(translation, stage):
        return [move]
    algebra, options = translation.algebra, []

    def cost(moves: list[Move]) -> list[int]:
        needs = [move.needs for move in moves]
        return [
            sum(len(n.limits) for n in needs),
            sum(not algebra.signs.is_positive(1 - gain) for n in needs for gain in n.gains),
            sum(len(unsigned_factors(algebra, pivot)) for n in needs for pivot in n.pivots),
        ]

    pairs = list(zip(stage.images, stage.updates, strict=True))
    equations = " and ".join(f"{_brief(update)} = {show(image)}" for image, update in pairs)
    text = f"{', '.join(map(show, stage.unknowns))}: the only solution of {equations}"
    with suppress(Stalled), time_limit(share=0.3):
        # A radial map is one-to-one if it is so on a line through 0.
        if len(pairs) == 1:
            outer, r = along_a_ray(translation, stage.updates[0], stage.unknowns[0])
            needs = uniqueness(algebra, [translation(outer)], list(translation(r).variables))
            is_possible = not any(is_never_below_one(algebra, gain) for gain in needs.gains)
            if (
                is_possible
                and not needs.capped
                and all(may_divide_by(algebra, x) for x in needs.pivots)
            ):
                return [Move(text, needs)]
    with suppress(Stalled), time_limit(share=0.3):
        if is_part:  # otherwise the algebra has already had its try
            gaps = tuple(translation(image - update) for image, update in pairs)
            unknowns = frozenset(translation(x).variables[0] for x in stage.unknowns)
            options.append(_moves(translation, search(algebra, Position(gaps, unknowns))))
    if not options or any(cost(options[0])[::2]):
        try:
            options.append([Move(text, near_linear(translation, stage))])
        except Stalled:
            if not options:
                raise
    return min(options, key=cost)


def _brief(expr: Expr) -> str:
    return show(expr) if expr.size < 1000 else "(an expression too long to print)"


def _moves(translation: Translation, position: Position) -> list[Move]:
    display = Display(translation, abbreviate=False)  # here next(x) is given, and x is sought
    steps = [s for s in position.solved if not s.deferred]
    steps += [s for s in reversed(position.solved) if s.deferred]
    moves = []
    for step in steps:
        needs, solution = _in_words(display, step.needs), None
        if position.inverts_gradient:
            needs = replace(needs, limits=(*needs.limits, Limit(_CONVEX)))
        elif step.value is not None:
            solution = display(Ratio.variable(step.unknowns[0])), display(step.value)
        moves.append(Move(_line(display, step), needs, solution))
    return moves


def _in_words(display: Display, needs: Uniqueness) -> Uniqueness:
    limits = []
    for value, cap in ((display(value), display(cap)) for value, cap in needs.capped):
        if value.kind is Kind.MATRIX:
            limits.append(Limit("no eigenvalue of {} exceeds {}", (value, cap)))
        else:
            size = value if value.op == "abs" else node("abs", value)
            limits.append(Limit(KEPT + "{} <= {}", (size, cap)))
    return replace(needs, limits=tuple(limits), capped=())


def verdict(
    translation: Translation,
    moves: list[Move],
    meanings: Mapping[Expr, Expr],
    makes_singular: Callable[[Expr], bool],
) -> Injectivity:
    """`makes_singular` tells whether det J is zero at every state if the given value is."""
    algebra, rule = translation.algebra, translation.rule
    display = Display(translation, abbreviate=False)
    needs = [move.needs for move in moves]
    gains = [g for n in needs for g in n.gains if not algebra.signs.is_positive(1 - g)]
    bounds = [_below_one(algebra, gain) for gain in dict.fromkeys(gains)]
    implied = {f for _, bottom in bounds for f in unsigned_factors(algebra, bottom)}
    pivots = [f for n in needs for pivot in n.pivots for f in unsigned_factors(algebra, pivot)]
    pivots = [pivot for pivot in dict.fromkeys(pivots) if pivot not in implied]
    moving = [pivot for pivot in pivots if varying(algebra, pivot)]
    pivots = [pivot for pivot in pivots if pivot not in moving]
    conditions = (
        *(node("<", display(top), display(bottom)) for top, bottom in bounds),
        *(_non_zero(display, pivot) for pivot in pivots),
    )
    limits = [limit for n in needs for limit in n.limits]
    limits += [Limit(KEPT + "{}", (display.comparison(p, "!="),)) for p in moving]
    parts = {x: meaning for x, meaning in meanings.items() if x.op == "name"}
    provisos = [
        limit.words.format(*(_brief(substitute(part, parts)) for part in limit.parts))
        for limit in dict.fromkeys(limits)
    ]
    if kept := [text.removeprefix(KEPT) for text in provisos if text.startswith(KEPT)]:
        provisos = [KEPT + " and ".join(kept), *(p for p in provisos if not p.startswith(KEPT))]
    # Whether the conditions leave out nothing but steps with det J = 0.
    is_exact = not bounds and not provisos and all(makes_singular(display(p)) for p in pivots)
    needs_regular = any(n.if_regular for n in needs)
    remark = _first_step_remark(translation, pivots)
    is_unavoidable = remark or any(_may_be_unavoidable(translation, pivot) for pivot in pivots)
    has_hessian = objectives(rule) != "C^2"
    return Injectivity(
        "always" if is_exact and not is_unavoidable else "conditional",
        _exact_reason(translation, conditions, needs_regular)
        if is_exact
        else _reason(translation, conditions),
        conditions,
        proviso="; ".join([*provisos, *["det J is not 0"] * needs_regular]) or None,
        needs_smooth_objective=bool(rule.implicit or bounds or provisos or has_hessian),
        remark=remark,
        inverse=tuple(move.text for move in moves),
        undo=_closed_form(translation, moves),
    )


def _non_zero(display: Display, value: Ratio) -> Expr:
    shown = display(value)  # k > 0 says it already
    return shown if shown.op in COMPARISONS else display.comparison(value, "!=")


def _exact_reason(translation: Translation, conditions: tuple[Expr, ...], is_linear: bool) -> str:
    needs = " and ".join(show(condition, translation.rule) for condition in conditions)
    linear = " A part of it is linear, and can be undone unless det J = 0." * is_linear
    singular = f" This needs {needs}, without which det J = 0." if needs else ""
    reason = "The step can be undone one variable at a time, whatever the objective."
    return f"{reason}{linear}{singular}"


def _reason(translation: Translation, conditions: tuple[Expr, ...]) -> str:
    sentences = ["Under the condition, the state after the step determines the state before it."]
    for part in nodes(*conditions):
        if part.op == "smoothness":
            matrix = f"{part.value}^(1/2) H {part.value}^(1/2)" if part.value else "the Hessian"
            sentences.append(
                f"{show(part, translation.rule)} bounds the norm of {matrix} everywhere."
            )
    return " ".join(sentences)


def _may_be_unavoidable(translation: Translation, pivot: Ratio) -> bool:
    """Whether it may vanish at some k or d, which nobody chooses, however small the step is."""
    algebra = translation.algebra
    if not algebra.reaching(pivot, [*translation(name("k")).variables, *algebra.d.variables]):
        return False
    with suppress(Undefined):
        if "eta" in translation.rule.hyperparameters:
            no_step = {translation(name("eta")).variables[0]: Ratio.of(0)}
            return not algebra.signs.is_non_zero(algebra.replace(pivot, no_step))
    return True


def _first_step_remark(translation: Translation, pivots: list[Ratio]) -> str | None:
    at_start = {translation(name("k")).variables[0]: Ratio.of(0)}
    for pivot in pivots:
        with suppress(Undefined):
            if not translation.algebra.replace(pivot, at_start):
                advice = "" if translation.rule.origin else " Write k + 1 for k."
                return (
                    "Step k = 0 is singular: det J = 0 at k = 0, so no bound follows from the "
                    f"formula as it stands.{advice}"
                )
    return None


def _below_one(algebra: Algebra, gain: Ratio) -> tuple[Ratio, Ratio]:
    """The two sides of gain < 1, with no division left that could fail."""
    bottom = algebra.abs(gain.denominator)
    bottom /= abs(factorise(bottom)[0])
    return gain * bottom, bottom


def unsigned_factors(algebra: Algebra, value: Ratio) -> list[Ratio]:
    """The factors that could make `value` zero."""
    found = []
    for factor, exponent in factorise(value)[1]:
        if exponent > 0 and not algebra.signs.is_non_zero(factor):
            atom = algebra.atom_of(factor)
            found += (
                unsigned_factors(algebra, atom.args[0]) if atom and atom.op == "abs" else [factor]
            )
    return found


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


def _closed_form(translation: Translation, moves: list[Move]) -> tuple[tuple[str, Expr], ...]:
    known: dict[Expr, Expr] = {}
    sought = {move.solution[0] for move in moves if move.solution}
    for move in moves:
        if move.solution is None:
            return ()
        x, value = move.solution
        if not sought.intersection(nodes(value)) <= known.keys():
            return ()
        known[x] = substitute(value if value.kind is x.kind else as_vector(value), known)
    return tuple(
        (x.value, value) for x, value in known.items() if x.value in translation.rule.state
    )
