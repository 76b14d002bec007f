"""`recheck`: run a record again from its settings, with no tuner, and name what differs."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pbverify.certification.certificate import Certificate
from pbverify.certification.chooser import Chooser
from pbverify.certification.pipeline import issue_certificate
from pbverify.certification.plan import Tuning
from pbverify.certification.precision import own_jax_settings
from pbverify.certification.request import (
    LIBRARY,
    DataSource,
    Request,
    Untraced,
    builtin_models,
    read_models,
    read_rule,
)
from pbverify.certification.settings import (
    Settings,
    check_keywords,
    listed,
    one_of,
    positive_number,
    whole_number,
)
from pbverify.certification.store import differences, version_1
from pbverify.certification.store.folder import REPORT, ROWS, SETTINGS, WEIGHTS
from pbverify.certification.store.freezing import thaw_rule, thaw_settings
from pbverify.certification.store.journal import NO_JOURNAL
from pbverify.certification.store.record import (
    Record,
    digest_of_page,
    read_arrays,
    read_record,
    read_rows,
    trusting,
    versions,
)
from pbverify.certification.store.stored_state import on_stored_state
from pbverify.certification.task import Progress
from pbverify.data.dataset import Dataset
from pbverify.data.rows import NORMALIZATIONS
from pbverify.data.sources import DIGITS, read_data
from pbverify.errors import InputError
from pbverify.models.model import Model
from pbverify.models.native import native_model
from pbverify.rules.python_objects import is_reference
from pbverify.rules.rule import Rule
from pbverify.text import labelled, rounded_up

_STATE_AGREES = (
    "The stored state does give the recorded risk, prior term and bound, but only a replay can "
    "show that training led to it, with this volume term."
)
_ROUGH_REPLAY = (
    "The training did not repeat to the last bit, as is usual on other hardware, so the weights "
    "and the bound agree only to within 0.001. The bound given here is the replay's own."
)
_SUPPLIED = ("data", "model", "rule")


@dataclass(frozen=True)
class Recheck:
    reproduced: bool
    reason: str

    def __bool__(self) -> bool:
        return self.reproduced

    def to_dict(self) -> dict[str, Any]:
        return {"reproduced": self.reproduced, "reason": self.reason}

    def __str__(self) -> str:
        return labelled("Reproduced" if self.reproduced else "Not reproduced", self.reason)


def replay(path: Any, given: Mapping[str, Any], progress: Progress) -> Recheck:
    """`given` has the data, and the model, rule and settings that the user supplies again."""
    check_keywords("recheck", given, _SUPPLIED)
    code = {name: value for name, value in given.items() if name not in _SUPPLIED}
    folder, record = read_record(path)
    with trusting(folder):
        run, digests = record["run"], dict(record["digests"])
        whole_number("the recorded seed", run["seed"], 0)
        one_of("the recorded normalize", run["data"]["normalize"], NORMALIZATIONS)
        models = _models(run["models"], given.get("model"))
        try:
            state, arrays = (read_arrays(folder, record, name) for name in (WEIGHTS, SETTINGS))
        except InputError as error:
            return Recheck(False, f"The weights or settings are not those recorded: {error}")
        name, data = _data(folder, record, given.get("data"))
        page = _read_report(folder)
        changes = list(_changed_data(run["data"], name, data))
        if page is not None and digest_of_page(page) != digests[REPORT]:
            changes.append(f"{folder / REPORT} has changed since the run. Restore or delete it.")
        if changes:
            return Recheck(False, " ".join(changes))
        settings = thaw_settings(run["settings"], arrays, code)
        request = Request(
            _rule(record, given.get("rule"), settings),
            models,
            replace(data, labelled=run["data"]["labelled"], normalize=run["data"]["normalize"]),
            DataSource(None, None, {}, run["data"]["given_test"]),
            settings,
            run["replaces"],
        )
        chooser = _chooser(record, models)
    if listed("seed", settings.seed)[:1] not in ([], [run["seed"]]):
        return Recheck(False, "The recorded seed is not the one that the settings give.")

    def run_again(chooser: Chooser) -> Certificate:
        with own_jax_settings():
            return issue_certificate(request, run["seed"], chooser, NO_JOURNAL, progress)

    again, lacks_test = run_again(chooser), data.test is None and request.source.given_test
    if again.bound is None and record["certificate"]["bound"] is not None:
        return Recheck(False, f"The recorded bound does not stand: it is refused. {again.reason}")
    with trusting(folder):
        exact = all(np.array_equal(state[key], again._arrays.get(key, ())) for key in state)
        roughly = not exact and _trains_below_float64(request)
        allowances = (
            (differences.ROUNDING, True),
            (differences.SOLVE_ROUTE, again.settings.get("volume") == "solve"),
            (differences.NO_TEST_ROWS, lacks_test),
            (differences.OTHER_RELEASE, not _is_same_release(record)),
            (differences.in_float32(again), roughly),
        )
        granted = [allowance for allowance, applies in allowances if applies]
        changes = differences.between(record, state, again, granted)
        if state and (changes or not exact):  # however near, other weights may have another risk
            opinion = on_stored_state(request, chooser, record, again._arrays | state)
            if opinion.status != "agrees":
                changes.append(f"The stored state does not give these numbers. {opinion.reason}")
            elif changes:
                changes.append(_STATE_AGREES)
        if changes:
            return Recheck(False, "\n".join([*changes, *_other_versions(record)]))
        if page is not None and _is_same_release(record) and not _tells_record(page, record):
            forged = f"{folder / REPORT} does not say what the record says. Restore or delete it."
            return Recheck(False, forged)
    if fault := version_1.fault(chooser, again, request, run_again):
        return Recheck(False, fault)
    was_read = given.get("data") is not None or run["data"]["name"] is not None
    target = run["data"]["target"] if was_read else None  # stored rows need none
    used = f"{name} was used: {len(data):,} rows" + (
        f", with the target {target}" if target else ""
    )
    rough = f" {_ROUGH_REPLAY}" * roughly
    return Recheck(True, f"{_success(record, again, lacks_test)}{rough} {used}.")


def _trains_below_float64(request: Request) -> bool:
    own = request.own_model
    coarse = own is None or native_model(own).precision is np.float32
    return request.settings.start == "staged" and coarse


def _chooser(record: Record, models: tuple[str | Model, ...]) -> Chooser:
    """With the recorded values in place of the tuner's. A refusal has none, and is tuned again."""
    certificate = record["certificate"]
    if certificate["bound"] is None:
        return version_1.OldChooser() if record["version"] == 1 else Chooser()
    if (model := certificate["settings"]["model"]) not in (None, *models):
        raise ValueError(f"the model {model} is not among those that were paid for")
    if record["version"] == 1:
        return version_1.OldChooser(model, recorded=certificate["settings"])
    tuning, rate = record["found"]["tuning"], record["found"]["centre_rate"]
    for name in ("draws", "families"):
        whole_number(f"the recorded count of {name}", tuning[name], 1)
    found = Tuning(**tuning | {"widths": tuple(tuning["widths"]), "estimate": math.inf})
    return Chooser(model, found, rate and positive_number("the recorded centre_rate", rate))


def _rule(record: Record, given: object, settings: Settings) -> Rule | Untraced:
    """The recorded rule, or the code given. Nothing in a record can make this import a file."""
    code = record["run"].get("code")
    if code is None:
        if given is not None:
            raise InputError("the record holds its rule, and is replayed as it is. Leave rule out.")
        return thaw_rule(record["rule"], record["run"]["origin"])
    reference = code["reference"]
    if given is None and reference and LIBRARY.match(reference) and not is_reference(reference):
        given = reference
    if given is None:
        raise InputError(
            "the run used an optimiser or a loop written in Python, which a record cannot hold. If "
            "you trust the file, give --rule file.py:name (rule= in Python)."
        )
    rule = read_rule(given, settings)[0]
    return replace(rule, text=record["rule"]) if isinstance(rule, Untraced) else rule


def _models(recorded: list[str] | None, given: object) -> tuple[str | Model, ...]:
    """The recorded models, or the one given. Nothing in a record can make this import a file."""
    if recorded is not None:
        if given is not None and read_models(given) != tuple(recorded):
            raise InputError(f"the run used the built-in {', '.join(recorded)}. Leave model out.")
        return builtin_models(recorded)
    if given is None or not isinstance((models := read_models(given))[0], Model):
        raise InputError(
            "the run used a model written in Python, and recheck runs no code unless you name it. "
            "If you trust the file, give --model file.py:name (model= in Python)."
        )
    return models


def _data(folder: Path, record: Record, given: Any) -> tuple[str, Dataset]:
    recorded = record["run"]["data"]
    if given is None and recorded["name"] is None and (folder / ROWS).exists():
        return f"The data in {folder / ROWS}", read_rows(folder, recorded)
    if given is None:
        places = [folder / path for path in recorded.get("paths", [])]
        # Not a device or a pipe, which a record from someone else might name.
        found = [os.path.realpath(p) for p in places if os.path.isfile(p) or os.path.isdir(p)]
        given = DIGITS if recorded["name"] == DIGITS else next(iter(found), None)
    if given is None:
        raise InputError(
            f"the run's data, {recorded['name'] or 'which was given in Python'}, is not here. "
            "Give it with --data (data= in Python)."
        )
    name = f"The data in {given}" if isinstance(given, str | os.PathLike) else "The data"
    if record["version"] == 1:
        data = version_1.recorded_rows(given, recorded)
    else:
        data = read_data(given, recorded["target"], recorded["columns"])
    return name, replace(data, test=None) if recorded["given_test"] else data


def _changed_data(recorded: Record, name: str, data: Dataset) -> Iterator[str]:
    if len(data) != recorded["rows"]:
        yield f"{name} has changed: it has {len(data):,} rows, not {recorded['rows']:,}."
        return
    now = data.digests()
    parts = [part for part in now if now[part] != recorded["digests"].get(part)]
    if parts:
        yield f"{name} has changed: its {' and '.join(parts)} do not have the recorded digest."


def _read_report(folder: Path) -> bytes | None:
    report = folder / REPORT
    return report.read_bytes() if report.is_file() and os.access(report, os.R_OK) else None


def _tells_record(page: bytes, record: Record) -> bool:
    """The digest can be changed along with the report, so its words must be the record's too."""
    from pbverify.report.page import html_report, wording  # loads Matplotlib

    expected = html_report(record).encode(errors="replace").decode()
    return wording(page.decode(errors="replace")) == wording(expected)


def _is_same_release(record: Record) -> bool:
    return bool(record["versions"]["pbverify"] == versions()["pbverify"])


def _success(record: Record, again: Certificate, lacks_test: bool) -> str:
    if again.bound is None:
        return f"The run was refused again, so there is no bound. {again.reason}"
    findings = [
        f"The replay gave the same weights, terms and assumptions, and the bound "
        f"{rounded_up(again.bound)}, which the independent checker confirmed."
    ]
    if again.injectivity == "assumed":
        findings.append("It rests on assume_injective.")
    if lacks_test:
        findings.append("The risk on the test rows, which are not recorded, was not checked.")
    if not _is_same_release(record):
        # The record could claim another release only to hide its own words, so give ours.
        assumed = [one.statement for one in again.assumptions if one.grade == "assumed"]
        findings += [
            "Another release wrote the record, so its wording, its report and any baselines were "
            "not compared.",
            f"This release assumes: {' '.join(assumed)}",
            *(f"It warns: {warning}" for warning in again.warnings),
        ]
    findings.append(
        "The tuning is taken on trust, and a replay cannot show that the seed was fresh, or was "
        "the first one tried."
    )
    return " ".join(findings)


def _other_versions(record: Record) -> list[str]:
    then = [f"{name} {v}" for name, v in record["versions"].items() if versions().get(name) != v]
    return [f"The run used other versions, which may be the cause: {', '.join(then)}."] * bool(then)
