"""One thread for LAPACK, while a run factorises matrices that are too small to share out.

Its idle threads spin. They then take the cores that XLA's threads need, and on a busy machine they
wait for one another: a QR factorisation of 1,280 x 640 took ten times the processor time.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module

from threadpoolctl import ThreadpoolController

_LARGEST_UNSHARED = 2048  # the side of a matrix

# The limit is the whole process's, so the first run to come sets it and the last to go lifts it.
_lock, _limit = threading.Lock(), ExitStack()
_runs = 0


@contextmanager
def lapack_threads_for(side: int) -> Iterator[None]:
    global _runs
    if side > _LARGEST_UNSHARED:
        yield
        return
    with _lock:
        if not _runs:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _runs += 1
    try:
        yield
    finally:
        with _lock:
            _runs -= 1
            if not _runs:
                _limit.close()


@cache
def _controller() -> ThreadpoolController:
    import_module("scipy.linalg")  # JAX calls its LAPACK, which must be loaded to be found
    return ThreadpoolController()
