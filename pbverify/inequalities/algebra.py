"""Exact expressions: ratios of polynomials over the rationals in variables and function values.

An expression is *defined* where its denominator is not zero and the argument of each logarithm
and root is positive. That set is open, and the expression is analytic on it. Arithmetic may
enlarge the set (x/x is 1) but never changes a value on it. Two expressions that differ may still
be the same function, so only `== ZERO` carries meaning, never `!= ZERO`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, reduce
from math import gcd, lcm
from operator import add, mul

from flint import fmpq, fmpq_mpoly, fmpq_mpoly_ctx

MAX_DEGREE = 1200
MAX_TERM_PAIRS = 400_000  # in one product
MAX_BITS = 200_000  # of a power's coefficients


class Intractable(Exception):
    """A step that is too large, or outside what the prover can do. Nothing follows from it."""


@dataclass(frozen=True, order=True)
class Atom:
    """A variable, pi, or a function's value. Outer functions sort before inner ones.

    `kind` is "variable", "pi", "log", "atan", "sin", "cos", "exp" or "root". The last two stand
    for exp(arg)^(1/index) and arg^(1/index).
    """

    rank: int
    text: str
    kind: str = field(compare=False)
    arg: "Expr" = field(compare=False)
    index: int = field(compare=False, default=1)

    def __hash__(self) -> int:
        return hash(self.text)

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset([self.text]) if self.kind == "variable" else self.arg.variables


class Expr:
    """`top / bottom` in lowest terms, where the i-th generator of both stands for `atoms[i]`."""

    def __init__(self, atoms: tuple[Atom, ...], top: fmpq_mpoly, bottom: fmpq_mpoly) -> None:
        self.atoms, self.top, self.bottom = atoms, top, bottom
        self._coefficients: dict[Atom, dict[int, Expr]] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __add__(self, other: "Expr | int") -> "Expr":
        atoms, a, b, c, d = _aligned(self, other)
        if b == d:
            return ratio(atoms, a + c, b)
        return ratio(atoms, _times(a, d) + _times(c, b), _times(b, d))

    def __mul__(self, other: "Expr | int") -> "Expr":
        if scale := (other if isinstance(other, int) else other.rational):
            return self if scale == 1 else Expr(self.atoms, self.top * scale, self.bottom)
        atoms, a, b, c, d = _aligned(self, other)
        return ratio(atoms, _times(a, c), _times(b, d))

    def __truediv__(self, other: "Expr | int") -> "Expr":
        atoms, a, b, c, d = _aligned(self, other)
        return ratio(atoms, _times(a, d), _times(b, c))

    def __neg__(self) -> "Expr":
        return self * -1

    def __sub__(self, other: "Expr | int") -> "Expr":
        return self + -other

    def __pow__(self, n: int) -> "Expr":
        if n < 0:
            return ONE / self**-n
        if n <= 1:
            return self if n else ONE
        if n * max(c.height_bits() for c in [*self.top.coeffs(), fmpq(1)]) > MAX_BITS:
            raise Intractable("a power is too large to expand")
        half = self ** (n // 2)
        return half * half * self if n % 2 else half * half

    def __repr__(self) -> str:
        return self.text

    @cached_property
    def text(self) -> str:
        top, bottom = (_show(self.atoms, part) for part in (self.top, self.bottom))
        return top if self.bottom.is_one() else f"({top})/({bottom})"

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(atom.variables for atom in self.atoms))

    @cached_property
    def all_atoms(self) -> tuple[Atom, ...]:
        """The atoms at every depth, outermost first."""
        return tuple(sorted({*self.atoms, *(b for a in self.atoms for b in a.arg.all_atoms)}))

    @cached_property
    def size(self) -> tuple[int, int]:
        """A rough measure of difficulty: the number of functions of variables, then of terms."""
        functions = sum(atom.rank < 0 and bool(atom.variables) for atom in self.all_atoms)
        return functions, len(self.top) + len(self.bottom)

    @property
    def rational(self) -> fmpq | None:
        return None if self.atoms else self.top.leading_coefficient()

    @property
    def atom(self) -> Atom | None:
        """The atom that this expression is, if it is one."""
        alone = len(self.atoms) == 1 and self.bottom.is_one()
        return self.atoms[0] if alone and self.top == ring(1).gen(0) else None

    @cached_property
    def numerator(self) -> "Expr":
        return self if self.bottom.is_one() else polynomial(self.atoms, self.top)

    @cached_property
    def denominator(self) -> "Expr":
        return polynomial(self.atoms, self.bottom)

    @cached_property
    def monomials(self) -> list[tuple[fmpq, list[tuple[Atom, int]]]]:
        """The numerator's terms, each a coefficient and powers of atoms."""
        return [
            (c, [(atom, int(n)) for atom, n in zip(self.atoms, powers, strict=True) if n])
            for powers, c in self.top.terms()
        ]

    @cached_property
    def factors(self) -> tuple[fmpq, list[tuple["Expr", int]]]:
        """A number and powers of polynomials whose product is this expression."""
        return _factors(self)

    def coefficients(self, atom: Atom) -> dict[int, "Expr"]:
        """The numerator as a polynomial in one of `atoms`: its non-zero coefficients by power."""
        if atom not in self._coefficients:
            parts = coefficients(self.top, self.atoms.index(atom))
            self._coefficients[atom] = {n: polynomial(self.atoms, parts[n]) for n in sorted(parts)}
        return self._coefficients[atom]

    def depending_on(self, name: str) -> list[Atom]:
        return [atom for atom in self.atoms if name in atom.variables]

    def replaced(self, image: Callable[[Atom], "Expr"]) -> "Expr":
        """The numerator with each atom replaced by its image."""
        images = {atom: image(atom) for atom in self.atoms}
        return total(
            product([*(images[atom] ** n for atom, n in powers), number(c)])
            for c, powers in self.monomials
        )


@lru_cache(maxsize=4096)
def _factors(f: Expr) -> tuple[fmpq, list[tuple[Expr, int]]]:
    (a, above), (b, below) = f.top.factor(), f.bottom.factor()
    powers = [*above, *((p, -n) for p, n in below)]
    return a / b, [(polynomial(f.atoms, p), int(n)) for p, n in powers]


@cache
def ring(size: int) -> fmpq_mpoly_ctx:
    return fmpq_mpoly_ctx.get(("g", size), "lex")


def number(value: fmpq | int) -> Expr:
    return Expr((), ring(0).constant(value), ring(0).constant(1))


ZERO, ONE = number(0), number(1)


@lru_cache(maxsize=4096)
def of(atom: Atom) -> Expr:
    return Expr((atom,), ring(1).gen(0), ring(1).constant(1))


def variable(name: str) -> Expr:
    return of(Atom(0, name, "variable", ZERO))


PI = of(Atom(1, "pi", "pi", ZERO))


@lru_cache(maxsize=4096)
def applied(kind: str, arg: Expr, index: int = 1) -> Expr:
    """A function's value as a new atom, with no rewriting."""
    if kind == "root" and index == 1:
        return arg
    text = f"({arg})" if kind == "root" else f"{kind}({arg})"
    rank = min([0, *(atom.rank for atom in arg.atoms)]) - 1
    return of(Atom(rank, text if index == 1 else f"{text}^(1/{index})", kind, arg, index))


def total(terms: Iterable[Expr]) -> Expr:
    return reduce(add, list(terms) or [ZERO])


def product(factors: Iterable[Expr]) -> Expr:
    return reduce(mul, list(factors) or [ONE])


def coefficients(p: fmpq_mpoly, position: int) -> dict[int, fmpq_mpoly]:
    grouped: dict[int, dict[tuple[int, ...], fmpq]] = {}
    for powers, c in p.terms():
        rest = (*powers[:position], 0, *powers[position + 1 :])
        grouped.setdefault(int(powers[position]), {})[rest] = c
    return {n: p.context().from_dict(terms) for n, terms in grouped.items()}


def embedded(p: fmpq_mpoly, old: tuple[Atom, ...], new: tuple[Atom, ...]) -> fmpq_mpoly:
    """A polynomial in the atoms `old` as one in `new`, which holds all that it uses."""
    if old == new:
        return p
    if p.is_constant():
        return ring(len(new)).constant(p.leading_coefficient())
    places = {i: new.index(atom) for i, atom in enumerate(old) if atom in new}
    return p.project_to_context(ring(len(new)), mapping=places)


def polynomial(atoms: tuple[Atom, ...], p: fmpq_mpoly) -> Expr:
    return ratio(atoms, p, p.context().constant(1))


def ratio(atoms: tuple[Atom, ...], top: fmpq_mpoly, bottom: fmpq_mpoly) -> Expr:
    if bottom.is_zero():
        raise Intractable("a denominator vanishes")
    if not bottom.is_one():
        common = top.gcd(bottom)
        common *= bottom.leading_coefficient() / common.leading_coefficient()
        top, bottom = top / common, bottom / common
    degrees = [max(pair) for pair in zip(top.degrees(), bottom.degrees(), strict=True)]
    if any(degree > MAX_DEGREE for degree in degrees):
        raise Intractable("a polynomial's degree is too high")
    used = {atom: degree for atom, degree in zip(atoms, degrees, strict=True) if degree > 0}
    kept = tuple(used)
    result = Expr(kept, embedded(top, atoms, kept), embedded(bottom, atoms, kept))
    return _reduced(result, used) if kept and kept[0].rank < 0 else result


def _reduced(f: Expr, degrees: dict[Atom, int]) -> Expr:
    """`f` rewritten by the algebraic relations among its atoms."""
    for position, atom in enumerate(f.atoms):
        if atom.kind == "cos" and degrees[atom] >= 2:
            return _with_power(f, position, 2, ONE - applied("sin", atom.arg) ** 2)
        if atom.kind == "root" and degrees[atom] >= atom.index:
            return _with_power(f, position, atom.index, atom.arg)
        if atom.index == 1:
            continue
        family = [a for a in f.atoms if a.kind == atom.kind and a.arg == atom.arg]
        if len(family) > 1:
            return _with_common_index(f, family)
        powers = (int(m[position]) for m in [*f.top.monoms(), *f.bottom.monoms()])
        if (step := gcd(atom.index, *powers)) > 1:
            return _with_power(f, position, step, applied(atom.kind, atom.arg, atom.index // step))
    return f


def _with_power(f: Expr, position: int, n: int, value: Expr) -> Expr:
    """`f` with the n-th power of an atom replaced by its value."""
    top, bottom = (
        total(
            polynomial(f.atoms, c * p.context().gen(position) ** (k % n)) * value ** (k // n)
            for k, c in coefficients(p, position).items()
        )
        for p in (f.top, f.bottom)
    )
    return top / bottom


def _with_common_index(f: Expr, family: list[Atom]) -> Expr:
    """`f` with several roots of one quantity written as powers of a single root."""
    index = lcm(*(atom.index for atom in family))
    (base,) = applied(family[0].kind, family[0].arg, index).atoms
    atoms = tuple(sorted({*f.atoms, base} - (set(family) - {base})))
    generator = dict(zip(atoms, ring(len(atoms)).gens(), strict=True))
    images = [
        generator[base] ** (index // atom.index) if atom in family else generator[atom]
        for atom in f.atoms
    ]
    return ratio(atoms, *(p.compose(*images, ctx=ring(len(atoms))) for p in (f.top, f.bottom)))


def _aligned(
    f: Expr, other: Expr | int
) -> tuple[tuple[Atom, ...], fmpq_mpoly, fmpq_mpoly, fmpq_mpoly, fmpq_mpoly]:
    g = other if isinstance(other, Expr) else number(other)
    atoms = f.atoms if f.atoms == g.atoms else tuple(sorted({*f.atoms, *g.atoms}))
    a, b, c, d = (embedded(p, h.atoms, atoms) for h in (f, g) for p in (h.top, h.bottom))
    return atoms, a, b, c, d


def _times(p: fmpq_mpoly, q: fmpq_mpoly) -> fmpq_mpoly:
    if len(p) * len(q) > MAX_TERM_PAIRS:
        raise Intractable("a product is too large to expand")
    return p * q


def _show(atoms: tuple[Atom, ...], p: fmpq_mpoly) -> str:
    terms = []
    for powers, c in p.terms():
        parts = [
            atom.text if n == 1 else f"({atom.text})^{n}" if atom.index > 1 else f"{atom.text}^{n}"
            for atom, n in zip(atoms, powers, strict=True)
            if n
        ]
        size = [] if parts and abs(c) == 1 else [str(abs(c))]
        terms.append(("- " if c < 0 else "+ ") + "*".join(size + parts))
    text = " ".join(terms) or "+ 0"
    return text[2:] if text[0] == "+" else "-" + text[2:]
