"""`Task`: the model, rows and settings of a run, whatever kind of run it is."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from math import ceil

import numpy as np

from pbverify.bounds.tails import Tail
from pbverify.certification.settings import Settings
from pbverify.certification.store.journal import NO_JOURNAL, Journal
from pbverify.models.problem import Problem, Rows, row_length

Progress = Callable[[str, int, int | None], None]  # the stage, the steps done, and their total

_INSPECTED_ROWS = 16


def no_progress(stage: str, done: int, total: int | None) -> None:
    pass


class Stream(IntEnum):
    """Independent sources of randomness under one seed. Only START may shape the certified x_0."""

    START = 0
    TRIALS = 1
    BATCHES = 2
    SPLIT = 3
    PRIOR_FIT = 4
    BASELINES = 5


def generator(seed: int, stream: Stream, *branch: int) -> np.random.Generator:
    """Each `branch` of a stream is independent of the others."""
    sequence = np.random.SeedSequence(seed, spawn_key=(stream, *branch))
    return np.random.Generator(np.random.PCG64(sequence))


@dataclass(frozen=True, eq=False)
class Task:
    problem: Problem
    settings: Settings
    tail: Tail
    seed: int  # of all but the certified start
    certified: np.ndarray  # the rows that count towards m; training may use them all
    centre: np.ndarray | None = None  # of the prior and the start, as flat weights; None for 0
    progress: Progress = no_progress
    journal: Journal = NO_JOURNAL
    disturbance: str = "noise"  # the guard against rounding; a record of version 1 has another

    @property
    def dimension(self) -> int:
        return self.problem.model.size

    @property
    def rows(self) -> int:
        return len(self.problem.rows[0])

    @property
    def m(self) -> int:
        return len(self.certified)

    @property
    def batch_size(self) -> int:
        return min(int(self.settings.batch_size or self.rows), self.rows)

    @cached_property
    def batches(self) -> np.ndarray:
        """The rows of each batch: one shuffle, cut into batches. The last one wraps round."""
        if self.batch_size == self.rows:
            return np.arange(self.rows)[None]
        order = generator(self.seed, Stream.BATCHES).permutation(self.rows)
        return np.resize(order, (ceil(self.rows / self.batch_size), self.batch_size))

    @cached_property
    def some_rows(self) -> Rows:
        chosen = np.linspace(0, self.rows - 1, min(self.rows, _INSPECTED_ROWS)).astype(int)
        return self.problem.rows[0][chosen], self.problem.rows[1][chosen]

    @property
    def row_length(self) -> float:
        return row_length(self.some_rows)
