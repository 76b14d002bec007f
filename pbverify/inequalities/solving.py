"""Equations and inequalities solved for one variable."""

from collections.abc import Iterable
from functools import lru_cache

from flint import fmpq_poly

from pbverify.inequalities.balls import constant_sign
from pbverify.inequalities.forms import ONE, ZERO, Form, FormAtom, applied, of
from pbverify.inequalities.functions import SignOf, exp, log, root
from pbverify.inequalities.polynomials import real_roots

Graph = tuple[str, Form]  # the points where a variable equals an expression in the others
_INVERTED = ("log", "exp", "root")  # each of which is increasing


def threshold(f: Form, name: str, sign: SignOf) -> tuple[int, Form] | None:
    """(s, e) with e free of the variable x, such that `f` has the sign of s*(x - e)."""
    if not f.bottom.is_one():
        below = sign(f.denominator)
        return threshold(f.numerator * below, name, sign) if below else None
    atoms = f.depending_on(name)
    if len(atoms) > 1 and all(atom.kind == "log" for atom in atoms):
        # A sum of logarithms has the sign of a product minus 1.
        weight = f.coefficients(atoms[0]).get(1, ZERO)
        if name in weight.variables or not (side := sign(weight)):
            return None
        gap = (exp(f / weight) - 1) * side
        simpler = all(atom.kind == "variable" for atom in gap.depending_on(name))
        return threshold(gap, name, sign) if simpler else None
    if len(atoms) != 1:
        return None
    (atom,) = atoms
    parts = f.coefficients(atom)
    n = max(parts)
    is_quadratic = set(parts) == {0, 1, 2}
    if (set(parts) - {0, n} and not is_quadratic) or not (slope := sign(parts[n])):
        return None
    level = -parts.get(0, ZERO) / parts[n]
    if n > 1 or atom.is_positive:
        if sign(level) != 1 or not (atom.is_positive or sign(of(atom)) == 1):
            return None
        # A quadratic's roots have the product -level, so only the larger one is positive.
        shift = parts[1] / parts[2] / 2 if is_quadratic else ZERO
        level = root(level + shift * shift, n, sign) - shift
    if atom.kind not in _INVERTED:
        return (slope, level) if atom.kind == "variable" else None
    return threshold((atom.arg - _inverse(atom, level, sign)) * slope, name, sign)


def without_logarithms(f: Form) -> Form | None:
    """For a sum of logarithms, a product minus 1, which has its sign and fewer functions."""
    if f.top.total_degree() > 1 or any(a.kind != "log" for a in f.atoms if a.variables):
        return None
    gap = exp(f) - 1
    return gap if gap.size[0] < f.size[0] else None


@lru_cache(maxsize=4096)
def zeros(f: Form, prefer: str | None = None) -> list[Graph] | None:
    """Graphs that hold every point where `f` is defined and 0, or None if none are found.

    A graph counts only where its expression is defined, a root being allowed at 0.
    """
    if f == ZERO:
        return None
    return _union(_factor_zeros(factor, prefer) for factor, n in f.factors[1] if n > 0)


def _union(parts: Iterable[list[Graph] | None]) -> list[Graph] | None:
    graphs = []
    for part in parts:
        if part is None:
            return None
        graphs += part
    return graphs


def _factor_zeros(f: Form, prefer: str | None) -> list[Graph] | None:
    if not f.variables:
        return [] if constant_sign(f) else None
    if f.atom and f.atom.is_positive:
        return []
    if len(f.atoms) == 1:
        numbers = {n: c.rational for n, c in f.coefficients(f.atoms[0]).items()}
        if not real_roots([fmpq_poly([numbers.get(n, 0) for n in range(max(numbers) + 1)])]):
            return []

    def difficulty(name: str) -> tuple[int, bool, int, str]:
        (atom,) = f.depending_on(name)
        parts = f.coefficients(atom)
        return max(parts), atom.kind != "variable", len(parts[max(parts)].variables), name

    names = [prefer] if prefer in f.variables else sorted(f.variables)
    for name in sorted((x for x in names if len(f.depending_on(x)) == 1), key=difficulty):
        if (graphs := solved_for(f, name)) is not None:
            return graphs
    for atom in f.atoms:
        # Where a + b*r^k is 0, so is (-a)^n - (b*r^k)^n, which is free of the n-th root r.
        if atom.kind == "root" and atom.variables and len(parts := f.coefficients(atom)) == 2:
            a = parts.get(0, ZERO)
            freed = (-a) ** atom.index - (f - a) ** atom.index
            graphs = zeros(freed, prefer) if freed.size[0] < f.size[0] else None
            # Nested roots would be harder to work with than the equation unsolved.
            return None if any(value.size[0] for _, value in graphs or ()) else graphs
    return None


def solved_for(f: Form, name: str) -> list[Graph] | None:
    """The zeros of a polynomial in which only one atom depends on the variable."""
    (atom,) = f.depending_on(name)
    parts = f.coefficients(atom)
    n = max(parts)
    a, b, c = parts[n], parts.get(1, ZERO), parts.get(0, ZERO)
    if n == 1:
        radicand, levels = ONE, [-c / a]
    elif set(parts) == {0, n}:
        radicand, levels = c, [applied("root", -c / a * s**n, n) * s for s in (1, -1)]
    elif n == 2:
        radicand = b * b - a * c * 4
        levels = [(applied("root", radicand, 2) * s - b) / (a * 2) for s in (1, -1)]
    else:
        return None
    # The formulas say nothing where the leading coefficient vanishes.
    if atom.kind == "variable":
        return _union([[(name, level) for level in levels], zeros(a)])
    if atom.kind not in _INVERTED:
        return None
    inner = (zeros(atom.arg - _inverse(atom, level), name) for level in levels)
    return _union([*inner, zeros(a), zeros(radicand)])


def _inverse(atom: FormAtom, level: Form, sign: SignOf | None = None) -> Form:
    if atom.kind == "exp":
        return (log(level, sign) if sign else applied("log", level)) * atom.index
    return exp(level) if atom.kind == "log" else level**atom.index
