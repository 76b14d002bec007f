"""One run of the compiled loop, a chunk of steps at a time, with its checkpoints."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from pbverify.certification.densities import Arrays, Density
from pbverify.certification.dynamics.base import Ending
from pbverify.certification.dynamics.hyper import Table
from pbverify.certification.dynamics.injectivity import Argument
from pbverify.certification.dynamics.system import NumericRule
from pbverify.certification.plan import Draw, Plan
from pbverify.certification.scoring import MOST_POINTS
from pbverify.certification.store.journal import NO_JOURNAL, Journal
from pbverify.certification.task import Stream, generator
from pbverify.numeric import rest
from pbverify.numeric.run import Carry, Program, begin, run_chunk

Observer = Callable[[Ending], list[float]]

_SAMPLED_ROWS = 2048  # the risk on all rows, at every point, could cost more than the run


@dataclass(frozen=True)
class TrackedCourse:
    """All of a run that is fixed before its start is drawn."""

    plan: Plan
    times: np.ndarray  # at which the steps begin, and the last one ends
    table: Table
    argument: Argument
    program: Program
    resting: Arrays  # the start of the variables that are not drawn


@dataclass(frozen=True)
class Launch:
    """All that is random in one run."""

    drawn: Arrays
    widths: Arrays
    key: jax.Array  # of the probes


class StepFailed(Exception):
    def __init__(self, carry: Carry) -> None:
        self.carry = carry  # with the state before that step


def launch(start: Density, source: np.random.Generator) -> Launch:
    drawn = start.draw(source)
    bits = jnp.asarray(source.integers(2**32, size=2, dtype=np.uint32))
    return Launch(drawn, start.widths, jax.random.wrap_key_data(bits, impl="threefry2x32"))


def launch_of(draw: Draw) -> Launch:
    """The draws under one seed follow one another in its stream."""
    source = generator(draw.seed, Stream.START)
    for _ in range(draw.index):
        launch(draw.start, source)
    return launch(draw.start, source)


def follow(
    system: NumericRule,
    course: TrackedCourse,
    start: Launch,
    stage: str,
    journal: Journal = NO_JOURNAL,
    observe: Observer | None = None,
) -> Iterator[Ending]:
    """The run at each of the plan's stops in turn. Raises `StepFailed`."""
    initial, stops, progress = course.resting | start.drawn, course.plan.stops, system.task.progress
    context = system.context(system.data, jax.device_put(start.widths), start.key)
    carry, total = begin(course.program, initial), len(course.times) - 1
    points: list[list[float]] = []
    run = journal.key(stage, *_identity(system, course, initial)) if journal.folder else ""
    for stop in stops:
        end = int(np.searchsorted(course.times, stop))
        count = max(1, (MOST_POINTS - 1) // len(stops)) if observe else 1
        marks = np.linspace(int(carry.k), end, count + 1).round().astype(int)
        key = journal.key(run, end)
        if saved := journal.restore(key):
            points = saved.pop().tolist()
            carry = jax.tree.unflatten(jax.tree.structure(carry), map(jnp.asarray, saved))
        while (done := int(carry.k)) < end:
            progress(stage, done, total)
            if observe and done in marks:
                points.append(observe(ending_at(system, course.times[done], initial, carry)))
            reach = int(marks[marks > done][0])
            carry = run_chunk(course.program, carry, course.table, reach, context)
            if int(carry.failure):
                raise StepFailed(carry)
            if journal.due or int(carry.k) == end:
                journal.save(key, [*jax.tree.leaves(carry), points])
        progress(stage, end, total)
        yield ending_at(system, stop, initial, carry, tuple(points))


def ending_at(
    system: NumericRule,
    time: float,
    initial: Arrays,
    carry: Carry,
    points: Sequence[list[float]] = (),
) -> Ending:
    readings = {name: float(value) for name, value in carry.tallies.items()}
    volume = readings.pop("volume")
    if carry.basis is not None:
        volume += float(rest.final_charge(np.asarray(carry.basis[system.weights])))
    final = {variable: np.array(value) for variable, value in carry.state.items()}
    readings["round_trip_error"] = float(carry.round_trip_error)
    return Ending(time, initial, final, volume, points, readings)


def observer(system: NumericRule, draw: Draw) -> Observer:
    rows, problem = system.task.certified, system.task.problem
    if len(rows) > _SAMPLED_ROWS:
        rows = np.random.default_rng(0).choice(rows, _SAMPLED_ROWS, replace=False)
    sample = jax.device_put(tuple(part[rows] for part in problem.rows))

    def observe(now: Ending) -> list[float]:
        losses = np.asarray(problem.model.losses(now.final[system.weights], sample))
        drawn = draw.start.log_density(now.initial)
        with np.errstate(all="ignore"):
            risk = float(losses.mean())
        prior_terms = [drawn - prior.log_density(now.final) for prior in draw.priors]
        return [now.stop, risk, now.volume, *prior_terms]

    return observe


def _identity(system: NumericRule, course: TrackedCourse, initial: Arrays) -> Iterator[object]:
    """What a checkpoint depends on beyond the request. Sample outputs identify the user's code."""
    task, weights = system.task, initial[system.weights]
    yield from (task.rows, course.program.route, course.program.round_trip, task.disturbance)
    yield from (*initial.values(), *(course.table[name] for name in sorted(course.table)))
    yield from (np.asarray(matrix.apply(weights)) for matrix in system.matrices.values())
    if not task.problem.builtin:
        yield np.asarray(jax.jit(jax.grad(task.problem.model.objective))(weights, task.some_rows))
