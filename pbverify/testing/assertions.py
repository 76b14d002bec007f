"""The public assertions. Each searches seeded cases, and raises with the shrunk failure.

All take these keywords:

- `params`: the weights, or their shapes. By default, small vectors and for code a small tree.
- `hyper`: numbers or strategies for hyperparameters, and the rule's own functions and arrays.
- `examples` and `seed`.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict, Unpack

from pbverify.errors import InputError
from pbverify.symbolic.analysis import analyse
from pbverify.testing.folds import closed_inverse, invertible_judge
from pbverify.testing.geometry import form_judge, mirror_judge
from pbverify.testing.jacobian import logdet_judge
from pbverify.testing.matching import paired_judge, pairs_of, step_in_terms_of
from pbverify.testing.search import EXAMPLES, Judge, Options, search
from pbverify.testing.subject import RuleSource, Subject

__tracebackhide__ = True  # pytest then shows the user's line and the counterexample


class SearchKeywords(TypedDict, total=False):
    params: Any
    hyper: Mapping[str, Any] | None
    examples: int
    seed: int


def assert_logdet(rule: object, claim: object = None, **settings: Unpack[SearchKeywords]) -> None:
    """The claim is log|det J| of one step, or a flow's divergence, as autodiff finds it.

    It is a formula, or a function in JAX, NumPy or PyTorch that takes by name what it needs of the
    state, the hyperparameters, `k`, `d`, `objective`, `grad` and `hess`. By default it is the
    derived formula.
    """

    def judge(subject: Subject) -> Judge:
        formula = claim if claim is not None or subject.obstacle else analyse(subject.rule).formula
        if formula is None:
            raise InputError("no formula could be derived for this step. Give the claim to test.")
        return logdet_judge(subject, formula)

    _check("logdet", rule, judge, **settings)


def assert_volume_preserving(rule: object, **settings: Unpack[SearchKeywords]) -> None:
    """|det J| = 1, or a flow's divergence is 0. A step that folds can still pass."""
    _check("volume", rule, lambda subject: logdet_judge(subject, "0", must_tell=True), **settings)


def assert_symplectic(rule: object, **settings: Unpack[SearchKeywords]) -> None:
    """The step or flow preserves the canonical symplectic form of its two state vectors."""
    _check("symplectic", rule, form_judge, **settings)


def assert_conformal(
    rule: object, factor: object = None, **settings: Unpack[SearchKeywords]
) -> None:
    """The step multiplies the symplectic form by a number, which must be `factor` if one is given.

    That is written as a claim is. For a flow it is the rate: -gamma for a factor exp(-gamma*t).
    """
    _check("conformal", rule, lambda subject: form_judge(subject, factor), **settings)


def assert_reversible(rule: object, **settings: Unpack[SearchKeywords]) -> None:
    """Flipping the momentum before and after the step gives its inverse."""
    _check("reversible", rule, lambda subject: mirror_judge(subject, True), **settings)


def assert_symmetric(rule: object, **settings: Unpack[SearchKeywords]) -> None:
    """Negating `eta` gives the step's inverse."""
    _check("symmetric", rule, lambda subject: mirror_judge(subject, False), **settings)


def assert_invertible(
    rule: object, inverse: object = None, **settings: Unpack[SearchKeywords]
) -> None:
    """No second state with the same image is found, and any known inverse undoes the step.

    `inverse` is a rule or a step function, given the state after step k and the same k. An
    inverse that the derivation writes out is tested too.
    """
    undoing = (
        None
        if inverse is None
        else RuleSource(inverse, settings.get("params"), settings.get("hyper"))
    )

    def judge(subject: Subject) -> Judge:
        inverses = [step_in_terms_of(subject, undoing.on(subject.weights), {})] if undoing else []
        if not subject.obstacle and not subject.rule.flow:
            inverses += closed_inverse(subject, analyse(subject.rule).injectivity)
        return invertible_judge(subject, inverses)

    _check("invertible", rule, judge, **settings)


def assert_same_step(
    step: object,
    rule: object,
    *,
    names: Mapping[str, str] | None = None,
    params: Any = None,
    hyper: Mapping[str, Any] | None = None,
    examples: int = EXAMPLES,
    seed: int = 0,
) -> None:
    """Two steps agree within the assumptions of `rule`. Code is run as it is, not translated.

    State pairs up by name and then in order, and hyperparameters by name; `names` maps the step's
    names to the rule's. A hyperparameter that only one side has stays at its default.
    """
    mine, reference = RuleSource(step, params, hyper), RuleSource(rule, params, hyper)
    pairs = pairs_of(mine, reference, names or {})
    options = Options(reference.hyper, examples, seed, mine.blind_spot or reference.blind_spot)
    judges = {theirs: paired_judge(ours, theirs, names or {}) for theirs, ours in pairs.items()}
    _require("same_step", [*judges], judges.__getitem__, options)


def _check(
    name: str,
    rule: object,
    judge: Callable[[Subject], Judge],
    params: Any = None,
    hyper: Mapping[str, Any] | None = None,
    examples: int = EXAMPLES,
    seed: int = 0,
) -> None:
    source = RuleSource(rule, params, hyper)
    _require(
        name, source.subjects(), judge, Options(source.hyper, examples, seed, source.blind_spot)
    )


def _require(
    name: str, subjects: list[Subject], judge: Callable[[Subject], Judge], options: Options
) -> None:
    outcome = search(name, subjects, judge, options)
    if not outcome.passed:
        raise AssertionError(f"\n{outcome}")
