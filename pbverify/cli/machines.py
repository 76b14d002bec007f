"""What a command sets up before JAX runs: the other hosts, and the store of compiled code.

Only the command does this. In Python both are left to the caller's own JAX settings.
"""

import argparse
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pbverify.cli.progress import CACHE_NOT_WRITTEN
from pbverify.errors import InputError

_CACHE_BYTES = 512 * 2**20  # past this, what was used least recently is deleted
_PATIENCE = 300  # seconds to wait for the other hosts to start


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--host", metavar="I/N", help="share the run among N hosts, this being the I-th, from 1"
    )
    parser.add_argument(
        "--coordinator", metavar="ADDRESS:PORT", help="where host 1 listens for the others"
    )


@contextmanager
def joined(arguments: argparse.Namespace) -> Iterator[None]:
    """Among the hosts that the flags name, if they name any."""
    if arguments.host is None and arguments.coordinator is None:
        yield
        return
    index, count, address = _placement(arguments.host, arguments.coordinator)
    import jax

    print(f"Host {index + 1} of {count}: joining the others at {address}.", file=sys.stderr)
    # This service would catch SIGTERM, and leave it to a program that asks, as this one does not.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        address,
        count,
        index,
        cluster_detection_method="deactivate",
        initialization_timeout=_PATIENCE,
        coordinator_bind_address=address,  # JAX's default is every interface
    )
    with _chatter_on_stderr():
        yield


def _placement(host: str | None, coordinator: str | None) -> tuple[int, int, str]:
    if host is None or coordinator is None:
        raise InputError(
            "--host and --coordinator go together, as in --host 1/2 --coordinator node1:7700."
        )
    place = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", host.strip())
    if not (place and 1 <= int(place[1]) <= int(place[2])):
        raise InputError(f"--host takes I/N with I from 1 to N, as in 1/2, not '{host.strip()}'.")
    address = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", coordinator.strip())
    if not (address and 0 < int(address[2]) < 2**16) or not address[1].strip("0.:[]"):
        raise InputError(
            "--coordinator takes the address at which the others reach host 1, and a port, as in "
            f"node1:7700, not '{coordinator.strip()}'."
        )
    return int(place[1]) - 1, int(place[2]), address[0]


@contextmanager
def _chatter_on_stderr() -> Iterator[None]:
    """The CPU transport greets its peers on standard output, which is for the result."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


@contextmanager
def reused_compilations() -> Iterator[None]:
    """In the user's cache folder, unless JAX's own settings name another or turn this off."""
    import jax
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    before = dict(jax.config.values)
    ours = before["jax_enable_compilation_cache"] and before["jax_compilation_cache_dir"] is None
    folder = _cache_folder() if ours else None
    if folder is None:
        yield
        return
    wanted = {
        "jax_compilation_cache_dir": str(folder),
        # Given a limit, JAX reads the whole folder at each write, and gives up if a file is gone.
        "jax_compilation_cache_max_size": -1,
        "jax_persistent_cache_min_compile_time_secs": 0,
    }

    def adopt(values: dict[str, object]) -> None:
        for name in wanted:
            jax.config.update(name, values[name])
        reset_cache()

    adopt(wanted)
    try:
        with warnings.catch_warnings():
            # A damaged entry is compiled again. The progress bar reports a failed write.
            warnings.filterwarnings("ignore", "Error reading persistent compilation")
            warnings.filterwarnings("always", CACHE_NOT_WRITTEN)
            yield
    finally:
        adopt(before)
        _trim(folder)


def _trim(folder: Path) -> None:
    """Keeps the newest entries that fit. Another command may be trimming at the same time."""
    entries = []
    for path in folder.glob("*-cache"):
        with suppress(OSError):
            status = path.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > _CACHE_BYTES:
            with suppress(OSError):
                path.unlink()


def _cache_folder() -> Path | None:
    """None where it cannot be written, or where someone else could plant code in it."""
    try:
        home = Path(os.environ.get("XDG_CACHE_HOME", ""))
        folder = (home if home.is_absolute() else Path.home() / ".cache") / "pbverify"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):
        return None
    private = os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
    return folder if private and os.access(folder, os.W_OK) else None
