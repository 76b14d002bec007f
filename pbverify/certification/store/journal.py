"""Checkpoints. They only save time: whatever is missing or damaged is computed again."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from pbverify.certification.store.folder import write_whole
from pbverify.data.archive import pack, unpack
from pbverify.data.dataset import digest
from pbverify.errors import InputError
from pbverify.numeric.devices import from_first_host, is_first_host

INTERVAL = 2.0  # seconds of work that a crash may lose, where saving is quick
_WORK_PER_SAVE = 50  # so that saving takes at most a fiftieth of the time


class Journal:
    """Arrays kept under a key that stands for all that they were computed from."""

    def __init__(self, folder: Path | None = None, scope: object = None) -> None:
        self.folder, self._scope = folder, scope
        self._next = time.monotonic() + INTERVAL

    @property
    def due(self) -> bool:
        return self.folder is not None and time.monotonic() >= self._next

    def within(self, part: object) -> "Journal":
        return Journal(self.folder, [self._scope, part])

    def key(self, *parts: object) -> str:
        return digest(self._scope, *parts) if self.folder else ""

    def restore(self, key: str) -> list[np.ndarray] | None:
        if self.folder is None:
            return None
        content = b""
        if is_first_host():  # the others may not see the folder
            with suppress(OSError):
                content = (self.folder / f"{key}.npz").read_bytes()
        try:
            return list(unpack(from_first_host(content), key).values()) or None
        except InputError:
            return None

    def save(self, key: str, arrays: Sequence[object]) -> None:
        if self.folder is None or not is_first_host():
            return
        began = time.monotonic()
        content = pack({str(index): np.asarray(array) for index, array in enumerate(arrays)})
        write_whole(self.folder / f"{key}.npz", content)
        now = time.monotonic()
        self._next = now + max(INTERVAL, _WORK_PER_SAVE * (now - began))


NO_JOURNAL = Journal()
