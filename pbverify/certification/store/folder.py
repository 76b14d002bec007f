"""The folder that `out` names. A file in it is either whole or absent, whenever the run dies.

The seed is written before any training, and kept until the result is. So running an interrupted
request again continues the same attempt, and never draws a second one.
"""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from pbverify.errors import InputError

RECORD, REPORT = "certificate.json", "report.html"
WEIGHTS, SETTINGS, ROWS = "weights.npz", "settings.npz", "rows.npz"
UNFINISHED = "unfinished"
_FILES = (WEIGHTS, SETTINGS, ROWS, REPORT, RECORD)  # the record last: it marks a finished run
_CLAIM = "run.json"


class CannotWrite(InputError):
    """The disk failed, not the request, so the run stays ready to resume."""


@dataclass(frozen=True)
class Claim:
    request: dict[str, str]  # a digest of each part
    seed: int
    replaces: bool = False  # an earlier run was discarded for this one


@contextmanager
def claimed(folder: Path, wish: Claim, overwrite: bool) -> Iterator[Claim]:
    """Hold the folder for a run. The claim is the stored one where the run is a resumption."""
    work = folder / UNFINISHED
    with _writing(folder):
        refuse_to_overwrite(folder, overwrite)
        work.mkdir(parents=True, exist_ok=True)
        lock = FileLock(work / "lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"another run is writing to {folder}. Wait for it, or choose another folder."
            ) from None
    try:
        refuse_to_overwrite(folder, overwrite)  # one may have finished before the lock was won
        claim, is_new = _stake(folder, wish, overwrite)
        try:
            yield claim
        except InputError as error:
            if is_new and not isinstance(error, CannotWrite):  # nothing was learnt from this seed
                shutil.rmtree(work, ignore_errors=True)
            raise
        shutil.rmtree(work, ignore_errors=True)
    finally:
        lock.release()


def commit(folder: Path, files: Mapping[str, bytes]) -> None:
    """An earlier result stays whole until all of the new one is on the disk."""
    for name, content in files.items():
        write_whole(folder / UNFINISHED / name, content)
    with _writing(folder):
        (folder / RECORD).unlink(missing_ok=True)
        for name in _FILES:
            if name in files:
                os.replace(folder / UNFINISHED / name, folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
        _sync(folder)


def write_whole(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{path.name}.partial")
    with _writing(path.parent.parent):
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
        _sync(path.parent)


def refuse_to_overwrite(folder: Path, overwrite: bool) -> None:
    work = folder / UNFINISHED
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the results.")
    resumable = (work / _CLAIM).exists()
    if work.exists() and not resumable and set(os.listdir(work)) - {"lock", f"{_CLAIM}.partial"}:
        raise InputError(f"{work} was not left by a run. Move it, or choose another folder.")
    present = [name for name in _FILES[::-1] if os.path.lexists(folder / name)]
    if overwrite or not present or (resumable and RECORD not in present):
        return
    raise InputError(
        f"{folder} already holds {'a finished run' if RECORD in present else present[0]}. Choose "
        "another folder, or replace it with --overwrite (overwrite=True in Python). A second "
        "attempt at the same problem must be counted in candidates."
    )


def _stake(folder: Path, wish: Claim, overwrite: bool) -> tuple[Claim, bool]:
    path = folder / UNFINISHED / _CLAIM
    interrupted = path.exists()
    if interrupted:
        try:
            stored = Claim(**json.loads(path.read_bytes()))
            changed = [part for part in wish.request if stored.request[part] != wish.request[part]]
            seed = int(stored.seed)
        except (OSError, ValueError, TypeError, KeyError):
            changed = ["record, which is damaged"]
        if not changed:
            return Claim(wish.request, seed, bool(stored.replaces)), False
        if not overwrite:
            raise InputError(
                f"{folder} holds an interrupted run that differs from this one in its "
                f"{' and '.join(changed)}. Repeat its command to finish it, choose another folder, "
                "or discard it with --overwrite (overwrite=True in Python)."
            )
    claim = Claim(wish.request, wish.seed, interrupted or (folder / RECORD).exists())
    write_whole(path, json.dumps(asdict(claim)).encode())
    return claim, True


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotWrite(
            f"cannot write to {folder}: {error.strerror or error}. Make room or allow writing "
            "there, and repeat the command: it resumes the same run."
        ) from None


def _sync(folder: Path) -> None:
    """Make a renaming survive a power cut, where the system offers that."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
