"""The assumptions of a run whose density is tracked, in words."""

from collections.abc import Iterator, Sequence

from pbverify.certification.certificate import Assumption, Grade
from pbverify.certification.dynamics.base import Ending
from pbverify.certification.dynamics.injectivity import STATEMENT, Argument
from pbverify.certification.dynamics.system import NumericRule
from pbverify.check import Opinion
from pbverify.numeric import implicit, response, round_trip, volume
from pbverify.rules.rule import Rule


def arithmetic(ending: Ending) -> Assumption:
    evidence = "Each step gets noise above its rounding. From the terms on, rounding is upward."
    if (withheld := ending.readings["unresolved"] - response.ALLOWANCE) > 0.05:
        evidence += (
            f" The volume term includes {withheld:,.1f} nats for steps at which the gradient did "
            "not respond to so small a move."
        )
    return Assumption("Float64 stands for real arithmetic.", "assumed", evidence)


def injectivity(system: NumericRule, argument: Argument, ending: Ending | None) -> Assumption:
    grade, evidence = argument.grade, argument.evidence
    sampled = any(matrix.root is None for matrix in system.matrices.values())
    searched = argument.needs_smooth_objective and (system.inspection.suspects or system.unknowns)
    if grade == "proved" and (sampled or searched):
        grade = "checked"  # a proof is no stronger than its premises
    if argument.round_trip and ending:
        evidence += (
            f" The largest relative error was {ending.readings['round_trip_error']:.1e}; steps are "
            f"taken to be one-to-one within the tolerance, {round_trip.TOLERANCE:g}."
        )
    return Assumption(STATEMENT, grade, evidence)


def solves(system: NumericRule, route: volume.Route) -> Iterator[Assumption]:
    if route == "solve":
        yield Assumption(
            f"No step shrinks a direction more than {volume.ASSUMED_INVERSE_NORM:,.0f} times.",
            "assumed",
            "This prices the residual of each probe's solve, which is charged.",
        )
    for name, matrix in system.matrices.items():
        grade: Grade = "checked" if matrix.root is None else "proved"
        evidence = (
            "Tested on random vectors." if matrix.root is None else "It has a Cholesky factor."
        )
        yield Assumption(f"{name} is symmetric positive definite.", grade, evidence)
    if system.rule.implicit:
        evidence = f"Each residual was below a relative {implicit.RESIDUAL_TOLERANCE:g}."
        yield Assumption("The implicit steps are solved.", "checked", evidence)


def algebra(opinions: Sequence[Opinion]) -> Iterator[Assumption]:
    if opinions:
        tested = all(opinion.status == "agrees" for opinion in opinions)
        evidence = " ".join(opinion.reason for opinion in opinions)
        yield Assumption("The algebra made no slip.", "checked" if tested else "assumed", evidence)


def differences(rule: Rule, start_of_other_state: str) -> Iterator[Assumption]:
    """Between the run and the code that its rule was traced from."""
    if rule.origin:
        sentences = [
            *rule.origin.notes,
            "The weights start at a Gaussian draw, not from a model's own initialiser.",
            *([start_of_other_state] if len(rule.state) > 1 else []),
            "It runs in float64.",
        ]
        yield Assumption("The run is the traced rule's.", "checked", " ".join(sentences))


def surrogates(ending: Ending) -> dict[str, float]:
    return {
        "frobenius_volume": ending.readings["frobenius"],
        "trace_norm_volume": ending.readings["trace_norm"],
        "steps_outside_lemma_5": ending.readings["outside"],
    }
