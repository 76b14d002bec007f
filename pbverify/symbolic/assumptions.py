"""What a formula takes for granted, in words."""

from pbverify.algebra.limits import Stalled
from pbverify.rules.domain import requirements, switches
from pbverify.rules.expr import OF_OBJECTIVE, UNKNOWNS, Expr, contains, names_in, nodes
from pbverify.rules.printing import printed_size, show
from pbverify.rules.rule import Rule
from pbverify.symbolic.translation import Translation

_MAX_QUOTED_SIZE = 300


def objectives(rule: Rule, quadratic: bool = False) -> str:
    """The objectives that a result covers. The derivative of a Hessian product needs one more."""
    has_hessian = any(contains(update, "hess") for update in rule.updates.values())
    return "quadratic" if quadratic else "C^3" if has_hessian else "C^2"


def stated(rule: Rule, quadratic: bool) -> tuple[str, ...]:
    positive = [h for h in rule.hyperparameters if h not in rule.real]
    kind = objectives(rule, quadratic)
    return (
        *([f"{', '.join(positive)} > 0"] if positive else []),
        *(f"{matrix} is symmetric positive definite" for matrix in rule.matrices),
        *(f"{function} is C^1" for function in rule.functions),
        *(f"{potential} is C^2" for potential in rule.potentials),
        *(f"{noise} is held fixed: the formula is for each of its values" for noise in rule.noises),
        *([] if kind == "C^2" else [f"the objective is {kind}"]),
        *map(show, rule.assumptions),
    )


def needed(translation: Translation, claim: Expr) -> tuple[str, ...]:
    """What it takes, beyond the stated assumptions, for the rule and the claim to be defined."""
    rule, updates = translation.rule, translation.rule.updates.values()
    state = set(rule.state)  # a switch on constants alone is covered, ties and all
    ties = [
        s for s in switches(*updates) if not state.isdisjoint(names_in(s)) or contains(s, "next")
    ]
    added = []
    for update in updates:  # first, so that the claim's long vectors match them
        translation(update)
    for comparison in (*requirements(claim, *updates), *ties):
        value, wanted = translation.fact(comparison)
        possible = translation.algebra.signs(value)
        if not possible <= wanted:
            is_short = printed_size(comparison, rule) < _MAX_QUOTED_SIZE
            text = show(comparison, rule) if is_short else "a long expression is in its domain"
            if not possible & wanted and comparison not in ties:
                raise Stalled(f"it is defined nowhere, since it needs {text}")
            added.append(f"{text}: {_left_out(comparison)}" if comparison in ties else text)
    if any(part.op == "where" and requirements(*part.args[1:]) for part in nodes(claim)):
        added.append("each branch of the formula is defined where it is taken")
    for owner, roots in (("rule", updates), ("formula", [claim])):
        if any(part.op == "inv" and part.args[0].op != "name" for part in nodes(*roots)):
            added.append(f"the matrices that the {owner} inverts are invertible")
    if rule.implicit:
        added.append("the implicit equation has a non-singular solution next(...), on any branch")
    return tuple(dict.fromkeys(added))


def _left_out(tie: Expr) -> str:
    """A step can be differentiable at a tie, where the tie holds on a whole open set."""
    text = "where the rule switches branch, nothing is said"
    if not contains(tie, *OF_OBJECTIVE, *UNKNOWNS):
        return text
    return (
        f"{text}, even if the step is differentiable there. That can leave out an open set of "
        "states, or all of them: the gradient is 0 everywhere in a weight that is unused"
    )
