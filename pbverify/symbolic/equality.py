"""Showing that a value is zero for every dimension, objective and state. False means not shown."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from fractions import Fraction
from itertools import product as choices
from math import lcm

from pbverify.algebra.cases import Case
from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import Ratio, common_denominator, product, total
from pbverify.algebra.relations import merge_roots, reduce_roots, reduces_to_zero, unfold
from pbverify.symbolic.words import Block, cycle_sums

_MAX_LOG_MULTIPLE = 64

_Cases = list[tuple[Case, list[Ratio]]]
_Spelling = Callable[[list[Ratio], Case], _Cases]


def vanishes(value: Ratio, case: Case) -> bool:
    if not value:
        return True
    # Splitting into cases is slow, and loops often cancel whichever way each branch goes.
    loops = case.algebra.having(value.variables, "loop")
    if loops and not case.algebra.is_vector(value) and (parts := value.affine_in(loops)):
        sums = _cycle_sums(parts[0], case.in_any_coordinate, _as_written)
        if all(reduces_to_zero(case.algebra, x) for x in sums) and vanishes(parts[1], case):
            return True
    return all(_vanishes_when_settled(part, leaf) for leaf, (part,) in case.leaves([value]))


def _vanishes_when_settled(value: Ratio, case: Case) -> bool:
    algebra = case.algebra
    if not value or case.signs(value) == {0}:
        return True
    # Loops and traces are judged on their own: near H = 0 nothing else can cancel them.
    for op, cancel in (("loop", _loops_cancel), ("trace", _traces_cancel)):
        variables = algebra.having(value.variables, op)
        if variables and not algebra.is_vector(value) and (parts := value.affine_in(variables)):
            return vanishes(parts[1], case) and cancel(parts[0], case.in_any_coordinate)
    sums = algebra.having(value.variables, "sum")
    if sums and not algebra.is_vector(value) and (parts := value.affine_in(sums)):
        summands = total(slope * algebra.atoms[v].args[0] for v, slope in parts[0].items())
        if vanishes(summands + parts[1] / algebra.d, case.in_any_coordinate):
            return True
    for leaf, (plain,) in _elementary([value], case):
        if plain and not _logs_cancel(plain, leaf):
            return False
    return True


def _elementary(values: list[Ratio], case: Case) -> _Cases:
    """In each case, `values` times one common factor, as polynomials in elementary atoms."""
    results = []
    for leaf, settled in case.leaves(values):
        unfolded = [unfold(case.algebra, value, leaf.everywhere) for value in settled]
        # Unfolding a root brings out magnitudes, whose signs are further cases.
        for inner, parts in leaf.leaves(unfolded):
            results += _as_written(_identify(parts, inner), inner)
    return results


def _as_written(values: list[Ratio], case: Case) -> _Cases:
    """`values` times one common factor, as polynomials in the atoms that they have."""
    algebra = case.algebra
    parts = merge_roots(algebra, values)
    bottom = common_denominator(parts)
    if not reduce_roots(algebra, bottom):
        raise Stalled("a denominator is zero")
    parts = [reduce_roots(algebra, part * bottom) for part in parts]
    bottom = common_denominator(parts)
    return [(case, [part * bottom for part in parts])]


def _identify(values: list[Ratio], case: Case) -> list[Ratio]:
    """Give one name to atoms that apply the same function to equal arguments."""
    algebra, same = case.algebra, {}
    variables = sorted({v for value in values for v in value.variables})
    for position, variable in enumerate(variables):
        atom = algebra.atoms[variable]
        for earlier in variables[:position] if atom.args else ():
            other = algebra.atoms[earlier]
            alike = (other.op, other.label, len(other.args)) == (
                atom.op,
                atom.label,
                len(atom.args),
            )
            pairs = zip(atom.args, other.args, strict=False)
            if (
                alike
                and earlier not in same
                and all(vanishes(a - b, case.in_any_coordinate) for a, b in pairs)
            ):
                same[variable] = Ratio.variable(earlier)
                break
    return [value.substitute(same) for value in values]


def _logs_cancel(polynomial: Ratio, case: Case) -> bool:
    """Whether it is a combination of logarithms of products that have magnitude one."""
    algebra = case.algebra
    parts = polynomial.affine_in(algebra.having(polynomial.variables, "log"))
    if parts is None or parts[1]:
        return False
    groups: dict[Ratio, dict[int, Fraction]] = defaultdict(dict)
    for log, slope in parts[0].items():
        for term, coefficient in slope.collect(slope.variables).items():
            groups[term][log] = coefficient.constant or Fraction(0)
    for group in groups.values():
        unit = min(map(abs, group.values()))
        whole = lcm(*((c / unit).denominator for c in group.values()))
        powers = {log: int(c / unit * whole) for log, c in group.items()}
        if max(map(abs, powers.values())) > _MAX_LOG_MULTIPLE:
            return False
        inside = product(algebra.atoms[log].args[0] ** n for log, n in powers.items())
        if not vanishes(inside * inside - 1, case):
            return False
    return True


def _coordinates(
    values: list[Ratio], case: Case, spell: _Spelling = _elementary
) -> list[dict[Hashable, Ratio]]:
    """Each vector function as a combination of shared ones, with scalar coefficients.

    The shared functions are a monomial over a common denominator, on one case and zero elsewhere.
    They need not be independent: if they are not, a true identity may be missed, and no more.
    """
    coordinates: list[dict[Hashable, Ratio]] = [{} for _ in values]
    for index, (_, parts) in enumerate(spell(values, case)):
        for found, part in zip(coordinates, parts, strict=True):
            collected = part.collect(case.algebra.vectors(part))
            found.update({(index, term): coefficient for term, coefficient in collected.items()})
    return coordinates


def _loops_cancel(weights: dict[int, Ratio], case: Case) -> bool:
    """Whether sum_j weight_j log det(I - operators_j K_j) is zero, from its power series."""
    return all(vanishes(value, case) for value in _cycle_sums(weights, case, _elementary))


def _cycle_sums(weights: dict[int, Ratio], case: Case, spell: _Spelling) -> Iterator[Ratio]:
    atoms = {v: case.algebra.atoms[v] for v in weights}
    operators = _operators([x for atom in atoms.values() for x in atom.args[: atom.label]], case)
    gains = list({gain: None for atom in atoms.values() for gain in atom.args[atom.label :]})
    coordinates = dict(zip(gains, _coordinates(gains, case, spell), strict=True))
    blocks = [
        Block(
            weights[v],
            [operators[x] for x in atom.args[: atom.label]],
            [operators[case.algebra.transposed(x)] for x in atom.args[: atom.label]],
            [coordinates[gain] for gain in atom.args[atom.label :]],
        )
        for v, atom in atoms.items()
    ]
    return cycle_sums(blocks)


def _traces_cancel(weights: dict[int, Ratio], case: Case) -> bool:
    cycles = {v: case.algebra.atoms[v].args for v in weights}
    operators = _operators([x for cycle in cycles.values() for x in cycle[1::2]], case)
    diagonals = list({x: None for cycle in cycles.values() for x in cycle[::2]})
    coordinates = dict(zip(diagonals, _coordinates(diagonals, case), strict=True))
    totals: dict[frozenset[Hashable], Ratio] = defaultdict(lambda: Ratio.of(0))
    for v, cycle in cycles.items():
        for chosen in choices(*(coordinates[x].items() for x in cycle[::2])):
            bases = [basis for basis, _ in chosen]
            word, transposed = (
                tuple(x for pair in zip(bases, map(operators.get, row), strict=True) for x in pair)
                for row in (cycle[1::2], map(case.algebra.transposed, cycle[1::2]))
            )
            # A trace is unchanged by rotation and by transposition.
            words = word, transposed[::-1]
            turns = frozenset(w[i:] + w[:i] for w in words for i in range(len(word)))
            totals[turns] += weights[v] * product(coefficient for _, coefficient in chosen)
    return all(vanishes(value, case) for value in totals.values())


def _operators(operators: list[Ratio], case: Case) -> dict[Ratio, Ratio]:
    """One name for equal operators, and for their transposes."""
    operators = [*operators, *map(case.algebra.transposed, operators)]
    return dict(zip(operators, _identify(operators, case), strict=True))
