"""The element-wise functions of one argument, a row for each.

Rules, formulas and inequalities take their functions from `FUNCTIONS`, so a function is added by
adding a row. The name of a row is the `op` of its `Expr`. No numerical library is imported until
a value is asked of it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

from pbverify.rules.expr import ONE, PI, TWO, ZERO, Expr, node

Rewrite = Callable[[Expr], Expr]
Library = Literal["numpy", "jax", "arb", "sympy", "mpmath"]
# What a library calls the function, or how to compute it from the library and the argument.
Value = str | Callable[[Any, Any], Any]

_MODULES = {"jax": "jax.numpy", "arb": "flint"}


@dataclass(frozen=True)
class RealInterval:
    """An end that is None is at infinity. `closed` says whether the finite ends belong to it."""

    low: Expr | None = None
    high: Expr | None = None
    closed: bool = False

    def conditions(self, x: Expr) -> list[Expr]:
        """The comparisons that put `x` inside."""
        ends = ((">", self.low), ("<", self.high))
        return [node(op + "=" * self.closed, x, end) for op, end in ends if end is not None]


_REALS = RealInterval()


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    derivative: Rewrite  # wherever the function is defined and `switch` is not zero
    aliases: tuple[str, ...] = ()
    domain: RealInterval = _REALS
    pole: Rewrite | None = None  # the function is also undefined where this is zero
    range: RealInterval = _REALS
    # A "cusp" is an infinite slope at an end of the domain, and a "kink" a finite change of slope.
    smoothness: Literal["smooth", "cusp", "kink", "jump"] = "smooth"
    switch: Rewrite | None = None  # zero exactly at the cusps, kinks or jumps
    monotone: Literal["increasing", "non-decreasing"] | None = None
    parity: Literal["odd", "even"] | None = None
    inverse: Rewrite | None = None  # on the range, for an increasing function
    # The same function, with the same domain, in terms of earlier rows. It serves algebra: in
    # floating point it may lose digits that `evaluate` keeps.
    definition: Rewrite | None = None
    latex: str | None = None  # with #0 for the argument; by default the name, upright
    # Each is the row's name unless given. NumPy's also serves JAX.
    numpy: Value | None = None
    jax: Value | None = None
    arb: Value | None = None
    sympy: Value | None = None
    mpmath: Value | None = None

    def __call__(self, x: Expr) -> Expr:
        return node(self.name, x)

    def requirements(self, x: Expr) -> list[Expr]:
        """Comparisons that all hold exactly where the function is defined at `x`."""
        away = [node("!=", self.pole(x), ZERO)] if self.pole else []
        return self.domain.conditions(x) + away

    def evaluate(self, library: Library, x: Any) -> Any:
        """The value at an array, ball, symbol or number of that library.

        Outside the domain NumPy, JAX and Arb give a value that is not finite, but SymPy and mpmath
        may give a complex one: see to `requirements` first.
        """
        module = import_module(_MODULES.get(library, library))
        value = getattr(self, library) or (library == "jax" and self.numpy) or self.name
        if callable(value):
            return value(module, x)
        return getattr(x, value)() if library == "arb" else getattr(module, value)(x)


def _of(name: str) -> Rewrite:
    return lambda x: node(name, x)


def _imported(module: str, name: str) -> Value:
    return lambda _, x: getattr(import_module(module), name)(x)


_sqrt, _exp, _log, _sin, _cos = map(_of, ("sqrt", "exp", "log", "sin", "cos"))
_POSITIVE, _NON_NEGATIVE = RealInterval(ZERO), RealInterval(ZERO, closed=True)
_WITHIN_ONE, _UP_TO_ONE = RealInterval(-ONE, ONE), RealInterval(-ONE, ONE, closed=True)

_ROWS = (
    Function(
        "sqrt",
        lambda x: ONE / (TWO * _sqrt(x)),
        domain=_NON_NEGATIVE,
        range=_NON_NEGATIVE,
        smoothness="cusp",
        switch=lambda x: x,
        monotone="increasing",
        inverse=lambda y: y**TWO,
        latex=r"\sqrt{#0}",
    ),
    Function("exp", _exp, range=_POSITIVE, monotone="increasing", inverse=_log),
    Function(
        "log",
        lambda x: ONE / x,
        aliases=("ln",),
        domain=_POSITIVE,
        monotone="increasing",
        inverse=_exp,
    ),
    Function(
        "abs",
        _of("sign"),
        range=_NON_NEGATIVE,
        smoothness="kink",
        switch=lambda x: x,
        parity="even",
        latex=r"\left|#0\right|",
        arb="__abs__",
        sympy="Abs",
        mpmath="fabs",
    ),
    Function(
        "sign",
        lambda _: ZERO,
        aliases=("sgn",),
        range=_UP_TO_ONE,
        smoothness="jump",
        switch=lambda x: x,
        monotone="non-decreasing",
        parity="odd",
        arb=lambda flint, x: x.sgn() if x.is_finite() else flint.arb.nan(),
    ),
    Function(
        "floor",
        lambda _: ZERO,
        smoothness="jump",
        switch=lambda x: x - node("floor", x),
        monotone="non-decreasing",
        latex=r"\left\lfloor #0\right\rfloor",
    ),
    Function("sin", _cos, range=_UP_TO_ONE, parity="odd"),
    Function("cos", lambda x: -_sin(x), range=_UP_TO_ONE, parity="even"),
    Function(
        "tan",
        lambda x: ONE / _cos(x) ** TWO,
        pole=_cos,
        parity="odd",
        definition=lambda x: _sin(x) / _cos(x),
    ),
    Function(
        "atan",
        lambda x: ONE / (ONE + x**TWO),
        aliases=("arctan",),
        range=RealInterval(-PI / TWO, PI / TWO),
        monotone="increasing",
        parity="odd",
        inverse=_of("tan"),
        latex=r"\arctan\!\left(#0\right)",
        numpy="arctan",
    ),
    Function(
        "asin",
        lambda x: ONE / _sqrt((ONE - x) * (ONE + x)),
        aliases=("arcsin",),
        domain=_UP_TO_ONE,
        range=RealInterval(-PI / TWO, PI / TWO, closed=True),
        smoothness="cusp",
        switch=lambda x: ONE - x**TWO,
        monotone="increasing",
        parity="odd",
        inverse=_sin,
        definition=lambda x: TWO * node("atan", x / (ONE + _sqrt(ONE - x**TWO))),
        latex=r"\arcsin\!\left(#0\right)",
        numpy="arcsin",
    ),
    Function(
        "sinh",
        _of("cosh"),
        monotone="increasing",
        parity="odd",
        inverse=_of("asinh"),
        definition=lambda x: (_exp(x) - _exp(-x)) / TWO,
    ),
    Function(
        "cosh",
        _of("sinh"),
        range=RealInterval(ONE, closed=True),
        parity="even",
        definition=lambda x: (_exp(x) + _exp(-x)) / TWO,
    ),
    Function(
        "tanh",
        lambda x: ONE / node("cosh", x) ** TWO,
        range=_WITHIN_ONE,
        monotone="increasing",
        parity="odd",
        inverse=_of("atanh"),
        definition=lambda x: (_exp(TWO * x) - ONE) / (_exp(TWO * x) + ONE),
    ),
    Function(
        "asinh",
        lambda x: ONE / _sqrt(ONE + x**TWO),
        aliases=("arcsinh", "arsinh"),
        monotone="increasing",
        parity="odd",
        inverse=_of("sinh"),
        definition=lambda x: _log(x + _sqrt(ONE + x**TWO)),
        numpy="arcsinh",
    ),
    Function(
        "atanh",
        lambda x: ONE / ((ONE - x) * (ONE + x)),
        aliases=("arctanh", "artanh"),
        domain=_WITHIN_ONE,
        monotone="increasing",
        parity="odd",
        inverse=_of("tanh"),
        definition=lambda x: (_log(ONE + x) - _log(ONE - x)) / TWO,
        numpy="arctanh",
    ),
    Function(
        "erf",
        lambda x: TWO / _sqrt(PI) * _exp(-(x**TWO)),
        range=_WITHIN_ONE,
        monotone="increasing",
        parity="odd",
        numpy=_imported("scipy.special", "erf"),
        jax=_imported("jax.scipy.special", "erf"),
    ),
    Function(
        "sigmoid",
        lambda x: node("sigmoid", x) * node("sigmoid", -x),
        range=RealInterval(ZERO, ONE),
        monotone="increasing",
        inverse=lambda y: _log(y / (ONE - y)),
        definition=lambda x: ONE / (ONE + _exp(-x)),
        numpy=_imported("scipy.special", "expit"),
        jax=_imported("jax.nn", "sigmoid"),
        arb=lambda _, x: 1 / (1 + (-x).exp()),
        sympy=lambda sympy, x: 1 / (1 + sympy.exp(-x)),
    ),
    Function(
        "softplus",
        _of("sigmoid"),
        range=_POSITIVE,
        monotone="increasing",
        inverse=lambda y: _log(node("expm1", y)),
        definition=lambda x: _log(ONE + _exp(x)),
        numpy=lambda numpy, x: numpy.logaddexp(x, 0.0),
        arb=lambda _, x: x.exp().log1p(),
        sympy=lambda sympy, x: sympy.log(1 + sympy.exp(x)),
        mpmath=lambda mpmath, x: mpmath.log1p(mpmath.exp(x)),
    ),
    Function(
        "log1p",
        lambda x: ONE / (ONE + x),
        domain=RealInterval(-ONE),
        monotone="increasing",
        inverse=_of("expm1"),
        definition=lambda x: _log(ONE + x),
        latex=r"\operatorname{log}\!\left(1 + \left(#0\right)\right)",
        sympy=lambda sympy, x: sympy.log(1 + x),
    ),
    Function(
        "expm1",
        _exp,
        range=RealInterval(-ONE),
        monotone="increasing",
        inverse=_of("log1p"),
        definition=lambda x: _exp(x) - ONE,
        latex=r"\left(\operatorname{exp}\!\left(#0\right) - 1\right)",
        sympy=lambda sympy, x: sympy.exp(x) - 1,
    ),
    Function(
        "log2",
        lambda x: ONE / (x * _log(TWO)),
        domain=_POSITIVE,
        monotone="increasing",
        inverse=lambda y: TWO**y,
        definition=lambda x: _log(x) / _log(TWO),
        latex=r"\log_2\!\left(#0\right)",
        arb=lambda _, x: x.log_base(2),
        sympy=lambda sympy, x: sympy.log(x, 2),
        mpmath=lambda mpmath, x: mpmath.log(x, 2),
    ),
)

FUNCTIONS = {row.name: row for row in _ROWS}
SPELLINGS = {spelling: row for row in _ROWS for spelling in (row.name, *row.aliases)}
