"""Linear systems whose determinant is that of a Jacobian or of a matrix in a formula.

Whatever does not commute is kept out of the coefficients. Each use of a Hessian, of a declared
matrix or of a sum over coordinates is a *port*: a new unknown, equal to that matrix (its
*letter*) times a linear form in earlier unknowns.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import sympy

from pbverify.algebra.atoms import JUMPS, Algebra, Atom, switch_of
from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import Ratio, factorise, product, total

MAX_PORTS = 48

Form = dict[int, Ratio]  # each unknown's coefficient, which acts element-wise


def combine(parts: Iterable[tuple[Ratio | int, Form]]) -> Form:
    result: Form = {}
    for weight, form in parts:
        for unknown, coefficient in form.items():
            result[unknown] = coefficient * weight + result.get(unknown, 0)
    return {unknown: coefficient for unknown, coefficient in result.items() if coefficient}


@dataclass(frozen=True)
class Port:
    letter: Ratio
    unknown: int
    form: Form


@dataclass(frozen=True)
class Equation:
    name: str
    form: Form
    scalar: bool = False


@dataclass
class System:
    algebra: Algebra
    names: list[str] = field(default_factory=list)  # of the unknowns
    scalars: set[int] = field(default_factory=set)
    ports: list[Port] = field(default_factory=list)
    equations: list[Equation] = field(default_factory=list)

    def unknown(self, name: str, scalar: bool = False) -> Form:
        if scalar:
            self.scalars.add(len(self.names))
        self.names.append(name)
        return {len(self.names) - 1: Ratio.of(1)}

    @property
    def forms(self) -> list[Form]:
        return [equation.form for equation in self.equations] + [port.form for port in self.ports]

    def through(self, letter: Ratio, form: Form) -> Form:
        """`letter` times `form`."""
        if not form:
            return {}
        for port in self.ports:
            if (port.letter, port.form) == (letter, form):
                return {port.unknown: Ratio.of(1)}
        if len(self.ports) == MAX_PORTS:
            raise Stalled(f"there are more than {MAX_PORTS} gradients, sums and matrix products")
        result = self.unknown(f"u{len(self.ports) + 1}", scalar=letter == self.algebra.ones)
        self.ports.append(Port(letter, min(result), form))
        return result


def with_products_opened(system: System) -> System:
    """The same determinant, with outer(a, M @ b) as outer(a, b) @ M, and likewise on the left.

    Only ports that feed nothing back are added, and each rewriting is an identity: for a scalar
    u, (M @ x)*u = M @ (x*u); and sum((M @ x)*y) = sum(x*(M @ y)), since a letter is symmetric.
    """
    algebra, result = system.algebra, System(system.algebra)
    outputs = {port.unknown for port in system.ports}
    renamed = {
        u: result.unknown(label, u in system.scalars)
        for u, label in enumerate(system.names)
        if u not in outputs
    }

    def times(weight: Ratio, form: Form, scalar: bool, summed: bool) -> Form:
        products = [
            v
            for v in algebra.having(weight.variables, "apply")
            if v not in weight.denominator.variables
            and not algebra.having(algebra.atoms[v].args[0].variables, "opaque")
        ]
        if not products or not (scalar or summed):
            return combine([(weight, form)])
        letter, vector = algebra.atoms[products[0]].args
        without = weight.substitute({products[0]: Ratio.of(0)})
        rest = (weight - without) / Ratio.variable(products[0])
        if scalar:
            inner = result.through(letter, times(vector, form, True, False))
            opened = times(rest, inner, False, summed)
        else:
            opened = times(vector, result.through(letter, combine([(rest, form)])), False, True)
        return combine([(1, opened), (1, times(without, form, scalar, summed))])

    def rewritten(form: Form, summed: bool) -> Form:
        return combine(
            (1, times(weight, renamed[u], u in system.scalars, summed))
            for u, weight in form.items()
        )

    for port in system.ports:  # each reads only earlier ones
        form = rewritten(port.form, port.letter == algebra.ones)
        renamed[port.unknown] = result.through(port.letter, form)
    result.equations = [replace(e, form=rewritten(e.form, False)) for e in system.equations]
    return result


def differentiate(system: System, values: Iterable[Ratio], seeds: Mapping[int, Form]) -> list[Form]:
    """The differential of each value, given those of the symbols that vary."""
    algebra = system.algebra
    values = list(values)
    known = dict(seeds)

    def of(value: Ratio) -> Form:
        return combine((value.derivative(v), known[v]) for v in value.variables if known.get(v))

    def at_flat_zero(value: Ratio) -> Ratio | int:
        """1 where a value such as max(h, 0) is zero: its differential is too, so 0/0 is avoided."""
        jumps = algebra.having(value.variables, *JUMPS)
        is_masked = any(
            not value.numerator.substitute({v: Ratio.of(n)}) for v in jumps for n in (0, 1)
        )
        is_clipped = algebra.having(algebra.within(value), "min", "max")
        return algebra.branch("zero", value) if is_masked or is_clipped else 0

    def of_log(value: Ratio) -> Form:
        # By factors, so that abs(v)^p gives p*abs(v)^p/v, in which abs(v) cannot fail to cancel.
        parts = []
        for factor, exponent in factorise(value)[1]:
            inner = algebra.atom_of(factor)
            base = inner.args[0] if inner and inner.op == "abs" else factor
            parts.append((exponent / (base + at_flat_zero(base)), of(base)))
        return combine(parts)

    def of_atom(value: Ratio, atom: Atom) -> Form:
        match atom.op, atom.args:
            case "grad", (point,):
                return system.through(algebra.atom("hess", point), of(point))
            case "apply", (letter, vector):
                return system.through(letter, of(vector))
            case "sum", (vector,):
                return system.through(algebra.ones, of(vector))
            case "same", (x,):
                return of(x)
            case "abs", (x,):
                return combine([(algebra.branch("sign", x), of(x))])
            case "min" | "max", (a, b):
                first = algebra.branch("positive", switch_of(atom) * (-1) ** (atom.op == "min"))
                return combine([(first, of(a)), (1 - first, of(b))])
            case "root", (x,):
                return combine(
                    [((value + at_flat_zero(x)) ** (1 - atom.label) / atom.label, of(x))]
                )
            case "power", (base, exponent):
                varying = of(exponent)
                slope = value * algebra.log(base) if varying else 0
                return combine([(value * exponent, of_log(base)), (slope, varying)])
        return combine([(_slope(atom.op, atom.args[0], value), of(atom.args[0]))])

    for variable in sorted(algebra.within(*values)):
        atom = algebra.atoms[variable]
        varies = any(known.get(v) for arg in atom.args for v in arg.variables)
        if varies and atom.op not in JUMPS:  # a jump is constant away from its switch
            known[variable] = of_atom(Ratio.variable(variable), atom)
    return [of(value) for value in values]


_X, _Y = sympy.symbols("x y")


@cache
def _derivative(function: str) -> Any:
    """SymPy's derivative of y = f(x), as a rational function of x and y."""
    applied = getattr(sympy, function)(_X)
    return applied.diff(_X).subs(applied, _Y)


def _slope(function: str, x: Ratio, y: Ratio) -> Ratio:
    def convert(expression: Any) -> Ratio:
        if expression.is_Symbol:
            return x if expression == _X else y
        if expression.is_Rational:
            return Ratio.of(expression.p) / expression.q
        if expression.is_Pow:
            return convert(expression.base) ** int(expression.exp)
        return (total if expression.is_Add else product)(map(convert, expression.args))

    return convert(_derivative(function))
