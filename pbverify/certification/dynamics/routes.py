"""The route by which the volume term is computed. It is chosen before any probe is drawn."""

import jax
import numpy as np

from pbverify.certification.certificate import Refusal, beyond_reach
from pbverify.certification.dynamics.hyper import Table
from pbverify.certification.dynamics.system import NumericRule
from pbverify.certification.task import Task
from pbverify.errors import InputError
from pbverify.numeric import devices, flow
from pbverify.numeric.constants import tabulate
from pbverify.numeric.evaluate import smoothness_key
from pbverify.numeric.terms import Affine, Determinant, affine_form, needs_matrix, split_terms
from pbverify.numeric.volume import Route
from pbverify.rules.expr import Expr

LARGEST_DENSE = 8192  # the side of a matrix that may be formed: 512 MiB
_DENSE_COPIES = 5  # of that matrix, in forming and factorising it
_CHEAP_EXACT = 1e7  # multiplications in forming one step's matrix
_TIGHT_PRODUCT = 0.6  # past this eigenvalue bound, one product charges too much

DESCRIPTIONS = {
    "formula": "exact, from a formula that needs no Hessian",
    "exact": "exact",
    "trace": "from the Hessian's trace, in closed form",
    "product": "by a random probe, with Hessian-vector products",
    "solve": "by a random probe, with one linear solve a step",
}


def for_steps(system: NumericRule, table: Table, asked: str) -> Route:
    terms = split_terms(system.formula) if system.formula else None
    size = system.task.dimension * (1 if terms else len(system.rule.state))
    if _wants_exact(system.task, asked, size):
        return exact(system.task, size, size, "Use the probe route.")
    determinants = terms.determinants if terms else ()
    has_trace = bool(terms) and all(_has_trace(system, term.affine) for term in determinants)
    if asked != "trace":
        tops = [_top_eigenvalue(system, term, table) for term in determinants if term.sign > 0]
        top = max(tops, default=0.0) if terms else np.inf
        if top <= _TIGHT_PRODUCT:
            return "product"
        if not (asked == "auto" and top < 1 and has_trace):
            return "solve"
    if not has_trace:
        raise _no_trace()
    for term in determinants:
        _top_eigenvalue(system, term, table)
    return "trace"


def for_flow(system: NumericRule, asked: str) -> Route:
    size, has_trace = system.task.dimension * len(system.rule.state), False
    if system.formula is not None:
        remainder, matrices = flow.without_traces(system.formula)
        closed = all(_has_trace(system, affine_form(matrix)) for matrix in matrices.values())
        has_trace = closed and not needs_matrix(remainder)
    if has_trace and asked != "probe":
        return "trace"  # which, for a flow, is exact
    if asked == "trace":
        raise _no_trace()
    if _wants_exact(system.task, asked, size):
        return exact(system.task, size, size, "Use the probe route.")
    return "product"


def exact(task: Task, rows: int, columns: int, remedy: str) -> Route:
    """The exact route, or a refusal if a matrix of that shape is too large to form."""
    if rows > LARGEST_DENSE:
        raise beyond_reach(
            f"The exact volume term takes matrices of side {columns:,} or more at each step, and "
            f"the limit is {LARGEST_DENSE:,} rows. {remedy}"
        )
    needed = _DENSE_COPIES * rows * columns * 8 + task.problem.rows[0].nbytes / jax.device_count()
    if needed > devices.memory():
        raise beyond_reach(
            f"The exact volume term takes about {needed / 2**30:.2g} GiB of memory, and a device "
            f"has {devices.memory() / 2**30:.2g}. {remedy}"
        )
    return "exact"


def _wants_exact(task: Task, asked: str, size: int) -> bool:
    cheap = size * size * max(size, task.batch_size) <= _CHEAP_EXACT
    return asked == "exact" or (asked == "auto" and cheap)


def _no_trace() -> Refusal:
    return Refusal(
        "The trace route needs a built-in linear model, and a formula whose matrices each hold one "
        "Hessian. Leave volume at auto."
    )


def _has_trace(system: NumericRule, affine: Affine | None) -> bool:
    linear = system.task.problem.linear
    if affine is None or linear is None:
        return False
    root = system.matrices[affine.preconditioner].root if affine.preconditioner else None
    return affine.preconditioner is None or (root is not None and len(root) == linear.features)


def _top_eigenvalue(system: NumericRule, term: Determinant, table: Table) -> float:
    """For a term logdet(I - X), a bound on the eigenvalues of X over the whole run.

    The bounds on the Hessian that this takes are added to the table, where the run reads them.
    """
    affine = term.affine
    if affine is None or not system.curvatures.known(affine.preconditioner):
        return np.inf
    system.curvatures.add_to(table, affine.preconditioner)
    weight = -affine.coefficient / affine.constant
    if not affine.symmetric or system.rule.reads_state(weight):
        return np.inf
    tops = (
        tabulate(weight, table, system.task.dimension)
        * table[smoothness_key(affine.preconditioner)]
    )
    return float(np.nan_to_num(tops, nan=np.inf).max(initial=0))


def check_surrogates(formula: Expr | None, asked: str) -> None:
    terms = split_terms(formula) if formula else None
    found = terms.determinants if terms else ()
    affine = found[0].affine if len(found) == 1 and found[0].sign > 0 else None
    if not (affine and affine.symmetric) or asked not in ("auto", "exact"):
        raise InputError(
            "surrogates stand beside the exact volume of a step like gradient descent's, whose "
            "formula holds one logdet(a*I - b*hess(x)). Leave them off here."
        )
