"""What differs between a record and its replay, beyond what rounding explains."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pbverify.certification.certificate import Certificate
from pbverify.certification.explain import DATA
from pbverify.certification.predictor import Predictor
from pbverify.certification.store.freezing import Arrays
from pbverify.certification.store.record import Record, result_of
from pbverify.report.comparisons import BASELINES

TOLERANCE = 1e-9  # another machine may add in another order
_ROUNDING_ERROR = re.compile(r"(?<=relative error was )[\d.e+-]+")  # which is the machine's own
_ROW_COUNT = re.compile(r"[\d,]+ rows(?=,|$)")
# Absolute allowances, by how a path starts. In these sums a number near 0 is mostly rounding.
_SLACKS = dict.fromkeys(("terms", "history", "comparisons"), TOLERANCE / 1000)
# A solve's probe may pass through a Cholesky factor, which nearly dependent rows leave ill defined.
_SOLVE_SLACKS = {
    **dict.fromkeys(("terms.volume", "history.volume"), 1e-3),
    **dict.fromkeys(("bound", "history.bound", "comparisons"), 1e-6),
}
# Training in float32 repeats only roughly on other hardware. This is allowed in a staged run's
# risks, in its bound up to 1% of that, and in its weights beside the largest. A tenth of it is
# allowed in nats per row.
_ROUGHLY = 1e-3
_WORDING = ("reason", "advice", "warnings", "story", "formula", "risk_name", "history")
_NAMED = 5
_ABSENT = object()


def differences(
    record: Record,
    arrays: Arrays,
    again: Certificate,
    same_release: bool,
    lacks_test: bool,
    roughly: bool,
) -> list[str]:
    """A sentence for each of the first few."""
    replayed = json.loads(json.dumps(result_of(again)))
    claimed, found = (_claims(side, lacks_test) for side in (record, replayed))
    if not same_release:
        claimed, found = _in_common(claimed, found)
    slacks = _SLACKS | (_SOLVE_SLACKS if again.settings.get("volume") == "solve" else {})
    if roughly:
        risks = "empirical_risk", "class_bounds", "comparisons"
        slacks |= dict.fromkeys((*risks, "history.risk", "history.bound", "weights"), _ROUGHLY)
        slacks["bound"] = _ROUGHLY * min(1, 10 * (again.bound or 0))
        nats = "terms.prior", "terms.volume", "history.prior", "history.volume"
        slacks |= dict.fromkeys(nats, again.m * _ROUGHLY / 10)
    changes = list(_differences(claimed, found, "", slacks))
    held = again._arrays.keys() & (
        {"initial", "final"} if record["version"] == 1 else again._arrays
    )
    for name in sorted({*arrays, *held}):
        stored, fresh = arrays.get(name, np.empty(0)), again._arrays.get(name, np.empty(0))
        share = slacks.get("weights", TOLERANCE) if name == "final" else TOLERANCE
        if stored.shape != fresh.shape or not abs(stored - fresh).max() <= share * abs(fresh).max():
            what = f"{name} weights" if name in ("initial", "final") else f"values of {name}"
            changes.insert(min(len(changes), _NAMED - 1), f"The {what} differ.")
    more = [f"{len(changes) - _NAMED:,} more values differ."] * (len(changes) > _NAMED)
    return [*changes[:_NAMED], *more]


def _claims(result: Record, lacks_test: bool) -> Record:
    claims = dict(result["certificate"])
    claims["assumptions"] = [
        {key: _ROUNDING_ERROR.sub("", text) for key, text in one.items()}
        for one in claims["assumptions"]
    ]
    claims["comparisons"] = {
        name: value
        for name, value in claims["comparisons"].items()
        if not (lacks_test and name == "test_risk")
    }
    # The data may have moved, or be in another format, so the verdict names it instead.
    claims["story"] = [
        [label, _ROW_COUNT.findall(text.partition("\n")[0])[-1:] if label == DATA else text]
        for label, text in result["story"]
    ]
    return claims | {key: result[key] for key in ("model", "formula", "risk_name", "history")}


def _in_common(claimed: Record, found: Record) -> tuple[Record, Record]:
    """Another release may use other words, list other assumptions, and record more of a model."""
    grades = [
        {a["statement"]: a["grade"] for a in side["assumptions"]} for side in (claimed, found)
    ]
    sides = []
    for side, own in zip((claimed, found), grades, strict=True):
        kept = {key: value for key, value in side.items() if key not in _WORDING}
        kept["assumptions"] = {text: own[text] for text in grades[0].keys() & grades[1]}
        kept["comparisons"] = {k: v for k, v in side["comparisons"].items() if k not in BASELINES}
        sides.append(kept)
    if claimed["model"]:
        sides[0]["model"] = Predictor.from_dict(claimed["model"], {}).to_dict()
    return json.loads(json.dumps(sides[0])), sides[1]


def _differences(claimed: Any, found: Any, path: str, slacks: Mapping[str, float]) -> Iterator[str]:
    if isinstance(claimed, list) and isinstance(found, list) and len(claimed) == len(found):
        claimed, found = dict(enumerate(claimed)), dict(enumerate(found))
    if isinstance(claimed, dict) and isinstance(found, dict):
        for key in found | claimed:
            inner = f"{path}.{key}" if path else key
            yield from _differences(
                claimed.get(key, _ABSENT), found.get(key, _ABSENT), inner, slacks
            )
        return
    slack = max((s for start, s in slacks.items() if path.startswith(start)), default=0)
    if not _agree(claimed, found, slack):
        yield f"{path} is recorded as {_brief(claimed)}, but the replay gives {_brief(found)}."


def _agree(claimed: Any, found: Any, slack: float) -> bool:
    if isinstance(found, float) and isinstance(claimed, int | float):
        return math.isclose(claimed, found, rel_tol=TOLERANCE, abs_tol=slack)
    return bool(claimed == found)


def _brief(value: Any) -> str:
    text = "nothing" if value is _ABSENT else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 70 else f"{text[:70]}..."
