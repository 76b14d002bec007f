"""What differs between a record and its replay, beyond what rounding explains."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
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

# By the path of a value in the record, how far it may differ beyond the relative TOLERANCE.
# "weights" is a share of the largest weight, and ANY leaves a value out of the comparison.
Allowances = Mapping[str, float]
ANY = math.inf
# In these sums a number near 0 is mostly rounding.
ROUNDING = dict.fromkeys(("terms", "history", "comparisons"), TOLERANCE / 1000)
# A solve's probe may pass through a Cholesky factor, which nearly dependent rows leave ill defined.
SOLVE_ROUTE = {
    **dict.fromkeys(("terms.volume", "history.volume"), 1e-3),
    **dict.fromkeys(("bound", "history.bound", "comparisons"), 1e-6),
}
NO_TEST_ROWS = {"comparisons.test_risk": ANY}
_LISTS = "which assumptions and which details of the model are listed"
_WORDING = ("reason", "advice", "warnings", "story", "formula", "risk_name", "history")
OTHER_RELEASE = dict.fromkeys((_LISTS, *_WORDING, *(f"comparisons.{b}" for b in BASELINES)), ANY)
_ROUGHLY = 1e-3
_NAMED = 5
_ABSENT = object()


def in_float32(again: Certificate) -> Allowances:
    """For a staged run in float32, whose training repeats only roughly on other hardware."""
    risks = "empirical_risk", "class_bounds", "comparisons", "history.risk", "history.bound"
    nats = "terms.prior", "terms.volume", "history.prior", "history.volume"
    return {
        **dict.fromkeys((*risks, "weights"), _ROUGHLY),
        **dict.fromkeys(nats, again.m * _ROUGHLY / 10),
        "bound": _ROUGHLY * min(1, 10 * (again.bound or 0)),
    }


def between(
    record: Record, arrays: Arrays, again: Certificate, allowances: Sequence[Allowances]
) -> list[str]:
    """A sentence for each of the first few. Where allowances overlap, the widest holds."""
    slacks = {path: max(one.get(path, 0) for one in allowances) for path in chain(*allowances)}
    claimed, found = _claims(record), _claims(json.loads(json.dumps(result_of(again))))
    if _LISTS in slacks:
        _keep_what_both_list(claimed, found)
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


def _claims(result: Record) -> Record:
    claims = dict(result["certificate"])
    claims["assumptions"] = [
        {key: _ROUNDING_ERROR.sub("", text) for key, text in one.items()}
        for one in claims["assumptions"]
    ]
    # The data may have moved, or be in another format, so the verdict names it instead.
    claims["story"] = [
        [label, _ROW_COUNT.findall(text.partition("\n")[0])[-1:] if label == DATA else text]
        for label, text in result["story"]
    ]
    return claims | {key: result[key] for key in ("model", "formula", "risk_name", "history")}


def _keep_what_both_list(claimed: Record, found: Record) -> None:
    """Another release may list other assumptions, and record less of a model."""
    old, new = ({a["statement"]: a["grade"] for a in s["assumptions"]} for s in (claimed, found))
    claimed["assumptions"] = {text: grade for text, grade in old.items() if text in new}
    found["assumptions"] = {text: grade for text, grade in new.items() if text in old}
    if claimed["model"]:
        model = Predictor.from_dict(claimed["model"], {}).to_dict()
        claimed["model"] = json.loads(json.dumps(model))


def _differences(claimed: Any, found: Any, path: str, slacks: Allowances) -> Iterator[str]:
    slack = max((s for start, s in slacks.items() if f"{path}.".startswith(f"{start}.")), default=0)
    if slack == ANY:
        return
    if isinstance(claimed, list) and isinstance(found, list) and len(claimed) == len(found):
        claimed, found = dict(enumerate(claimed)), dict(enumerate(found))
    if isinstance(claimed, dict) and isinstance(found, dict):
        for key in found | claimed:
            inner = f"{path}.{key}" if path else key
            yield from _differences(
                claimed.get(key, _ABSENT), found.get(key, _ABSENT), inner, slacks
            )
        return
    if not _agree(claimed, found, slack):
        yield f"{path} is recorded as {_brief(claimed)}, but the replay gives {_brief(found)}."


def _agree(claimed: Any, found: Any, slack: float) -> bool:
    if isinstance(found, float) and isinstance(claimed, int | float):
        return math.isclose(claimed, found, rel_tol=TOLERANCE, abs_tol=slack)
    return bool(claimed == found)


def _brief(value: Any) -> str:
    text = "nothing" if value is _ABSENT else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 70 else f"{text[:70]}..."
