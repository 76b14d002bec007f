"""The elimination in words, step by step, for a reader who wants to check it by hand."""

from collections.abc import Callable, Iterator

from pbverify.algebra.limits import Stalled, time_limit
from pbverify.algebra.ratio import Ratio
from pbverify.rules.expr import Expr, Kind, name
from pbverify.symbolic.display import Display, Term, add
from pbverify.symbolic.elimination import LEMMA, Reduction, Singular
from pbverify.symbolic.jacobian import Jacobian
from pbverify.symbolic.linear import Auxiliary, LinearForm, System


def explain(jacobian: Callable[[], Jacobian], formula: Expr | None) -> list[tuple[str, list[str]]]:
    """Headings, each with its lines."""
    sections: list[tuple[str, list[str]]] = []
    try:
        with time_limit():
            sections.extend(_sections(jacobian(), formula))
    except Singular as singular:
        sections.append((f"So det J = 0, because {singular}.", []))
    except Stalled as stall:
        sections.append((f"The elimination stops here: {stall}.", []))
    return sections


def _sections(jacobian: Jacobian, formula: Expr | None) -> Iterator[tuple[str, list[str]]]:
    rule, systems = jacobian.translation.rule, jacobian.systems
    display = Display(jacobian.translation)
    held = ", with next(...) held fixed on the right" if rule.implicit else ""
    yield (
        f"Differentiate{held}. Coefficients act element-wise, and each product with a matrix or "
        "sum over coordinates gets a name u.",
        _differentials(display, systems[0]),
    )
    if rule.flow:
        yield "The divergence is the sum of the traces of the diagonal blocks.", []
    else:
        yield from _elimination(display, systems[0], jacobian.reductions[0])
    if rule.implicit:
        yield (
            "By the implicit function theorem, divide by the determinant of the equations' "
            "derivative with respect to next(...).",
            _differentials(display, systems[1]),
        )
        yield from _elimination(display, systems[1], jacobian.reductions[1])
    if formula is not None:
        yield "Add up.", [display.text(formula)]


def _differentials(display: Display, system: System) -> list[str]:
    rows = [f"{row.name} = {_form(display, system, row.form)}" for row in system.equations]
    return [*(_aux(display, system, aux) for aux in system.auxiliaries), *rows]


def _elimination(
    display: Display, system: System, reduction: Reduction
) -> Iterator[tuple[str, list[str]]]:
    yield (
        "Set each output to zero and solve it for one unknown. Each pivot is a factor of det J, "
        "once for every coordinate unless it is marked scalar. Where a pivot vanishes, the "
        "result extends by continuity.",
        [
            f"{pivot.equation} for {pivot.unknown}: pivot {display.text(pivot.value)}"
            + " (scalar)" * pivot.scalar
            for pivot in reduction.pivots
            if pivot.equation != LEMMA
        ]
        + [f"no pivot is left, so take out det {display.text(x)}" for x in reduction.factors],
    )
    if reduction.remaining:
        yield "What is left is", [_aux(display, system, aux) for aux in reduction.remaining]
        lemmas = [pivot for pivot in reduction.pivots if pivot.equation == LEMMA]
        lines = [
            *(f"{', '.join(loop.names)}: a loop, which gives a logdet" for loop in reduction.loops),
            *(
                f"{p.unknown}: sums, so by {LEMMA} the factor {display.text(p.value)}"
                for p in lemmas
            ),
        ]
        heading = "This is block triangular. A u that does not feed back into itself adds nothing"
        yield (f"{heading}, which leaves" if lines else f"{heading}, and none does."), lines


def _aux(display: Display, system: System, aux: Auxiliary) -> str:
    operand = _form(display, system, aux.form)
    if aux.operator == system.algebra.ones:
        return f"{system.names[aux.unknown]} = sum({operand})"
    return f"{system.names[aux.unknown]} = {display.text(aux.operator)} @ ({operand})"


def _form(display: Display, system: System, form: LinearForm) -> str:
    def term(unknown: int, coefficient: Ratio) -> Term:
        label = system.names[unknown]
        return display.term(coefficient, name(f"[{label}]" if " " in label else label, Kind.VECTOR))

    return display.text(add(term(*item) for item in sorted(form.items(), key=lambda item: item[0])))
