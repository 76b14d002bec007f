"""One call of `certify`: its seed, and its folder if it has one."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import jax

from pbverify.certification.certificate import Certificate
from pbverify.certification.chooser import Chooser
from pbverify.certification.pipeline import issue_certificate
from pbverify.certification.precision import own_jax_settings
from pbverify.certification.request import Request
from pbverify.certification.settings import listed, true_or_false
from pbverify.certification.store import record
from pbverify.certification.store.folder import ROWS, UNFINISHED, Claim, claimed, commit
from pbverify.certification.store.journal import NO_JOURNAL, Journal
from pbverify.certification.task import Progress
from pbverify.data.dataset import digest
from pbverify.errors import InputError
from pbverify.numeric.devices import from_first_host, hosts_agree, is_first_host


def carry_out(
    request: Request,
    out: object,
    overwrite: bool,
    progress: Progress,
    chooser: Chooser | None = None,
    seed: int | None = None,
) -> Certificate:
    """Certify the request. `compare` passes its tuned values as `chooser`, and their `seed`."""
    folder, chooser = folder_of(out, overwrite), chooser or Chooser()
    seed = seed_of(request) if seed is None else seed
    with own_jax_settings():
        if jax.process_count() > 1:
            _refuse_hosts_that_differ(request, seed)
        if folder is None:
            return issue_certificate(request, seed, chooser, NO_JOURNAL, progress)
        return _recorded(request, seed, chooser, folder, overwrite, progress)


def seed_of(request: Request) -> int:
    """The first seed that was given, or else a fresh one, the same on all hosts."""
    fresh = int(from_first_host(b"%d" % secrets.randbits(48)))
    return int(next(iter(listed("seed", request.settings.seed)), fresh))


def folder_of(out: object, overwrite: bool) -> Path | None:
    true_or_false("overwrite", overwrite)
    if out is None:
        return None
    if not isinstance(out, str | os.PathLike) or not str(out).strip() or "\0" in str(out):
        raise InputError(f"out is the path of a folder, not {out!r}.")
    return Path(os.path.expanduser(out))


def _refuse_hosts_that_differ(request: Request, seed: int) -> None:
    parts = record.fingerprint(request, *record.describe(request))
    if not hosts_agree(digest(parts, seed).encode()):
        raise InputError(
            "the hosts were given different rules, models, data or settings. Start each with "
            "the same command and the same files."
        )


def _recorded(
    request: Request, seed: int, chooser: Chooser, folder: Path, overwrite: bool, progress: Progress
) -> Certificate:
    described, arrays = record.describe(request)
    wish = Claim(record.fingerprint(request, described, arrays), seed)
    with _claimed_for_all_hosts(folder, wish, overwrite) as claim:
        request = replace(request, replaces=claim.replaces)
        journal = Journal(folder / UNFINISHED, [claim.request, claim.seed, record.versions()])
        certificate = issue_certificate(request, claim.seed, chooser, journal, progress)
        run = described | {"seed": claim.seed, "replaces": claim.replaces}
        if is_first_host():
            commit(folder, record.files_of(certificate, request, run, arrays, folder))
    saved = str(folder)
    if request.source.name is None:
        saved += (
            f"\n{ROWS} there is a copy of your data, for recheck. Delete it to keep it private."
        )
    return replace(certificate, story=(*certificate.story, ("Saved in", saved)))


@contextmanager
def _claimed_for_all_hosts(folder: Path, wish: Claim, overwrite: bool) -> Iterator[Claim]:
    """Only the first host touches the folder. The others learn its claim, or its complaint."""
    with ExitStack() as stack:
        answer: object = None
        if is_first_host():
            try:
                answer = asdict(stack.enter_context(claimed(folder, wish, overwrite)))
            except InputError as error:
                answer = str(error)
        shared = json.loads(from_first_host(json.dumps(answer).encode()))
        if isinstance(shared, str):
            raise InputError(shared)
        yield Claim(**shared)
