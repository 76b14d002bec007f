"""The certificate for a run that has been scored or refused: its numbers and its words."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pbverify.bounds.kl import relaxations
from pbverify.bounds.tails import rate
from pbverify.certification import advice, assumptions
from pbverify.certification.baselines import baselines, held_out_bound
from pbverify.certification.certificate import Assumption, Certificate, Refusal
from pbverify.certification.dynamics.base import Account, Story
from pbverify.certification.plan import Plan
from pbverify.certification.predictor import Predictor
from pbverify.certification.request import Request
from pbverify.certification.scoring import Score, certified_losses, history, mean_loss
from pbverify.certification.settings import listed
from pbverify.certification.setup import Setup
from pbverify.certification.task import Task
from pbverify.data.preparation import CLIP

DATA = "Data"  # the label of the one paragraph that depends on how the rows were given


def issued(setup: Setup, plan: Plan, course: Any, best: Score) -> Certificate:
    dynamics, task, ending, problem = setup.dynamics, setup.task, best.ending, setup.task.problem
    injective, account = dynamics.injectivity(course, ending), dynamics.account(course, ending)
    settings = _settings(setup, plan, account, best)
    arrays = _arrays(setup, best)
    classes = None if problem.classes is None else problem.classes.tolist()
    return Certificate(
        **_shared(setup),
        seed=best.draw.seed,
        injectivity=injective.grade,
        assumptions=(
            *_unless_needless(injective),
            *account.assumptions,
            *assumptions.statistical(setup, plan),
            *account.differences,
        ),
        settings=settings,
        bound=best.bound,
        empirical_risk=best.risk,
        terms=best.terms,
        advice=advice.on_bound(dynamics, course, best),
        comparisons=_comparisons(setup, best, account),
        class_bounds=_class_bounds(task, plan, best) if task.settings.by_class else None,
        history=history(dynamics, best),
        params=problem.model.unflatten(arrays["final"]),
        initial_params=problem.model.unflatten(arrays["initial"]),
        story=(
            *_opening(setup),
            ("Training", "\n".join(_training(setup, plan, settings))),
            ("Prior", _prior(setup, settings)),
            *account.story,
            _seed(task, best.draw.seed),
        ),
        _arrays=arrays,
        _predictor=Predictor(
            setup.name, setup.request.intercept, classes, setup.prepared, problem.fixed
        ),
    )


def refused(setup: Setup, course: Any, refusal: Refusal) -> Certificate:
    injective = refusal.injectivity or setup.dynamics.injectivity(course, None)
    return Certificate(
        **_shared(setup),
        seed=setup.task.seed,
        injectivity=injective.grade,
        assumptions=_unless_needless(injective),
        settings={},
        reason=refusal.reason,
        story=(*_opening(setup), _seed(setup.task, setup.task.seed)),
    )


def _shared(setup: Setup) -> dict[str, Any]:
    return {
        "m": setup.task.m,
        "delta": float(setup.task.settings.delta),
        "risk_name": advice.risk_name(setup.task),
        "_formula": setup.dynamics.formula,
    }


def _unless_needless(injective: Assumption) -> tuple[Assumption, ...]:
    return () if injective.grade == "not needed" else (injective,)


def _settings(setup: Setup, plan: Plan, account: Account, best: Score) -> dict[str, Any]:
    given = setup.task.settings
    hyper = {k: "schedule" if callable(v) else float(v) for k, v in plan.hyper.items()}
    return {
        "model": setup.name,
        "hyper": hyper | {k: v for k, v in (given.hyper or {}).items() if isinstance(v, str)},
        setup.dynamics.clock: best.ending.stop,
        "sigma": best.draw.start.given,
        "prior": best.prior.given,
        "batch_size": setup.task.batch_size,
        "volume": account.route,
        "start": setup.dynamics.start,
        "candidates": plan.total,
        "seeds": listed("seed", given.seed) or [best.draw.seed],
        **account.settings,
    }


def _arrays(setup: Setup, best: Score) -> dict[str, np.ndarray]:
    """The weights are "initial" and "final", and another variable v is "initial.v" and so on."""
    weights, centre = setup.dynamics.space.weights, setup.task.centre
    states = {"initial": best.ending.initial, "final": best.ending.final}
    arrays = {
        when if variable == weights else f"{when}.{variable}": values
        for when, state in states.items()
        for variable, values in state.items()
    }
    return {**arrays, **setup.task.problem.fixed, **({} if centre is None else {"centre": centre})}


def _comparisons(setup: Setup, best: Score, account: Account) -> dict[str, float]:
    task, found = setup.task, dict(account.comparisons)
    choices = math.prod(setup.other_choices.values())  # which were made on the certified rows
    if task.problem.test_rows is not None:
        weights = best.ending.final[setup.dynamics.space.weights]
        losses = task.problem.model.losses(weights, task.problem.test_rows)
        found["test_risk"] = float(np.mean(np.asarray(losses)))
    if task.tail.statement is None:
        found |= relaxations(best.risk, rate(math.fsum(best.terms.values()), task.m))
        if task.settings.split is not None and task.centre is not None:
            losses = certified_losses(setup.dynamics, task.centre)
            found["hold_out_bound"] = held_out_bound(losses, task.settings.delta, choices)
    if task.settings.baselines:
        found |= baselines(task, choices)
    return {name: value for name, value in found.items() if math.isfinite(value)}


def _class_bounds(task: Task, plan: Plan, best: Score) -> dict[str, float]:
    """The theorem again for each class, given the labels and the other classes' rows.

    The rows of a class are then independent draws from it, and the run's terms are the same.
    """
    y, classes = task.problem.rows[1][task.certified].ravel(), task.problem.classes
    present, bounds = np.unique(y), {}
    for label in present:
        losses, name = best.losses[y == label], label if classes is None else classes[label]
        choices = plan.total * len(present)
        confidence = task.tail.confidence(len(losses), task.settings.delta, choices)
        nats = best.terms["prior"], best.terms["volume"], confidence
        bounds[str(name.item())] = task.tail.bound(mean_loss(task, losses), nats, len(losses))
    return bounds


def _opening(setup: Setup) -> Story:
    request, problem = setup.request, setup.task.problem
    rivals = f"\nthe best of {', '.join(map(str, request.models))}" * (len(request.models) > 1)
    trains_on_it = problem.model.model.objective is not None
    paragraphs = (
        *setup.dynamics.opening,
        (DATA, _data(request)),
        ("Preparation", "\n".join(_preparation(setup))),
        ("Model", f"{problem.description}, {setup.task.dimension:,} weights{rivals}"),
        ("Objective", f"the mean of {problem.objective} over a batch" * trains_on_it),
    )
    return tuple((label, text) for label, text in paragraphs if text)


def _data(request: Request) -> str:
    source, columns = request.source, request.data.x.columns
    parts = [
        source.name,
        f"{len(request.data):,} rows",
        f"{len(columns):,} features" if columns else "",
        source.target and f"target {source.target}",
    ]
    return "\n".join([", ".join(filter(None, parts)), *request.data.notes])


def _preparation(setup: Setup) -> Iterator[str]:
    prepared, problem = setup.prepared, setup.task.problem
    if prepared.normalize == "rows":
        yield "each row centred and scaled to unit norm"
    if prepared.normalize == "columns":
        yield f"numbers standardised and clipped at {CLIP:g} standard deviations"
    if "category lists" in assumptions.fitted(prepared):
        yield "an indicator for each category that recurs in the rows set aside"
    yield from prepared.gap_notes(setup.request.data.x)
    if problem.builtin and problem.classes is None:
        unit = "" if prepared.target_unit == 1 else f"/{prepared.target_unit:.6g}"
        yield f"regression: the loss is min(1, (error{unit})^2)"


def _training(setup: Setup, plan: Plan, settings: Mapping[str, Any]) -> Iterator[str]:
    rows, size = setup.task.rows, settings["batch_size"]
    steps = settings.get("steps")
    length = f"to t = {settings['horizon']:g}" if steps is None else f"{steps:,} steps"
    batches = f"in batches of {size:,}" if size < rows else "at once"
    start = {"rest": ", from rest", "staged": ", with a staged start"}.get(settings["start"], "")
    yield f"{length} on {rows:,} rows {batches}{start}"
    values = {**settings["hyper"], "sigma": settings["sigma"]}
    yield ", ".join(f"{name} = {_number(value)}" for name, value in values.items())
    if names := assumptions.tuned(setup, plan):
        yield f"chosen on trial draws: {', '.join(names)}"


def _prior(setup: Setup, settings: Mapping[str, Any]) -> str:
    task, positive = setup.task, setup.dynamics.space.positive & set(setup.dynamics.space.shapes)
    centre = "0" if task.centre is None else "the given weights"
    if task.settings.split is not None:
        centre = "weights trained on the rows set aside"
    lines = [f"Gaussian around {centre}, of width {_number(settings['prior'])}"]
    if positive:
        lines.append(f"folded onto positive values for {', '.join(sorted(positive))}")
    if assumptions.has_unused_values(task):
        lines.append(assumptions.UNUSED_VALUES)
    return "\n".join(lines)


def _number(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _seed(task: Task, best: int) -> tuple[str, str]:
    """All the seeds are listed, since the first picks the batches and the rows set aside."""
    seeds = listed("seed", task.settings.seed)
    others = f" (repeat the run with {','.join(map(str, seeds))})" if len(seeds) > 1 else ""
    return "Seed", f"{best}{others}"
