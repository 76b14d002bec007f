"""A run whose auxiliary state starts at rest. Only the map of the weights has a density."""

from collections.abc import Sequence
from dataclasses import replace

from pbverify.certification.certificate import Refusal
from pbverify.certification.densities import Arrays
from pbverify.certification.dynamics import routes, step_advice
from pbverify.certification.dynamics.flow import TrackedFlow
from pbverify.certification.dynamics.hyper import Table
from pbverify.certification.dynamics.injectivity import (
    Argument,
    not_injective,
    steps_meeting_conditions,
)
from pbverify.certification.dynamics.loop import TrackedCourse
from pbverify.certification.dynamics.tracked import Tracked
from pbverify.certification.plan import Plan
from pbverify.numeric import rest
from pbverify.numeric.constants import tabulate
from pbverify.numeric.run import BATCH, Program
from pbverify.numeric.volume import Route
from pbverify.rules.expr import Expr, Kind
from pbverify.rules.rule import Rule


class StepsFromRest(Tracked):
    start = "rest"
    cheap_trials = False

    def drawn_variables(self) -> Sequence[str]:
        return (self.system.weights,)

    def resting_state(self, table: Table) -> Arrays:
        state = super().resting_state(table)
        for variable, value in resting_values(self.rule).items():
            state[variable][...] = tabulate(value, table, self.task.dimension)[:1].sum()
        return state

    def start_of_other_state(self) -> str:
        if zeroed := sorted(self.space.resting - resting_values(self.rule).keys()):
            return f"{' and '.join(zeroed)} start at 0, which may not be the optimiser's start."
        return "The other state starts where the optimiser starts it."

    @property
    def needs_hessian(self) -> bool:
        return True

    def refuse_singular_step(self) -> None:
        """From rest only the map of the weights counts, and it may be regular all the same."""

    def proved_steps(self, table: Table) -> int | None:
        rule, curvatures = self.rule, self.system.curvatures
        if self.system.is_affine:
            return len(table[BATCH])
        metric = rule.matrices[0] if rule.matrices else None
        if not curvatures.known(metric):
            return None
        curvatures.add_to(table, metric)
        values = {c: tabulate(c, table, self.task.dimension) for c in rest.coefficients(rule)}
        return rest.injective_steps(rule, values, table)

    def proof(self, table: Table) -> Argument:
        evidence = (
            "The run is an affine map of its start, with a non-zero determinant."
            if self.system.is_affine
            else "From rest, Lipschitz bounds carried through all the steps show that the weights "
            "always determine their previous values."
        )
        return Argument("checked" if self.rule.implicit else "proved", evidence)

    def without_proof(self, plan: Plan, table: Table) -> Argument:
        proved = self.proved_steps(table)
        gap = "no proof covers this rule and model"
        if proved is not None:
            gap = f"the proof ends at step {proved}"
        if self.system.analysis.may_jump:
            raise not_injective(
                f"From rest, {gap}. Nor can injectivity be assumed of a rule that may jump, since "
                "no derivative shows the fold at a jump.",
                "assumed",
            )
        if self.task.settings.assume_injective:
            evidence = f"Taken on your word: from rest, {gap}, and such a run can fold."
            return Argument("assumed", evidence)
        sentences = (
            f"From rest, the weights alone must determine their start, and {gap}.",
            self.provable_step_advice(plan, table),
            "assume_injective takes it on trust.",
        )
        raise not_injective(" ".join(filter(None, sentences)), "assumed")

    def route(self, table: Table, asked: str) -> Route:
        if asked not in ("auto", "exact"):
            raise Refusal(f"A run from rest has no {asked} route. Leave volume at auto.")
        size = self.task.dimension
        return routes.exact(self.task, size * len(self.rule.state), size, "")

    def program(self, route: Route, argument: Argument) -> Program:
        """A change in the sign of det J is watched for only where injectivity is assumed."""
        program = super().program(route, argument)
        return replace(program, from_rest=True, watch_folds=argument.grade == "assumed")

    def step_sizes(self, limit: float, comfortable: float) -> tuple[float, int]:
        return 0.99 * limit, 0

    def provable_step_advice(self, plan: Plan, table: Table) -> str:
        return step_advice.provable(self, plan, table, room=0.8)

    def unavoidable_nats(self, course: TrackedCourse) -> float:
        return 0.0


class FlowFromRest(StepsFromRest, TrackedFlow):
    def proved_steps(self, table: Table) -> int | None:
        return len(table[BATCH]) if self.system.is_affine else None

    def proof(self, table: Table) -> Argument:
        return self.solved(super().proof(table))

    def without_proof(self, plan: Plan, table: Table) -> Argument:
        """Injectivity cannot be assumed if the field may jump: its divergence misses the jump."""
        always = self.system.analysis.injectivity.verdict == "always"
        if always and steps_meeting_conditions(self.system, table) == len(table[BATCH]):
            return super().without_proof(plan, table)
        return TrackedFlow.without_proof(self, plan, table)


def resting_values(rule: Rule) -> dict[str, Expr]:
    """Where a traced optimiser starts its own state, as far as that is a known constant."""
    initial = rule.origin.initial if rule.origin else {}
    values = {v: value.args[0] if value.op == "fill" else value for v, value in initial.items()}
    return {v: e for v, e in values.items() if e.kind is Kind.SCALAR and not rule.reads_state(e)}
