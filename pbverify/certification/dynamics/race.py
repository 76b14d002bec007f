"""With several devices, the draws are run side by side only to learn which has the best bound.

The best is then run again in the ordinary way, so no certificate rests on anything computed here.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pbverify.certification.certificate import Refusal
from pbverify.certification.dynamics.base import Dynamics
from pbverify.certification.dynamics.loop import TrackedCourse, ending_at, launch_of
from pbverify.certification.dynamics.system import NumericRule
from pbverify.certification.plan import Draw
from pbverify.certification.scoring import score
from pbverify.numeric import devices
from pbverify.numeric.batches import deal
from pbverify.numeric.run import Carry, Context, Program, begin, chunk_inputs, run_steps

_DATA_SHARE = 0.25  # of a device's memory, since each racer needs all the rows


def race(
    dynamics: Dynamics[TrackedCourse], system: NumericRule, course: TrackedCourse, draws: list[Draw]
) -> list[Draw]:
    width, rows = jax.device_count(), system.task.problem.rows
    if not 1 < width <= len(draws) or rows[0].nbytes > _DATA_SHARE * devices.memory():
        return draws
    context = system.context(deal(rows, system.task.batches, shared=False), {}, None)
    heats = [draws[first : first + width] for first in range(0, len(draws), width)]
    raced = [draw for heat in heats for draw in _heat(dynamics, system, course, context, heat)]
    return sorted(raced, key=lambda draw: draw.foreseen)


def _heat(
    dynamics: Dynamics[TrackedCourse],
    system: NumericRule,
    course: TrackedCourse,
    context: Context,
    heat: list[Draw],
) -> list[Draw]:
    launches = [launch_of(draw) for draw in heat + heat[-1:] * (jax.device_count() - len(heat))]
    initials = [course.resting | one.drawn for one in launches]
    lanes = [
        (begin(course.program, initial), one.widths, one.key)
        for initial, one in zip(initials, launches, strict=True)
    ]
    carries, widths, keys = jax.tree.map(lambda *leaves: jnp.stack(leaves), *lanes)
    bounds, done = [math.inf] * len(heat), 0
    for stop in course.plan.stops:
        end = int(np.searchsorted(course.times, stop))
        while done < end and not np.all(carries.failure):
            system.task.progress("Searching", done, len(course.times) - 1)
            inputs, done = chunk_inputs(course.table, done, end)
            carries = _compile(course.program)((carries, widths, keys), (inputs, done, context))
        on_host = jax.device_get(carries)
        for lane, draw in enumerate(heat):
            carry = jax.tree.map(itemgetter(lane), on_host)
            if not carry.failure:
                with suppress(Refusal):
                    ending = ending_at(system, stop, initials[lane], carry)
                    found = score(dynamics, draw, ending, course.plan.total)
                    bounds[lane] = min(bounds[lane], found.bound)
    return [replace(draw, foreseen=bound) for draw, bound in zip(heat, bounds, strict=True)]


@lru_cache(maxsize=4)
def _compile(program: Program) -> Callable[[Any, Any], Carry]:
    def run(own: Any, common: Any) -> Carry:
        (carry, widths, key), (inputs, stop, context) = own, common
        return run_steps(program, carry, inputs, stop, context._replace(widths=widths, key=key))

    return devices.side_by_side(run)
