"""Train with a rule, and bound the true risk of the weights that it reaches."""

from collections.abc import Mapping
from dataclasses import fields
from os import PathLike
from typing import TYPE_CHECKING, Any

from pbverify.certification.certificate import Certificate

if TYPE_CHECKING:
    from pbverify.certification.comparison import Comparison
    from pbverify.certification.store.replay import Recheck


def certify(
    rule: object,
    model: object,
    data: Any,
    hyper: Mapping[str, Any] | None = None,
    steps: Any = None,
    sigma: Any = None,
    batch_size: int | None = None,
    delta: float = 0.05,
    seed: Any = None,
    volume: str = "auto",
    start: str = "random",
    prior: Any = None,
    tail: Mapping[str, Any] | None = None,
    candidates: Any = 1,
    assume_injective: bool = False,
    out: str | PathLike[str] | None = None,
    *,
    horizon: Any = None,
    split: float | None = None,
    surrogates: bool = False,
    normalize: str | None = None,
    intercept: bool | None = None,
    test: Any = None,
    target: str | None = None,
    columns: Mapping[str, str] | None = None,
    overwrite: bool = False,
    centre: Any = None,
    shuffle: str = "once",
    stages: Any = None,
    classes: Any = None,
    tune: Any = None,
    baselines: bool = False,
    by_class: bool = False,
) -> Certificate:
    """Train `model` on `data` by `rule` from a Gaussian draw, and certify the result.

    The chance that a bound is issued and the true risk of `params` exceeds it is at most `delta`.
    Where that cannot be established the result has `bound = None` and a `reason`.

    rule: a built-in name, text or a file in the notation, or optimiser code. With `start="staged"`
        it may be any optax or PyTorch optimiser, or a `Training`.
    model: a `Model`, or "linear", "least_squares", "features:512", "mlp:64" or "cnn:8". A list of
        names certifies the best, at a charge, and "auto" picks the list.
    data: a pair `(X, y)`, a data frame, the path of a file or a folder, or "digits".
    target: the column of a table to predict, or a test such as "age >= 50".
    columns: for a table, {name: "ignore", "category" or "number"}.
    hyper: numbers, schedules k -> number, and an array or linear map for each `matrix`.
    steps, horizon: when a rule, or a flow, stops.
    sigma, prior: the standard deviations of the start and of the prior, each the other's default.
        One number, a pytree with one for each leaf, or a dict with one for each state variable.
    seed: None draws a fresh one. `eta`, `steps` and `sigma` are tuned on trial draws if left out.
        A list for `steps`, `horizon`, `sigma`, `prior` or `seed` certifies the best, at a charge.
    candidates: how many alternatives you tried yourself, or the list of prior widths to pay for.
    volume: "exact", "trace" or "probe", the route to the volume term.
    start: "rest" starts auxiliary state at zero, and `assume_injective` lets that go without a
        proof. "staged" does too, and hands out the Gaussian draw in instalments, which suits any
        training. It alone takes `stages`, and `shuffle="epoch"`.
    centre: "params", or weights shaped like them, on which to centre the prior and the start.
    classes: the labels, where they are known beforehand.
    tune: the names of further hyperparameters to tune on trial draws.
    baselines: also report a hold-out bound and a Gaussian PAC-Bayes bound, for other predictors.
    by_class: also bound the risk on each class.
    tail: for a loss outside [0, 1], a declaration such as {"sub_gaussian": R}.
    split: the fraction of rows to set aside for training the prior's centre.
    surrogates: also report the two bounds of Lemma 5 on the volume term.
    normalize: "rows" centres each row and scales it to unit norm. "columns", a table's default,
        standardises each column on rows set aside. "none" is the default for `(X, y)`.
    intercept: give a built-in model a constant feature. By default only "columns" adds one.
    test: more data, whose mean loss is shown beside the bound.
    out: a folder for the record, the weights and the report. The same call resumes an interrupted
        run there, and `overwrite` replaces any other.
    """
    given = locals()
    from pbverify.certification.job import carry_out  # loads JAX
    from pbverify.certification.request import make_request
    from pbverify.certification.settings import Settings
    from pbverify.certification.task import no_progress

    settings = Settings(**{field.name: given[field.name] for field in fields(Settings)})
    request = make_request(rule, model, data, target, columns, test, settings)
    return carry_out(request, out, overwrite, no_progress)


def compare(
    rules: Any, model: object, data: Any, *, budget: float = 60, **settings: Any
) -> "Comparison":
    """Tune each of the rules on trial draws, and certify the best on a fresh draw.

    The search takes about `budget` seconds, and covers the kind of start unless `start` is given.
    The other settings are those of `certify`; a value in `hyper` holds for each rule that has it.
    """
    from pbverify.certification.comparison import compare_rules
    from pbverify.certification.task import no_progress

    return compare_rules(rules, model, data, budget, settings, no_progress)


def recheck(
    path: str | PathLike[str],
    *,
    data: Any = None,
    model: object = None,
    rule: object = None,
    **code: Any,
) -> "Recheck":
    """Replay the run that `certify` wrote to `path`. The result has `reproduced` and `reason`.

    data: where it is now, if it has moved or was not kept.
    model: your own model, which a record cannot hold. No file is imported unless it is named here.
    rule: likewise, the optimiser or `Training` of a staged run.
    code: any other setting that held a Python object, such as `hyper={"P": function}` or `tail`.
    """
    from pbverify.certification.store.replay import replay
    from pbverify.certification.task import no_progress

    return replay(path, {**code, "data": data, "model": model, "rule": rule}, no_progress)


def load(path: str | PathLike[str], *, model: object = None) -> Certificate:
    """The certificate that `certify` wrote to `path`, as recorded. Only `recheck` verifies it.

    The `params` of a model of your own are one flat vector, unless you give that `model`.
    """
    from pbverify.certification.store.record import load_certificate

    return load_certificate(path, model)
