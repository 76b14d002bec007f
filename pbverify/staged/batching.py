"""Which rows each step trains on. It is fixed by a seed that the kicks do not use."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from pbverify.staged.instalments import one_way

_USUAL_BATCH = 200


def usual_batch_size(rows: int, steps_are_given: bool) -> int:
    """Small batches make tuning cheap, but given steps on few rows are meant for all of them."""
    return rows if rows <= (2048 if steps_are_given else 512) else _USUAL_BATCH


@dataclass(frozen=True)
class Batching:
    rows: int
    size: int
    every_epoch: bool  # shuffle again, and not just once
    seed: int

    @property
    def per_epoch(self) -> int:
        return ceil(self.rows / self.size)

    @property
    def reshuffles(self) -> bool:
        return self.every_epoch and self.per_epoch > 1

    def epoch(self, number: int) -> np.ndarray:
        """The rows of each batch. The last batch wraps round to the first rows."""
        if self.per_epoch == 1:
            return np.arange(self.rows)[None]
        stream = np.random.PCG64(one_way("shuffle", self.seed, number * self.every_epoch))
        order = np.argsort(stream.random_raw(self.rows), kind="stable")
        return np.resize(order, (self.per_epoch, self.size))
