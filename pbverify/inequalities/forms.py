"""Exact expressions: a `Ratio` whose variables stand for names and for values of functions.

An expression is *defined* where its denominator is not zero and the argument of each logarithm
and root is positive. That set is open, and the expression is analytic on it. Arithmetic may
enlarge the set (x/x is 1) but never changes a value on it. Two expressions that differ may still
be the same function, so only `== ZERO` carries meaning, never `!= ZERO`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, reduce
from math import gcd, lcm
from operator import add, mul

from flint import fmpq

from pbverify.algebra.expressions import is_always_positive
from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import Polynomial, Ratio, Sizes, ring_of
from pbverify.rules.functions import FUNCTIONS

# The search can be stopped from outside, so it may risk larger polynomials than a derivation.
SIZES = Sizes(terms=100_000, degree=2400, bits=1_000_000, products=400_000)
MAX_BITS = 200_000  # of a power's coefficients


@dataclass(frozen=True, order=True)
class FormAtom:
    """A variable, pi, or a function's value. Outer functions sort before inner ones.

    `kind` is "variable", "pi", "root", or a row of the function table that has no definition in
    terms of others. "exp" and "root" stand for exp(arg)^(1/index) and arg^(1/index).
    """

    rank: int
    text: str
    kind: str = field(compare=False)
    arg: "Form" = field(compare=False)
    index: int = field(compare=False, default=1)

    def __hash__(self) -> int:
        return hash(self.text)

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset([self.text]) if self.kind == "variable" else self.arg.variables

    @cached_property
    def is_positive(self) -> bool:
        """Wherever it is defined."""
        if self.kind in FUNCTIONS:
            return is_always_positive(self.kind)
        return self.kind in ("root", "pi")


class Form:
    """A `Ratio` whose i-th variable stands for `atoms[i]`. Build one with `form`."""

    def __init__(self, atoms: tuple[FormAtom, ...], ratio: Ratio) -> None:
        self.atoms, self.ratio = atoms, ratio
        self.top, self.bottom = ratio.top, ratio.bottom
        self._coefficients: dict[FormAtom, dict[int, Form]] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Form) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __add__(self, other: "Form | int") -> "Form":
        atoms, a, b = _aligned(self, other)
        return form(atoms, a + b)

    def __mul__(self, other: "Form | int") -> "Form":
        if scale := (other if isinstance(other, int) else other.ratio.constant):
            return self if scale == 1 else Form(self.atoms, self.ratio * scale)
        atoms, a, b = _aligned(self, other)
        return form(atoms, a * b)

    def __truediv__(self, other: "Form | int") -> "Form":
        atoms, a, b = _aligned(self, other)
        return form(atoms, a / b)

    def __neg__(self) -> "Form":
        return self * -1

    def __sub__(self, other: "Form | int") -> "Form":
        return self + -other

    def __pow__(self, n: int) -> "Form":
        if n < 0:
            return ONE / self**-n
        if n <= 1:
            return self if n else ONE
        if n * max(c.height_bits() for c in [*self.top.coeffs(), fmpq(1)]) > MAX_BITS:
            raise Stalled("a power is too large to expand")
        half = self ** (n // 2)
        return half * half * self if n % 2 else half * half

    def __repr__(self) -> str:
        return self.text

    @cached_property
    def text(self) -> str:
        top = _show(self.atoms, self.top)
        return top if self.bottom.is_one() else f"({top})/({_show(self.atoms, self.bottom)})"

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(atom.variables for atom in self.atoms))

    @cached_property
    def all_atoms(self) -> tuple[FormAtom, ...]:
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
    def atom(self) -> FormAtom | None:
        """The atom that this expression is, if it is one."""
        alone = len(self.atoms) == 1 and self.bottom.is_one()
        return self.atoms[0] if alone and self.top == ring_of(1).gen(0) else None

    @cached_property
    def numerator(self) -> "Form":
        return self if self.bottom.is_one() else form(self.atoms, self.ratio.numerator)

    @cached_property
    def denominator(self) -> "Form":
        return form(self.atoms, self.ratio.denominator)

    @cached_property
    def monomials(self) -> list[tuple[fmpq, list[tuple[FormAtom, int]]]]:
        """The numerator's terms, each a coefficient and powers of atoms."""
        return [
            (c, [(atom, int(n)) for atom, n in zip(self.atoms, powers, strict=True) if n])
            for powers, c in self.top.terms()
        ]

    @cached_property
    def factors(self) -> tuple[fmpq, list[tuple["Form", int]]]:
        """A number and powers of polynomials whose product is this expression."""
        return _factors(self)

    def coefficients(self, atom: FormAtom) -> dict[int, "Form"]:
        """The numerator as a polynomial in one of `atoms`: its non-zero coefficients by power."""
        if atom not in self._coefficients:
            parts = self.ratio.by_powers(self.atoms.index(atom))
            self._coefficients[atom] = {n: form(self.atoms, part) for n, part in parts.items()}
        return self._coefficients[atom]

    def over(self, atoms: tuple[FormAtom, ...]) -> Ratio:
        """The ratio with its variables numbered as in `atoms`, which holds all that it uses."""
        if atoms == self.atoms:
            return self.ratio
        return self.ratio.renumbered(dict(enumerate(map(atoms.index, self.atoms))), len(atoms))

    def depending_on(self, name: str) -> list[FormAtom]:
        return [atom for atom in self.atoms if name in atom.variables]

    def replaced(self, image: Callable[[FormAtom], "Form"]) -> "Form":
        """The numerator with each atom replaced by its image."""
        images = {atom: image(atom) for atom in self.atoms}
        return total(
            product([*(images[atom] ** n for atom, n in powers), number(c)])
            for c, powers in self.monomials
        )


@lru_cache(maxsize=4096)
def _factors(f: Form) -> tuple[fmpq, list[tuple[Form, int]]]:
    (a, above), (b, below) = f.top.factor(), f.bottom.factor()
    powers = [*above, *((p, -n) for p, n in below)]
    return a / b, [(polynomial(f.atoms, p), int(n)) for p, n in powers]


def number(value: fmpq | int) -> Form:
    return Form((), Ratio(ring_of(0).constant(value), ring_of(0).constant(1)))


ZERO, ONE = number(0), number(1)


@lru_cache(maxsize=4096)
def of(atom: FormAtom) -> Form:
    return Form((atom,), Ratio.variable(0).renumbered({0: 0}, 1))


def variable(name: str) -> Form:
    return of(FormAtom(0, name, "variable", ZERO))


PI = of(FormAtom(1, "pi", "pi", ZERO))


@lru_cache(maxsize=4096)
def applied(kind: str, arg: Form, index: int = 1) -> Form:
    """A function's value as a new atom, with no rewriting."""
    if kind == "root" and index == 1:
        return arg
    text = f"({arg})" if kind == "root" else f"{kind}({arg})"
    rank = min([0, *(atom.rank for atom in arg.atoms)]) - 1
    return of(FormAtom(rank, text if index == 1 else f"{text}^(1/{index})", kind, arg, index))


def total(terms: Iterable[Form]) -> Form:
    return reduce(add, list(terms) or [ZERO])


def product(factors: Iterable[Form]) -> Form:
    return reduce(mul, list(factors) or [ONE])


def polynomial(atoms: tuple[FormAtom, ...], p: Polynomial) -> Form:
    return form(atoms, Ratio(p, p.context().constant(1)))


def form(atoms: tuple[FormAtom, ...], ratio: Ratio) -> Form:
    """The normal form: unused atoms are dropped, and relations such as sqrt(x)^2 = x applied."""
    degrees = map(max, ratio.top.degrees(), ratio.bottom.degrees())
    used = {i: degree for i, degree in enumerate(degrees) if degree > 0}
    if len(used) < ratio.top.context().nvars():
        ratio = ratio.renumbered({old: new for new, old in enumerate(used)}, len(used))
    result = Form(tuple(atoms[i] for i in used), ratio)
    has_functions = used and result.atoms[0].rank < 0
    return _reduced(result, list(used.values())) if has_functions else result


def _reduced(f: Form, degrees: list[int]) -> Form:
    """`f` rewritten by the algebraic relations among its atoms."""
    for position, atom in enumerate(f.atoms):
        if atom.kind == "cos" and degrees[position] >= 2:
            return _with_power(f, position, 2, ONE - applied("sin", atom.arg) ** 2)
        if atom.kind == "root" and degrees[position] >= atom.index:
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


def _with_power(f: Form, position: int, n: int, value: Form) -> Form:
    """`f` with the n-th power of an atom replaced by its value."""
    power = of(f.atoms[position])
    top, bottom = (
        total(
            form(f.atoms, c) * power ** (k % n) * value ** (k // n)
            for k, c in part.by_powers(position).items()
        )
        for part in (f.ratio.numerator, f.ratio.denominator)
    )
    return top / bottom


def _with_common_index(f: Form, family: list[FormAtom]) -> Form:
    """`f` with several roots of one quantity written as powers of a single root."""
    index = lcm(*(atom.index for atom in family))
    (base,) = applied(family[0].kind, family[0].arg, index).atoms
    atoms = tuple(sorted({*f.atoms, base} - (set(family) - {base})))
    ring = ring_of(len(atoms))
    generator = dict(zip(atoms, ring.gens(), strict=True))
    images = [
        generator[base] ** (index // atom.index) if atom in family else generator[atom]
        for atom in f.atoms
    ]
    return form(atoms, Ratio(*(p.compose(*images, ctx=ring) for p in (f.top, f.bottom))))


def _aligned(f: Form, other: Form | int) -> tuple[tuple[FormAtom, ...], Ratio, Ratio]:
    g = other if isinstance(other, Form) else number(other)
    if not f.atoms or not g.atoms:  # a number joins any ring
        return f.atoms or g.atoms, f.ratio, g.ratio
    atoms = f.atoms if f.atoms == g.atoms else tuple(sorted({*f.atoms, *g.atoms}))
    return atoms, f.over(atoms), g.over(atoms)


def _show(atoms: tuple[FormAtom, ...], p: Polynomial) -> str:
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
