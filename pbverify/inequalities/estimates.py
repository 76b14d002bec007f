"""Tactics that replace a function by a simpler bound, as one does by hand.

No bound is trusted. The goal is written as a sum, of what each replacement gives away and what is
left, and each part is proved. So a bound that fails on the region only wastes time.
"""

from collections.abc import Sequence
from functools import partial
from itertools import combinations, islice, pairwise

from pbverify.inequalities.forms import ONE, ZERO, Form, FormAtom, number, of, product, total
from pbverify.inequalities.functions import exp, log
from pbverify.inequalities.proofs import Proof, by, every
from pbverify.inequalities.prover import SIDE_DEPTH, Prover
from pbverify.inequalities.sampling import Region

_PADE_LENGTHS = (1, 3, 5, 7)
_MAX_TERMS = 6
_FEW_LOGS, _MANY_LOGS = 6, 14
_NOISE = 1e-9


def rational_logarithms(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """Replace every logarithm by a Pade approximant, and leave the rest to algebra."""
    logs = [atom for atom in f.atoms if atom.kind == "log"]
    only_logs = 0 < f.size[0] == sum(bool(atom.variables) for atom in logs)
    if len(f.variables) != 2 or not only_logs or depth < SIDE_DEPTH:
        return None
    # Logarithms whose weights differ only in sign are joined, as only their ratio need be near 1.
    groups: dict[Form, Form] = {}
    for atom in logs:
        parts = f.coefficients(atom)
        if max(parts) > 1 or parts[1].size[0] or not (sign := prover.sign(parts[1], region, 1)):
            return None
        groups[parts[1] * sign] = groups.get(parts[1] * sign, ZERO) + of(atom) * sign
    for length in _PADE_LENGTHS:
        chain = [f]
        for weight, value in groups.items():
            chain.append(chain[-1] - weight * (value + _log_above(exp(-value), length)))
        if proof := prover.attempt(partial(_by_chain, prover, chain, region, depth)):
            return by("Pade bounds on log", "Replace each logarithm by a Pade approximant.") + proof
    return None


def _log_above(u: Form, length: int) -> Form:
    """The continued fraction of log(u), which lies above it if cut at an odd length."""
    tail = ZERO
    for k in range(length, 0, -1):
        tail = (u - 1) * max(k // 2, 1) ** 2 / (tail + k)
    return tail


def tangents(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """Replace a positive term t by 1 + log(t), which is less unless t is 1."""
    if len(f.top) > _MAX_TERMS or depth < SIDE_DEPTH:
        return None
    for c, powers in f.monomials:
        if c > 0 and any(atom.kind == "exp" and atom.variables for atom, _ in powers):
            term = product(of(atom) ** n for atom, n in powers)
            if prover.sign(term, region, 0) == 1:
                rest = f - (term - 1 - log(term, prover.signs(region))) * number(c)
                if proof := prover.attempt(partial(prover.nonnegative, rest, region, depth)):
                    boundaries = (term - 1,) if rest == ZERO else proof.boundaries
                    sentence = f"As t >= 1 + log(t) for t = {term}, it is at least {rest}."
                    return (by("exp(u) >= 1 + u", sentence) + proof).strict_off(boundaries)
    return None


def bernoulli(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """Replace a power by 1 or by one of Bernoulli's bounds, on each side of a base of 1."""
    if len(f.top) > _MAX_TERMS or depth < SIDE_DEPTH:
        return None
    powers = {atom: power for atom in f.atoms if (power := _as_power(atom))}
    for atom, (u, r) in powers.items():
        parts = f.coefficients(atom)
        for bound in (ONE, r * (u - 1) + 1, u / (r * (-u + 1) + u)) if max(parts) == 1 else ():
            chain = [f, f + parts[1] * (bound - of(atom))]
            if proof := prover.attempt(partial(_by_chain, prover, chain, region, depth)):
                return by("a bound on a power", f"Replace {atom.text} by {bound}.") + proof
    boundaries = [
        boundary for u, _ in powers.values() for boundary in prover.unsettled(u - 1, region)
    ]
    return prover.by_cases(f, region, boundaries[:1], depth + 1) if boundaries else None


def _as_power(atom: FormAtom) -> tuple[Form, Form] | None:
    """A base and an exponent."""
    logs = [inner for inner in atom.arg.atoms if inner.kind == "log" and inner.variables]
    if atom.kind != "exp" or len(logs) != 1:
        return None
    return logs[0].arg, atom.arg / of(logs[0]) / atom.index


def _by_chain(prover: Prover, chain: Sequence[Form], region: Region, depth: int) -> Proof | None:
    """Prove that the chain, which starts at the goal, falls to something not negative."""
    parts = [chain[-1], *(a - b for a, b in pairwise(chain))]
    if any(-1 in prover.seen(part, region) for part in parts):
        return None
    # A part says nothing where it is undefined, and neither would their sum.
    if not all(prover.is_analytic(g, region) for g in chain[1:]):
        return None
    step = by("", f"It is the sum of {' and '.join(part.text for part in parts)}.")
    return every(step, (prover.nonnegative(part, region, depth + 1) for part in parts))


def separate(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """Prove a sum of many logarithms as two inequalities, each with some of them."""
    logs = [atom for atom in f.atoms if atom.kind == "log" and atom.variables]
    if not _FEW_LOGS < len(logs) <= _MANY_LOGS or len(f.variables) < 3:
        return None
    if any(max(f.coefficients(atom)) > 1 for atom in logs):
        return None
    terms = [f.coefficients(atom)[1] * of(atom) for atom in logs]
    if (f - total(terms)).size[0]:
        return None
    # Rounded values only pick the parts to try.
    rows = [[float(point(g)) for g in (f, *terms)] for point in prover.samples(region)]
    prover.spend(len(logs) ** 2)
    subsets = (s for n in range(2, len(logs) // 2 + 1) for s in combinations(range(len(logs)), n))
    likely = (
        subset
        for subset in subsets
        if all(-_NOISE <= sum(row[k] for k in subset) <= whole + _NOISE for whole, *row in rows)
    )
    for subset in islice(likely, 3):
        chain = [f, total(terms[k] for k in subset)]
        if proof := prover.attempt(partial(_by_chain, prover, chain, region, depth)):
            return by("separate inequalities", "Its logarithms fall into two groups.") + proof
    return None
