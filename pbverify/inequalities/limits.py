"""How an expression behaves as one variable approaches an end of its range.

The variable is replaced by one that falls to 0, and the leading term is found from the leading
terms of the parts, with l'Hopital's rule where they cancel. The other variables are held fixed
at a generic point: the result may fail on a nowhere dense set of them.
"""

from collections.abc import Callable
from dataclasses import dataclass

from pbverify.algebra.limits import Stalled
from pbverify.inequalities.forms import ONE, PI, ZERO, Form, FormAtom, applied, number, of, variable
from pbverify.inequalities.functions import SignOf, amplitude, apply, derivative, exp, substitute
from pbverify.rules.functions import FUNCTIONS

_NAME = "t'"  # which no statement can use
_T = variable(_NAME)
_LOG = -applied("log", _T)
MAX_STEPS = 400


@dataclass(frozen=True)
class _Scale:
    """exp(fast) * t^power * log(1/t)^logs. The exponents `power` and `logs` are free of t."""

    fast: Form = ZERO
    power: Form = ZERO
    logs: Form = ZERO

    def times(self, other: "_Scale", n: Form = ONE) -> "_Scale":
        """This scale times the n-th power of the other."""
        if other == _UNIT:
            return self
        return _Scale(
            self.fast + other.fast * n, self.power + other.power * n, self.logs + other.logs * n
        )

    def log(self) -> Form:
        return self.fast - self.power * _LOG + self.logs * applied("log", _LOG)

    def value(self) -> Form:
        return exp(self.log())


_UNIT = _Scale()
_Term = tuple[Form, _Scale]  # (c, s) stands for (c + o(1)) * s, where c may be 0


@dataclass(frozen=True)
class Parameters:
    """What is known of the variables that stay fixed."""

    sign: SignOf
    generic_sign: SignOf  # the sign off a nowhere dense set
    is_nonzero: Callable[[Form], bool]  # off a nowhere dense set
    spend: Callable[[int], None]


def limit(f: Form, name: str, end: Form | None, side: int, known: Parameters) -> tuple[Form, bool]:
    """The limit as `name` falls (side 1) or rises (side -1) to `end`, where None is infinity.

    With True, the limit is infinite and has the sign of the expression returned.
    """

    def sign(u: Form) -> int | None:
        return 1 if u == _T else None if _NAME in u.variables else known.sign(u)

    path = _unbounded(f, name) * -side if end is None else end + _T * side
    expansion = _Asymptotics(known)
    c, scale = expansion.leading(substitute(f, {name: path}, sign), _UNIT)
    growth = expansion.growth(scale)
    if growth > 0:
        expansion.require_nonzero(c)
    return (ZERO if growth < 0 else c), growth > 0


def _unbounded(f: Form, name: str) -> Form:
    """A path to infinity. Along log(1/t), exp(x) is a power of t, whose cancellations are easy."""
    atoms = [atom for atom in f.all_atoms if name in atom.variables]
    rates = (derivative(atom.arg, name) for atom in atoms if atom.kind == "exp")
    inner = (atom.arg.depending_on(name) for atom in atoms if atom.kind in ("log", "root", "atan"))
    kinds = {atom.kind for group in inner for atom in group}
    return _LOG if kinds == {"exp"} and all(rate.rational for rate in rates) else ONE / _T


class _Asymptotics:
    def __init__(self, known: Parameters) -> None:
        self.known = known
        self.steps = self.depth = 0
        self.atoms: dict[FormAtom, _Term] = {}

    def require_nonzero(self, c: Form) -> None:
        if not self.known.is_nonzero(c):
            raise Stalled("a leading coefficient may vanish")

    def sign(self, c: Form) -> int:
        if not (sign := self.known.generic_sign(c)):
            raise Stalled("a leading coefficient may change sign")
        return sign

    def growth(self, scale: _Scale) -> int:
        """1 if the scale tends to infinity, -1 if to 0, and 0 if it is 1."""
        if scale.fast != ZERO:
            c, inner = self.leading(scale.fast)
            if not self.outgrows_log(inner):
                raise Stalled("exponents cancel")
            return self.sign(c)
        if scale.power != ZERO:
            return -self.sign(scale.power)
        return 0 if scale.logs == ZERO else self.sign(scale.logs)

    def is_bounded(self, scale: _Scale) -> bool:
        try:
            return self.growth(scale) <= 0
        except Stalled:
            return False

    def outgrows_log(self, scale: _Scale) -> bool:
        return self.growth(scale.times(_Scale(logs=ONE), -ONE)) > 0

    def leading(self, f: Form, floor: _Scale | None = None) -> _Term:
        """The leading term. It may be (0, floor) if `f` is negligible beside the floor."""
        if _NAME not in f.variables:
            return f, _UNIT
        self.steps += 1
        self.depth += 1
        self.known.spend(1 + len(f.top) // 4)
        if self.steps > MAX_STEPS or self.depth > 24:
            raise Stalled("a limit is too deep")
        if f.bottom.is_one():
            term = self.polynomial(f, floor)
        else:
            b, below = self.leading(f.denominator)
            self.require_nonzero(b)
            a, above = self.leading(f.numerator, floor and floor.times(below))
            term = a / b, above.times(below, -ONE)
        self.depth -= 1
        return term

    def polynomial(self, f: Form, floor: _Scale | None) -> _Term:
        groups: dict[_Scale, Form] = {}
        for rational, powers in f.monomials:
            c, scale = number(rational), _UNIT
            for atom, n in powers:
                if atom not in self.atoms:
                    self.atoms[atom] = self.atom(atom)
                factor, inner = self.atoms[atom]
                c, scale = c * factor**n, scale.times(inner, number(n))
            groups[scale] = groups.get(scale, ZERO) + c
        top, *others = groups
        for scale in others:
            if self.growth(scale.times(top, -ONE)) > 0:
                top = scale
        if groups[top] != ZERO:
            return groups[top], top
        if floor and self.is_bounded(top.times(floor, -ONE)):
            return ZERO, floor
        if (separated := f.replaced(self.separated)) != f:
            return self.leading(separated, floor)
        if top.fast == ZERO and top.power.rational is not None and top.power.rational > 0:
            top = _UNIT
        # The quotient tends to 0, so it is the integral from 0 of its derivative.
        c, scale = self.integral(*self.leading(derivative(f / top.value(), _NAME)))
        return c, scale.times(top)

    def separated(self, atom: FormAtom) -> Form:
        """The atom with its argument's scale taken outside, where that can cancel exactly."""
        if atom.kind not in ("log", "root", "atan") or _NAME not in atom.variables:
            return of(atom)
        c, scale = self.leading(atom.arg)
        if atom.kind == "atan":
            unbounded = self.growth(scale) > 0
            return (
                PI * self.sign(c) / 2 - apply(atom, ONE / atom.arg, self.known.sign)
                if unbounded
                else of(atom)
            )
        if scale == _UNIT:
            return of(atom)
        rest = apply(atom, atom.arg / scale.value(), lambda _: None)
        return scale.log() + rest if atom.kind == "log" else exp(scale.log() / atom.index) * rest

    def integral(self, c: Form, scale: _Scale) -> _Term:
        """The leading term of the integral from 0, by l'Hopital's rule."""
        if scale.fast == ZERO and self.sign(scale.power + 1) > 0:
            return c / (scale.power + 1), scale.times(_Scale(power=ONE))
        if scale.fast != ZERO and self.growth(scale) < 0:
            rate, inner = self.leading(derivative(scale.fast, _NAME))
            self.require_nonzero(rate)
            return c / rate, scale.times(inner, -ONE)
        raise Stalled("a limit converges too slowly")

    def atom(self, atom: FormAtom) -> _Term:
        if _NAME not in atom.variables:
            return of(atom), _UNIT
        if atom.kind == "variable":
            return ONE, _Scale(power=ONE)
        if atom.kind == "exp":
            return self.exponential(atom.arg / atom.index)
        c, scale = self.leading(atom.arg)
        if atom.kind in ("log", "root"):
            self.require_nonzero(c)  # and so c > 0, as the argument is positive
        if atom.kind == "root":
            return apply(atom, c, self.known.sign), _UNIT.times(scale, ONE / atom.index)
        if atom.kind == "log" and scale != _UNIT:
            return self.logarithm(scale)
        growth = self.growth(scale)
        if growth < 0 and atom.kind in ("sin", "atan"):
            return c, scale
        if growth > 0:
            if not (FUNCTIONS[atom.kind].monotone and (bound := amplitude(atom.kind))):
                raise Stalled(f"{atom.kind} has no known limit")
            return bound * self.sign(c), _UNIT
        value = apply(atom, c if growth == 0 else ZERO, self.known.sign)
        if value == ZERO:
            return self.integral(*self.leading(derivative(of(atom), _NAME)))
        return value, _UNIT

    def logarithm(self, scale: _Scale) -> _Term:
        if scale.fast != ZERO:
            self.growth(scale)  # checks that the fast part outgrows the others
            return self.leading(scale.fast)
        return -scale.power, _Scale(logs=ONE)

    def exponential(self, u: Form) -> _Term:
        """exp(u), found by moving the unbounded terms of u into the scale one at a time."""
        peeled = _UNIT
        while True:
            c, scale = self.leading(u)
            growth = self.growth(scale)
            if growth <= 0:
                return (ONE if growth < 0 else exp(c)), peeled
            term = c * scale.value()
            if scale == _Scale(logs=ONE):
                peeled = peeled.times(_Scale(power=-c))
            elif self.outgrows_log(scale):
                peeled = peeled.times(_Scale(fast=term))
            else:
                raise Stalled("an exponent grows too slowly")
            u -= term
