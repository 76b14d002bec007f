"""`compare`: tune several rules on trial draws, and certify the best on a fresh one.

The rule, its hyperparameters and the kind of start may depend on the rows in any way, since only
the prior on the weights enters the theorem. So the winner pays for each family of priors that was
on offer, and for nothing else.
"""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle, islice, product
from typing import Any

from pbverify.certification import search
from pbverify.certification.certificate import Refusal
from pbverify.certification.chooser import Chooser
from pbverify.certification.dynamics.hyper import STEP_SIZE
from pbverify.certification.job import carry_out, folder_of, seed_of
from pbverify.certification.plan import Plan, Tuning
from pbverify.certification.precision import own_jax_settings
from pbverify.certification.ranking import Comparison, Row
from pbverify.certification.request import Request, make_request, name_of, read_rule
from pbverify.certification.settings import Settings, check_keywords, is_number, positive_number
from pbverify.certification.setup import Setup, set_up
from pbverify.certification.store.folder import refuse_to_overwrite
from pbverify.certification.store.journal import NO_JOURNAL
from pbverify.certification.task import Progress
from pbverify.data.dataset import digest
from pbverify.errors import InputError
from pbverify.loading import resolve
from pbverify.numeric.devices import from_first_host
from pbverify.rules.rule import Rule
from pbverify.staged.training import Training

_STARTS = ("staged", "random", "rest")  # the first takes every rule, so it is tried first
_OTHER_STARTS_SHARE = 0.3  # of the time that is left once each rule has been tried
_MOST_TRIALS = 60  # of each rule, in the search over its hyperparameters
_NOT_SETTINGS = ("target", "columns", "test", "out", "overwrite")


class _OutOfTime(Exception):
    pass


class _Clock:
    """A `Progress` that ends whatever reports to it after the deadline."""

    def __init__(self, budget: float, progress: Progress) -> None:
        self.budget, self.began, self.progress = budget, time.monotonic(), progress
        self.deadline, self.label = math.inf, ""

    @property
    def spent(self) -> float:
        """By the first host's clock, so that all hosts decide alike."""
        return float(from_first_host(b"%r" % (time.monotonic() - self.began)))

    def allow(self, label: str, share: float | None) -> None:
        """That share of the time that is left, or with None as long as it takes."""
        spent = self.spent
        self.label = label
        self.deadline = math.inf if share is None else spent + share * (self.budget - spent)

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        spent = self.spent
        self.progress(self.label, int(min(spent, self.budget)), math.ceil(self.budget))
        if spent > self.deadline:
            raise _OutOfTime


@dataclass
class _Entry:
    """One rule, with one kind of start and one model."""

    setup: Setup
    plan: Plan | None = None
    tuning: Tuning | None = None
    reason: str | None = None

    @property
    def estimate(self) -> float:
        return self.tuning.estimate if self.tuning else math.inf


def compare_rules(
    rules: Any, model: object, data: Any, budget: Any, given: Mapping[str, Any], progress: Progress
) -> Comparison:
    check_keywords("compare", given, _NOT_SETTINGS)
    settings = Settings(**{k: v for k, v in given.items() if k not in _NOT_SETTINGS})
    settings = replace(settings, baselines=given.get("baselines", True))
    named, clock = _named(rules), _Clock(positive_number("budget", budget), progress)
    out, overwrite = given.get("out"), given.get("overwrite", False)
    if folder := folder_of(out, overwrite):
        refuse_to_overwrite(folder, overwrite)
    target, columns, test = (given.get(name) for name in ("target", "columns", "test"))
    request = make_request("gd", model, data, target, columns, test, replace(settings, hyper=None))
    requests = _requests(
        request, named, settings, (settings.start,) if "start" in given else _STARTS
    )
    seed = seed_of(request)
    with own_jax_settings():
        entries = {name: _entries(own, seed, clock) for name, own in requests.items()}
        families = _families([entry for own in entries.values() for entry in own])
        leaders = _search(entries, clock)
    ranked = sorted(leaders, key=lambda name: leaders[name].estimate)
    rows, winner = tuple(_row(name, leaders[name]) for name in ranked), leaders[ranked[0]]
    if winner.tuning is None or winner.estimate == math.inf:
        return Comparison(rows, None)
    chooser = Chooser(winner.setup.name, replace(winner.tuning, draws=1, families=families))
    certificate = carry_out(winner.setup.request, out, overwrite, progress, chooser, seed)
    return Comparison(rows, certificate)


def _named(rules: Any) -> dict[str, object]:
    if not (isinstance(rules, Mapping) or type(rules) in (list, tuple)) or not rules:
        raise InputError("give compare a list of rules, as in ['gd', 'adam'], or a dict of them.")
    if isinstance(rules, Mapping):
        return {str(name): rule for name, rule in rules.items()}
    names = [name_of(rule) for rule in rules]
    return {
        name if names.count(name) == 1 else f"{name} ({index + 1})": rule
        for index, (name, rule) in enumerate(zip(names, rules, strict=True))
    }


def _requests(
    request: Request, rules: Mapping[str, object], settings: Settings, starts: Sequence[str]
) -> dict[str, list[Request]]:
    """For each rule, a request for each kind of start that can run it."""
    hyper = settings.plain_hyper
    known = {name: _defaults(rule) for name, rule in rules.items()}
    for name in (*hyper, *settings.tunable):
        if not any(name in defaults for defaults in known.values()):
            raise InputError(f"none of the rules has a hyperparameter '{name}'.")
    requests: dict[str, list[Request]] = {name: [] for name in rules}
    for (name, rule), start in product(rules.items(), starts):
        own = {key: value for key, value in hyper.items() if key in known[name]}
        wanted = settings.tunable or [key for key in known[name] if key not in own]
        free = [key for key in wanted if key in known[name] and _is_tunable(key, known[name][key])]
        try:
            read, asked = read_rule(rule, replace(settings, hyper=own, start=start, tune=free))
        except InputError:
            if requests[name]:  # code with no translation is left to the staged start
                continue
            raise
        if start != "rest" or not requests[name] or len(getattr(read, "state", ())) > 1:
            requests[name].append(replace(request, rule=read, settings=asked))
    return requests


def _defaults(source: object) -> dict[str, object]:
    """Each hyperparameter's default, or None. A matrix or a function is marked by a string."""
    if isinstance(source, Training):
        return {}
    found = resolve(source)
    if not isinstance(found, Rule):
        return dict(found.defaults)
    objects = (*found.matrices, *found.vectors, *found.functions, *found.potentials)
    numbers = {name: found.defaults.get(name) for name in found.hyperparameters}
    return numbers | dict.fromkeys(objects, "not a number")


def _is_tunable(name: str, default: object) -> bool:
    """The step size is tuned anyway, and a guard against dividing by 0 is left alone."""
    if default is None:
        return name != STEP_SIZE
    return is_number(default) and not name.startswith("eps")


def _entries(requests: Sequence[Request], seed: int, clock: _Clock) -> list[_Entry]:
    entries: list[_Entry] = []
    for request in requests:
        try:
            entries += map(_Entry, set_up(request, request.models, seed, NO_JOURNAL, clock))
        except InputError:
            if not entries:  # otherwise the input is good, and this start cannot take it
                raise
    return entries


def _families(entries: Sequence[_Entry]) -> int:
    """How many different sets of priors on the weights one model has. Models are charged apart."""
    families = defaultdict(set)
    for entry in entries:
        with suppress(Refusal):
            plan = entry.setup.plan()
            grids, space = plan.widths.grids, plan.space
            prior = plan.tuned(Tuning(widths=(0,) * len(grids))).pairs[0][1][0]
            folded = space.weights in space.positive
            view = type(space.model).__name__  # the loss differs with the precision it is run in
            families[entry.setup.name].add(digest(grids, prior.widths[space.weights], folded, view))
    return max(map(len, families.values()), default=1)


def _search(entries: Mapping[str, list[_Entry]], clock: _Clock) -> dict[str, _Entry]:
    """Each rule's best entry. Every rule is tuned once, however small the budget."""
    for name, own in entries.items():
        clock.allow(name, None)
        for entry in own:
            _tune(entry)
            if entry.estimate < math.inf:
                break
    others = [(name, e) for name, own in entries.items() for e in own if not (e.tuning or e.reason)]
    for name, entry in others:
        clock.allow(name, _OTHER_STARTS_SHARE / len(others))
        with suppress(_OutOfTime):
            _tune(entry)
    leaders = {name: min(own, key=lambda entry: entry.estimate) for name, own in entries.items()}
    searches = {
        name: search.improvements(entry.setup.dynamics, entry.plan, entry.tuning, names)
        for name, entry in leaders.items()
        if entry.plan and entry.tuning and (names := _free_names(entry))
    }
    with suppress(_OutOfTime):
        for name in islice(cycle(searches), _MOST_TRIALS * len(searches)):
            clock.allow(name, 1.0)
            clock("", 0, None)
            leaders[name].tuning = next(searches[name])
    return leaders


def _tune(entry: _Entry) -> None:
    entry.setup.task.progress("", 0, None)
    try:
        setup = Chooser().complete(entry.setup)
        dynamics, plan = setup.dynamics, setup.plan()
        tuning = dynamics.tune(plan)
        if tuning.estimate == math.inf:  # nothing was left out, so nothing has been tried
            dynamics.prepare(plan.tuned(tuning))
            tuning = dynamics.trial(plan, tuning)
        entry.setup, entry.plan, entry.tuning = setup, plan, tuning
    except Refusal as refusal:
        entry.reason = refusal.reason


def _free_names(entry: _Entry) -> list[str]:
    assert entry.tuning is not None
    return [*entry.setup.task.settings.tunable, *entry.tuning.hyper.keys() & {STEP_SIZE}]


def _row(name: str, entry: _Entry) -> Row:
    start, found = entry.setup.dynamics.start, entry.tuning
    if not (entry.plan and found and found.estimate < math.inf):
        return Row(name, start, {}, None, entry.reason or "Its trial run failed.")
    hyper = {k: "schedule" if callable(v) else v for k, v in entry.plan.tuned(found).hyper.items()}
    bounded = entry.setup.task.tail.statement is None
    return Row(name, start, hyper, min(found.estimate, 1.0) if bounded else found.estimate, None)
