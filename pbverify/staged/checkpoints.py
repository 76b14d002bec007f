"""Checkpoints at the ends of stages. They only save time: whatever is missing is run again."""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import jax
import numpy as np

from pbverify.staged.training import Loop, Moment, train

Arrays = list[np.ndarray]


@dataclass(frozen=True)
class Checkpoints:
    save: Callable[[object, Arrays], None]  # under a name that is unique within the run
    restore: Callable[[object], Arrays | None]

    def name(self, kind: str, j: int, *inputs: np.ndarray) -> object:
        """It depends on the inputs, so that no run can take over a result of another."""
        used = () if self is NO_CHECKPOINTS else inputs
        return kind, j, *(sha256(np.ascontiguousarray(array).data).hexdigest() for array in used)

    def moment(
        self, name: object, loop: Loop, before: Moment, kick: np.ndarray, first: int, last: int
    ) -> Moment:
        """The result of `train`. Only arrays are stored, and one step shows their layout."""
        if saved := self.restore(name):
            like = train(loop, before, kick, first, first + 1)
            layout = _arrays(like)
            if layout and layout[0] == saved[0] and len(layout) == len(saved):
                leaves, structure = jax.tree.flatten(like)
                return jax.tree.unflatten(structure, map(_as_leaf, saved[1:], leaves))
        after = train(loop, before, kick, first, last)
        if self is not NO_CHECKPOINTS and (arrays := _arrays(after)):
            self.save(name, arrays)
        return after


NO_CHECKPOINTS = Checkpoints(lambda name, arrays: None, lambda name: None)


def _arrays(moment: Moment) -> Arrays | None:
    """The layout and then the leaves, or None if the state holds more than numbers and text."""
    try:
        leaves, structure = jax.tree.flatten(moment)
        if not all(isinstance(x, int | float | str) or hasattr(x, "dtype") for x in leaves):
            return None
        arrays = [np.asarray(jax.random.key_data(x) if _is_key(x) else x) for x in leaves]
    except (TypeError, ValueError, RuntimeError):  # keys with no order, or a tensor NumPy refuses
        return None
    if any(array.dtype.kind not in "biufU" for array in arrays):
        return None
    return [np.array(str(structure)), *arrays]


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _as_leaf(array: np.ndarray, like: Any) -> Any:
    if _is_key(like):
        return jax.random.wrap_key_data(jax.numpy.asarray(array), impl=jax.random.key_impl(like))
    if hasattr(like, "new_tensor"):  # PyTorch's
        return like.new_tensor(array)
    if isinstance(like, jax.Array):
        return jax.numpy.asarray(array)
    return array.item() if isinstance(like, int | float | str) else array
