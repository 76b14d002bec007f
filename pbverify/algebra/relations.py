"""The relations between smooth atoms: sqrt(x)^2 = x, exp(a + b) = exp(a) exp(b), linear sums."""

from collections import defaultdict
from fractions import Fraction
from math import lcm

from pbverify.algebra.atoms import TABULATED, Algebra, Atom
from pbverify.algebra.limits import Stalled
from pbverify.algebra.primes import MAX_FACTORED_BITS, prime_powers
from pbverify.algebra.ratio import Ratio, addends, factorise, product, total
from pbverify.algebra.signs import Signs
from pbverify.rules.functions import FUNCTIONS

_RELATED = ("root", "power", "exp", "sum", "apply", *TABULATED)
_MAX_SPLIT_EXPONENT = 64
_MAX_TURNS = 6


def reduces_to_zero(algebra: Algebra, value: Ratio) -> bool:
    """Whether the relations among its outermost atoms make `value` zero."""
    if len(value.terms) <= 1 or not algebra.having(value.variables, *_RELATED):
        return not value
    return not _reduced(algebra, value.numerator)


def simplify(algebra: Algebra, value: Ratio) -> Ratio:
    """The same function, in the shortest of a few spellings."""
    value = _without_signs(algebra, value)
    if not algebra.having(value.variables, *_RELATED):
        return value
    spellings = [merge_roots(algebra, [value])[0]]
    reduced = _reduced(algebra, value)
    # Unfolding must not leave a magnitude, or an exponential that may overflow, in the result.
    brought_out = algebra.within(reduced) - algebra.within(value)
    unwanted = ("abs", "exp") if algebra.having(value.variables, *TABULATED) else ("abs",)
    if not algebra.having(brought_out, *unwanted):
        spellings.append(reduced)
    for root in algebra.having(value.variables, "root"):  # the other way: s + g^2 as the root^2
        atom = algebra.atoms[root]
        relation = atom.args[0] - Ratio.variable(root) ** atom.label
        for variable in set(atom.args[0].variables) & set(value.variables):
            if (line := relation.line_in(variable)) and line[0].constant:
                spellings.append(value.substitute({variable: -line[1] / line[0]}))
    return min(spellings, key=lambda spelling: sum(f.size for f, _ in factorise(spelling)[1]))


def _without_signs(algebra: Algebra, value: Ratio) -> Ratio:
    """With abs(x) - x*sign(x), which the quotient rule leaves behind, taken out of each factor."""
    for variable in algebra.having(value.variables, "sign"):
        x, sign = algebra.atoms[variable].args[0], Ratio.variable(variable)
        for magnitude in algebra.having(value.variables, "abs"):
            if algebra.atoms[magnitude].args == (x,):
                for factor, exponent in factorise(value)[1]:
                    other = factor.substitute({magnitude: x * sign})
                    if other and len(other.terms) < len(factor.terms):
                        value *= (other / factor) ** exponent
    return value


def _reduced(algebra: Algebra, value: Ratio) -> Ratio:
    merged = merge_roots(algebra, [value])[0]
    plain = reduce_roots(algebra, merged.numerator) / merged.denominator
    try:
        unfolded = merge_roots(algebra, [unfold(algebra, merged, algebra.signs, deep=False)])[0]
        split = reduce_roots(algebra, unfolded.numerator) / unfolded.denominator
    except Stalled:
        return plain
    return min(plain, split, key=lambda spelling: spelling.size)


def unfold(algebra: Algebra, value: Ratio, signs: Signs, deep: bool = True) -> Ratio:
    """Split each atom into the most elementary ones, so that equal values tend to look equal.

    `signs` must hold in every coordinate. Without `deep`, arguments are left as they are.
    """

    def change(variable: int, args: list[Ratio]) -> Ratio | None:
        atom = algebra.atoms[variable]
        match atom.op:
            case "sin" | "cos":
                return _rotation(algebra, args[0])[atom.op == "sin"]
            case op if op in TABULATED and (definition := FUNCTIONS[op].definition):
                return unfold(algebra, algebra.evaluate(definition, args[0]), signs, deep)
            case op if op in TABULATED and FUNCTIONS[op].parity and factorise(args[0])[0] < 0:
                return algebra.call(op, -args[0]) * (-1 if FUNCTIONS[op].parity == "odd" else 1)
            case "exp":
                return _exp(algebra, args[0])
            case "root":
                return split_root(algebra, args[0], atom.label)
            case "power":
                return _power(algebra, args[0], args[1], signs)
            case "log" if (inner := algebra.atom_of(args[0])) and inner.op == "power":
                base, exponent = inner.args
                return (
                    exponent * algebra.log(base) if signs.is_non_zero(algebra.abs(base)) else None
                )
            case "sum":
                spread = total(c * _sum(algebra, part) for part, c in _parts(algebra, args[0]))
                algebra.learn(spread, algebra.signs(Ratio.variable(variable)))  # a sum of squares
                return spread
            case "apply":
                return total(c * algebra.apply(args[0], p) for p, c in _parts(algebra, args[1]))
        return None

    if deep:
        return algebra.rewrite(value, change)
    changes = {v: change(v, list(algebra.atoms[v].args)) for v in value.variables}
    return value.substitute({v: new for v, new in changes.items() if new is not None})


def _parts(algebra: Algebra, value: Ratio) -> list[tuple[Ratio, Ratio]]:
    """`value` as a combination of simple vectors, each with its scalar coefficient."""
    bottom = algebra.split(value.denominator)[1]
    top = value * bottom
    return [(part / bottom, c) for part, c in top.collect(algebra.vectors(top)).items()]


def _sum(algebra: Algebra, vector: Ratio) -> Ratio:
    """One spelling of dot(a, M @ b) and dot(b, transpose(M) @ a), which are equal."""
    spellings = [vector]
    for spelling in spellings:
        for variable in algebra.having(spelling.numerator.variables, "apply"):
            operator, inner = algebra.atoms[variable].args
            other = spelling / Ratio.variable(variable)
            moved = inner * algebra.apply(algebra.transposed(operator), other)
            if moved not in spellings and len(spellings) < 16:
                spellings.append(moved)
    return algebra.sum(min(spellings, key=lambda spelling: (len(spelling.key), spelling.key)))


def _rotation(algebra: Algebra, angle: Ratio) -> tuple[Ratio, Ratio]:
    """The cosine and the sine, by the formulas for a sum of angles."""
    cos, sin = Ratio.of(1), Ratio.of(0)
    for coefficient, term in addends(angle):
        turns = abs(coefficient.numerator) if abs(coefficient.numerator) <= _MAX_TURNS else 1
        c, s = (algebra.call(op, term * abs(coefficient) / turns) for op in ("cos", "sin"))
        s = s if coefficient > 0 else -s
        for _ in range(turns):
            cos, sin = cos * c - sin * s, sin * c + cos * s
    return cos, sin


def _exp(algebra: Algebra, exponent: Ratio) -> Ratio:
    return product(_exp_of_term(algebra, c, term) for c, term in addends(exponent))


def _exp_of_term(algebra: Algebra, coefficient: Fraction, term: Ratio) -> Ratio:
    if max(abs(coefficient.numerator), coefficient.denominator) > _MAX_SPLIT_EXPONENT:
        coefficient, term = Fraction((coefficient > 0) - (coefficient < 0)), term * abs(coefficient)
    base = algebra.exp(term)
    for variable in algebra.having(term.variables, "log"):
        if line := term.line_in(variable):
            # As a power, because unlike an exponential it is zero where its base is.
            base = algebra.power(algebra.abs(algebra.atoms[variable].args[0]), line[0])
            break
    return split_root(algebra, base, coefficient.denominator) ** coefficient.numerator


def _power(algebra: Algebra, base: Ratio, exponent: Ratio, signs: Signs) -> Ratio:
    if not base:
        return algebra.power(base, exponent)
    if signs.is_non_negative(base):
        logs = _irreducibles(base)
        return product(_exp(algebra, n * exponent * algebra.log(factor)) for factor, n in logs)
    whole = sum(int(c) for c, term in addends(exponent) if term == 1 and abs(c) <= 8)
    return algebra.power(base, exponent - whole) * base**whole


def split_root(algebra: Algebra, value: Ratio, degree: int) -> Ratio:
    """The root of a value that is not negative, as a product over its factors."""
    if degree == 1 or not value:
        return value

    def root(factor: Ratio, n: int) -> Ratio:
        whole = n // degree if factor.constant else 0  # or 1e-16 would give a 16th power
        return factor**whole * algebra.root(algebra.abs(factor), degree) ** (n - whole * degree)

    return product(root(factor, n) for factor, n in _irreducibles(value))


def _irreducibles(value: Ratio) -> list[tuple[Ratio, int]]:
    """The polynomial and prime factors of |value|. A long number's powers would be too high."""
    content, polynomials = factorise(value)
    factors = [*polynomials]
    for whole, sign in ((abs(content.numerator), 1), (content.denominator, -1)):
        is_long = whole.bit_length() > MAX_FACTORED_BITS
        powers = [(whole, 1)] if is_long else prime_powers(Fraction(whole))
        factors += [(Ratio.of(base), sign * n) for base, n in powers]
    return factors


def merge_roots(algebra: Algebra, values: list[Ratio]) -> list[Ratio]:
    """Write all roots of one base, and the base itself if it is an atom, as powers of one root."""
    roots: dict[Ratio, list[int]] = defaultdict(list)
    for variable in algebra.having({v for value in values for v in value.variables}, "root"):
        roots[algebra.atoms[variable].args[0]].append(variable)
    changes: dict[int, Ratio] = {}
    for base, variables in roots.items():
        degree = lcm(*(algebra.atoms[v].label for v in variables))
        if degree > _MAX_SPLIT_EXPONENT:
            continue
        finest = algebra.atom("root", base, label=degree)
        changes |= {v: finest ** (degree // algebra.atoms[v].label) for v in variables}
        # Only where the root is defined everywhere: elsewhere the base would lose its sign.
        if base.lone_variable is not None and algebra.signs.is_non_negative(base):
            changes[base.lone_variable] = finest**degree
    return [value.substitute(changes) for value in values]


def reduce_roots(algebra: Algebra, polynomial: Ratio) -> Ratio:
    """Lower the powers of each n-th root below n. A cosine counts as a root of 1 - sin^2."""
    for variable in reversed(algebra.having(algebra.within(polynomial), "root", "cos")):
        atom, root = algebra.atoms[variable], Ratio.variable(variable)
        if atom.op == "cos":
            atom = Atom("root", (1 - algebra.call("sin", atom.args[0]) ** 2,), 2)
        if variable in polynomial.numerator.variables:
            polynomial = total(
                coefficient * _lowered_power(root, atom, power.terms[0][1].get(variable, 0))
                for power, coefficient in polynomial.collect([variable]).items()
            )
    return polynomial


def lowered(algebra: Algebra, value: Ratio) -> Ratio:
    """With sqrt(x)^2 as x, and so on, at every depth."""

    def outermost(part: Ratio) -> Ratio:
        return reduce_roots(algebra, part.numerator) / reduce_roots(algebra, part.denominator)

    def change(variable: int, args: list[Ratio]) -> Ratio | None:
        plain = list(map(outermost, args))
        return None if plain == args else algebra.rebuild(algebra.atoms[variable], plain)

    return outermost(algebra.rewrite(value, change))


def _lowered_power(root: Ratio, atom: Atom, exponent: int) -> Ratio:
    return atom.args[0] ** (exponent // atom.label) * root ** (exponent % atom.label)
