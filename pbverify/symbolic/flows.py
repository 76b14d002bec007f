"""Whether the paths of a flow can meet. They cannot where its field is locally Lipschitz."""

from contextlib import suppress

from pbverify.algebra.atoms import STAIRS
from pbverify.algebra.cases import Case
from pbverify.algebra.limits import Stalled, time_limit
from pbverify.algebra.ratio import Ratio
from pbverify.rules.analysis import Injectivity
from pbverify.rules.domain import requirements
from pbverify.rules.expr import ONE, Expr, name, names_in
from pbverify.rules.printing import show
from pbverify.symbolic.assumptions import objectives
from pbverify.symbolic.continuity import has_bounded_derivative, is_continuous
from pbverify.symbolic.jacobian import Jacobian
from pbverify.symbolic.lipschitz import Lipschitz
from pbverify.symbolic.translation import Translation


def of_flow(translation: Translation) -> Injectivity:
    rule, rates = translation.rule, list(translation.rule.updates.values())
    if not _is_built_of_lipschitz_parts(translation):
        algebra, moving = translation.algebra, frozenset(translation.state.values())
        case = Case(algebra, algebra.signs, moving=moving)
        if not all(is_continuous(translation(rate), case) for rate in rates):
            raise Stalled("the field may jump or be undefined, and there paths can merge")
        if not has_bounded_derivative(Jacobian(translation).systems[0], moving):
            raise Stalled("the field's derivative may be unbounded, and there paths can merge")
    inverse = ("follow the same field backwards in time",)
    if all(_is_bounded_in_time(translation, rate) for rate in rates):
        reason = f"The field is locally Lipschitz for every {objectives(rule)} objective"
        is_confined = any(map(rule.reads_state, rule.assumptions))
        reason += ", so two paths never meet" + " while they keep to the assumptions" * is_confined
        return Injectivity("always", f"{reason}.", inverse=inverse)
    timed = [show(needed) for needed in requirements(*rates) if rule.clock in names_in(needed)]
    return Injectivity(
        "conditional",
        "The field may be undefined or unbounded at some time, and there all paths can meet. "
        "Between such times it is locally Lipschitz.",
        proviso=f"{' and '.join(timed) or 'the field is bounded'} from the start to the end",
        inverse=inverse,
    )


def _is_built_of_lipschitz_parts(translation: Translation) -> bool:
    """Near each state, the factors of a product are bounded, so the limits on them are met."""
    rule = translation.rule
    lipschitz = Lipschitz(translation, [rule.before(v) for v in rule.state])
    with suppress(Stalled), time_limit(share=0.5):
        for rate in rule.updates.values():
            lipschitz.of(rate)
        return not lipschitz.has_pole
    return False


def _is_bounded_in_time(translation: Translation, rate: Expr) -> bool:
    """Whether it is continuous up to both ends of each stretch of time between its jumps."""
    algebra, clock = translation.algebra, translation.rule.clock
    if clock not in names_in(rate) or not rate.args:
        return True
    if rate.op in ("+", "-", "*", "neg", "fill", "sum", "grad", "function"):
        return all(_is_bounded_in_time(translation, arg) for arg in rate.args)
    if rate.op == "/" and rate.args[0] is not ONE:
        return all(_is_bounded_in_time(translation, x) for x in (rate.args[0], ONE / rate.args[1]))
    value, time = translation(rate), frozenset(translation(name(clock)).variables)
    stairs = {  # each is constant on a stretch, and nothing more is known of it at the ends
        v: algebra.symbol(name(f"stair {v}"), algebra.signs(Ratio.variable(v)))
        for v in algebra.having(algebra.within(value), *STAIRS)
    }
    case = Case(algebra, algebra.signs, moving=time | {*translation.state.values()})
    return is_continuous(algebra.replace(value, stairs), case, may_jump_in=time)
