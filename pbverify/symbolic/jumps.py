"""Whether a rule's step may tear the state space."""

from pbverify.algebra.atoms import STAIRS
from pbverify.algebra.cases import Case
from pbverify.algebra.limits import Stalled, time_limit
from pbverify.rules.expr import COMPARISONS, nodes
from pbverify.rules.rule import Rule
from pbverify.symbolic.continuity import is_continuous
from pbverify.symbolic.translation import Translation


def may_jump(rule: Rule) -> bool:
    """Whether it switches on the state between branches that are not known to meet."""
    parts = nodes(*rule.updates.values())
    if not any(
        p.op in ("sign", "where", *STAIRS, *COMPARISONS) and rule.reads_state(p) for p in parts
    ):
        return False
    try:
        with time_limit():
            translation = Translation(rule)
            algebra = translation.algebra
            case = Case(algebra, algebra.signs, moving=frozenset(translation.state.values()))
            return not all(is_continuous(translation(e), case) for e in rule.updates.values())
    except Stalled:
        return True
