"""The properties that apply to a rule, run together."""

from dataclasses import dataclass
from typing import Any

from pbverify.rules.analysis import Injectivity
from pbverify.rules.expr import ZERO
from pbverify.rules.printing import show
from pbverify.symbolic.analysis import analyse
from pbverify.testing.folds import closed_inverse, invertible_judge, within
from pbverify.testing.geometry import form_judge, has_phase_space
from pbverify.testing.jacobian import logdet_judge
from pbverify.testing.matching import same_step_judge
from pbverify.testing.search import EXAMPLES, Judge, Options, Outcome, search
from pbverify.testing.subject import RuleSource, Subject
from pbverify.text import labelled
from pbverify.tracing.shapes import specialised


@dataclass(frozen=True)
class Report:
    outcomes: tuple[Outcome, ...]
    notes: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return bool(self.outcomes) and all(outcome.passed for outcome in self.outcomes)

    def to_dict(self) -> dict[str, Any]:
        properties = [
            {"name": o.name, "passed": o.passed, "counterexample": o.counterexample}
            for o in self.outcomes
        ]
        return {"passed": self.passed, "properties": properties}

    def __str__(self) -> str:
        return "\n".join([*map(str, self.outcomes), *(labelled("note", n) for n in self.notes)])


def run_suite(
    rule: object, claim: str | None, params: Any = None, examples: int = EXAMPLES, seed: int = 0
) -> Report:
    """Test the claim, or else the derived formula, and all else that the derivation asserts."""
    source = RuleSource(rule, params)
    subjects = source.subjects()
    options = Options({}, examples, seed, source.blind_spot)
    by_rule = {subject.rule: analyse(subject.rule) for subject in subjects if not subject.obstacle}
    formulas = {x: None if x.obstacle else by_rule[x.rule].formula for x in subjects}
    outcomes, notes = [], []
    for obstacle in dict.fromkeys(subject.obstacle for subject in subjects if subject.obstacle):
        notes.append(f"The code was tested as it is: it has no rule, as it uses {obstacle}.")
    if generated := [key for key in subjects[0].unknowns if key not in subjects[0].rule.matrices]:
        notes.append(f"Each case has its own {', '.join(generated)}, which the test generates.")
    if claim is not None:
        outcomes.append(search("logdet", subjects, lambda x: logdet_judge(x, claim), options))
    elif all(formulas.values()):
        outcomes.append(search("logdet", subjects, lambda x: logdet_judge(x, formulas[x]), options))
        texts = (show(specialised(f, x.rule), x.rule) for x, f in formulas.items() if f)
        notes += [f"The formula tested is the derived one: {text}" for text in dict.fromkeys(texts)]
    else:
        notes.append("No formula was derived. Give one to test with --claim.")
    if not subjects[0].rule.flow:
        found = {x: None if x.obstacle else by_rule[x.rule].injectivity for x in subjects}
        tests = {x: _invertibility(x, found[x], asked=claim is None) for x in subjects}
        if judges := {subject: judge for subject, (judge, _) in tests.items() if judge}:
            outcomes.append(search("invertible", [*judges], judges.__getitem__, options))
        notes += dict.fromkeys(note for _, note in tests.values() if note)
    if subjects[0].traced and not any(subject.obstacle for subject in subjects):
        on_trees = [source.on(shapes) for shapes in source.weights(as_given=True)]
        outcomes.append(
            search(
                "same_step",
                on_trees,
                lambda x: same_step_judge(x, x.step_as_given, x.step),
                options,
            )
        )
    if all(formula is ZERO and has_phase_space(x) for x, formula in formulas.items()):
        # Nothing asserts this of a rule, so lacking it is a finding and not a failure.
        symplectic = search("symplectic", subjects, form_judge, options)
        if symplectic.passed:
            outcomes.append(symplectic)
        elif symplectic.counterexample:
            notes.append("The rule preserves volume, but is not symplectic.")
    return Report(tuple(outcomes), tuple(notes))


def _invertibility(
    subject: Subject, found: Injectivity | None, asked: bool
) -> tuple[Judge | None, str | None]:
    """The test that applies, and a remark on it. A fold says nothing against a claimed formula."""
    rule = subject.rule
    if found is None or found.verdict in ("never", "unknown"):
        if asked:
            return invertible_judge(subject, []), None
        if found and found.verdict == "never":
            return None, (
                "The step is not injective, so even a right formula is not the change of density. "
                "Leave out --claim to see two states with one image."
            )
        return None, "Invertibility was not tested. Leave out --claim to test it."
    if found.proviso:
        return None, f"Invertibility was not tested, since it needs more: {found.proviso}"
    judge = within(found.conditions, invertible_judge(subject, closed_inverse(subject, found)))
    conditions = " and ".join(show(condition, rule) for condition in found.conditions)
    return judge, f"Invertibility was tested where {conditions}." if conditions else None
