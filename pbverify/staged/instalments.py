"""How the Gaussian start is handed out: when, in what shares, and from which random numbers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import numpy as np
from scipy.special import ndtri

from pbverify.errors import InputError


def one_way(*parts: object) -> int:
    """A seed from which no other seed made from these parts can be worked out."""
    return int.from_bytes(sha256(repr(parts).encode()).digest())


def standard_normal(seed: int, stage: int, size: int) -> np.ndarray:
    """z_j. NumPy promises to keep the raw bits from release to release, unlike its own normals."""
    bits = np.random.PCG64(one_way("kick", seed, stage)).random_raw(size)
    return ndtri(((bits >> np.uint64(12)) + 0.5) * 2.0**-52)


@dataclass(frozen=True, eq=False)
class Instalments:
    """All of it is fixed before any kick is drawn. The tables have a row for each kick."""

    times: tuple[int, ...]  # t_j, the step that kick j comes before: from 0 to the last step
    sizes: tuple[int, ...]  # of the tensors, which are the tables' columns
    shares: np.ndarray  # b_j^2/sigma^2
    survival: np.ndarray  # gamma_j, how much of a kick weight decay leaves at the end
    trust: float  # the part of its estimate of the kicks that a rehearsal acts on

    def __post_init__(self) -> None:
        shape = (len(self.times), len(self.sizes))
        tables = self.shares, self.survival
        if not (
            self.times[:1] == (0,)
            and list(self.times) == sorted(set(self.times))
            and all(t.shape == shape and np.all((t > 0) & np.isfinite(t)) for t in tables)
            and np.all(np.abs(self.shares.sum(axis=0) - 1) < 1e-14)
            and np.all(self.survival[-1] == 1)
            and np.isfinite(self.trust)
        ):
            raise InputError(
                "the stages must rise from step 0, with positive shares that sum to 1 for each "
                "tensor, and a last kick that is not rescaled."
            )

    @property
    def stages(self) -> int:
        """J. There is one kick more than there are stages of training."""
        return len(self.times) - 1

    def remaining(self, j: int) -> np.ndarray:
        """V_j/sigma^2, the share of kick j and all the later ones."""
        return self.shares[j:].sum(axis=0)

    def spread(self, per_tensor: np.ndarray) -> np.ndarray:
        return np.repeat(per_tensor, self.sizes)

    def squares(self, vector: np.ndarray) -> list[float]:
        """The sum of squares of each tensor."""
        parts = np.split(vector, np.cumsum(self.sizes)[:-1])
        return [float(np.sum(np.square(part))) for part in parts]

    @property
    def steps_in_all(self) -> int:
        """Of the run and its rehearsals."""
        return self.times[-1] + sum(self.times[-1] - time for time in self.times)

    def to_json(self) -> dict[str, Any]:
        tables = {"shares": self.shares.tolist(), "survival": self.survival.tolist()}
        return {"times": list(self.times), **tables, "trust": self.trust}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], sizes: Sequence[int]) -> "Instalments":
        try:
            tables = (np.array(stored[name], np.float64) for name in ("shares", "survival"))
            times, trust = tuple(map(int, stored["times"])), float(stored["trust"])
            shares, survival = tables
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"the recorded stages cannot be read: {error!r}") from None
        return cls(times, tuple(sizes), shares, survival, trust)
