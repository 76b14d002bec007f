"""What every bound assumes of the data, the model and the choices, whatever the kind of run."""

from collections.abc import Iterator
from math import log

from pbverify.certification.certificate import Assumption
from pbverify.certification.labels import COMMON
from pbverify.certification.plan import Plan
from pbverify.certification.setup import Setup
from pbverify.certification.task import Task
from pbverify.data.preparation import Preparation

UNUSED_VALUES = (
    'The values of the weights to be trained are not used: centre="params" starts from them.'
)


def statistical(setup: Setup, plan: Plan) -> Iterator[Assumption]:
    task = setup.task
    yield _loss(task)
    yield Assumption(
        "The rows are independent draws from one distribution.",
        "assumed",
        " ".join(["The bound is about new draws from it.", *_on_missing_values(setup)]),
    )
    yield Assumption(
        "The model, the features and the prior were not fitted to these rows.",
        "assumed",
        "The kinds of the columns and of the target are taken as part of the problem. "
        f"{_charge(plan)}Count any other alternatives or attempts in candidates."
        + f" {UNUSED_VALUES}"
        * has_unused_values(task),
    )
    if task.problem.classes is not None:
        yield _labels(setup, len(task.problem.classes))
    yield from _centre(setup)
    if names := tuned(setup, plan):
        yield Assumption(
            "The tuning did not see the certified start.",
            "assumed",
            f"It chose {', '.join(names)} on other draws. A recheck replays the values that it "
            "found, and takes the tuning on trust.",
        )
    if task.settings.seed is not None:
        evidence = "You gave it; leave it out for a fresh draw."
        yield Assumption("The seed was not picked by its result.", "assumed", evidence)
    if parts := fitted(setup.prepared):
        yield Assumption(
            f"The {' and the '.join(parts)} depend only on rows set aside.",
            "proved",
            f"They come from {len(setup.aside):,} random rows, which do not count towards m.",
        )


def tuned(setup: Setup, plan: Plan) -> list[str]:
    """The names of the settings that were found on trial draws."""
    tuning = plan.tuning
    others = {setup.dynamics.clock: tuning.stop is not None, "sigma": tuning.widths}
    return [*tuning.hyper, *(name for name, found in others.items() if found)]


def fitted(prepared: Preparation) -> list[str]:
    has_categories = any(column.categories is not None for column in prepared.columns or ())
    parts = {
        "scales": prepared.normalize == "columns",
        "category lists": has_categories,
        "indicators of missing values": prepared.gaps,
    }
    return [name for name, present in parts.items() if present]


def has_unused_values(task: Task) -> bool:
    values = (
        None if task.problem.builtin or task.centre is not None else task.problem.model.values()
    )
    return values is not None and bool(values.any())


def _on_missing_values(setup: Setup) -> Iterator[str]:
    data = setup.request.data
    yield from (note for note in data.notes if "labelled rows" in note)
    if gaps := setup.prepared.gap_notes(data.x):
        yield f"They may have gaps, as these do: {'; '.join(gaps)}."


def _loss(task: Task) -> Assumption:
    if task.tail.statement:
        return Assumption(task.tail.statement, "assumed", "You declared this, for all weights.")
    if task.problem.builtin:
        loss = "0-1 loss" if task.problem.classes is not None else "squared error, capped at 1"
        return Assumption("The loss lies in [0, 1].", "proved", f"It is the {loss}.")
    evidence = "It does on every row; on new ones the bound is for the loss clipped to [0, 1]."
    return Assumption("The loss lies in [0, 1].", "checked", evidence)


def _charge(plan: Plan) -> str:
    counts = [
        f"{count:,} {kind}" if count < 10**9 else f"about 10^{len(str(count)) - 1} {kind}"
        for kind, count in plan.counts.items()
        if count > 1
    ]
    nats = log(plan.total)
    return f"A choice among {' x '.join(counts)} is charged {nats:.1f} nats. " if counts else ""


def _labels(setup: Setup, count: int) -> Assumption:
    if setup.task.settings.classes:
        evidence = "You declared them, and every row has one of them."
        return Assumption(f"The {count} labels were known beforehand.", "assumed", evidence)
    evidence = "They were read off the rows; declare them with classes."
    if not (rare := len(setup.rare.rows)):
        return Assumption(f"Any such sample has the same {count} labels.", "assumed", evidence)
    evidence += (
        f" Some labels may be unseen, since {rare} of these have fewer than {COMMON} rows. Those "
        "are paid for: a row of each leaves m, and the choice of rows is charged."
    )
    statement = f"Any such sample has the same {count - rare} common labels."
    return Assumption(statement, "assumed", evidence)


def _centre(setup: Setup) -> Iterator[Assumption]:
    settings = setup.task.settings
    if setup.task.centre is not None and settings.centre is not None:
        yield Assumption(
            "The weights given as the centre never saw these rows.",
            "assumed",
            "Training on them, or choosing by them, voids the bound, and cannot be detected.",
        )
    if settings.split is not None:
        yield Assumption(
            "The prior's centre depends only on rows set aside.",
            "assumed",
            f"It was trained and tuned on {len(setup.aside):,} random rows, which do not count "
            "towards m. Any settings that you gave must not come from the other rows.",
        )
