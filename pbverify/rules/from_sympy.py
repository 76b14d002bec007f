"""SymPy objects as text in the notation, which is then read like any other."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pbverify.errors import InputError
from pbverify.rules.functions import SPELLINGS
from pbverify.rules.names import plain_name
from pbverify.rules.printing import ATOM, COMPARISON, POWER, PRODUCT, SUM, Printed, within

_CALLS = {"Abs": "abs", "Trace": "trace", "Inverse": "inv", "Transpose": "transpose"}
_CONSTANTS = {
    "Exp1": "exp(1)",
    "Pi": "pi",
    "NegativeInfinity": "-inf",
    "Identity": "I",
    "ZeroMatrix": "(0*I)",
    "BooleanTrue": "(0 < 1)",
    "BooleanFalse": "(1 < 0)",
}


def is_sympy(value: object) -> bool:
    return "sympy" in sys.modules and isinstance(value, sys.modules["sympy"].Basic)


def notation_of(value: Any, matrices: Mapping[str, str] | None = None, signed: bool = False) -> str:
    """`matrices` gives the text for matrix symbols that do not stand for their own name.

    A formula's log(det(M)) is log|det M|. With `signed`, a determinant keeps its sign.
    What is assumed of a symbol, such as that it is positive, is not part of the text.
    """
    return _Writer(matrices or {}, signed)(value)[0]


def symbol_name(symbol: Any) -> str:
    r"""The name in the notation of a symbol such as `mu`, `μ` or `\beta_{1}`."""
    name = plain_name(re.sub(r"[\\{}]", "", symbol.name))
    if symbol.is_Dummy or not name.isidentifier() or name in ("and", "or", "not"):
        raise InputError(f"the SymPy symbol '{symbol}' needs a plain name, such as beta_1.")
    return name


@dataclass(frozen=True)
class _Writer:
    matrices: Mapping[str, str]
    signed: bool
    index: Any = None  # the symbol that runs over a vector's entries, inside a sum

    def __call__(self, value: Any) -> Printed:
        kind, args = type(value).__name__, value.args
        if value.is_Rational or value.is_Float:
            text = repr(float(value)) if value.is_Float and value._prec == 53 else str(value)
            return text, SUM if value < 0 else PRODUCT if "/" in text else ATOM
        if kind in _CONSTANTS:
            return _CONSTANTS[kind], ATOM
        if kind == "MatrixSymbol":
            return self.matrix_symbol(value)
        if value.is_Symbol and value != self.index:
            return symbol_name(value), ATOM
        if value.is_Relational:
            return self.joined(f" {value.rel_op} ", args, SUM), COMPARISON
        if kind == "log" and len(args) == 2:
            return "/".join(map(self.logarithm, args)), PRODUCT
        if kind == "log":
            return self.logarithm(args[0]), ATOM
        if kind == "Determinant" and self.signed:
            return f"det({self(args[0])[0]})", ATOM
        if kind in _CALLS or (kind in SPELLINGS and len(args) == 1):
            return f"{_CALLS.get(kind, kind)}({self(args[0])[0]})", ATOM
        if (written := self.operation(kind, value) or self.of_vectors(kind, value)) is None:
            raise InputError(f"SymPy's {kind} has no counterpart in the notation here: {value}.")
        return written

    def logarithm(self, value: Any) -> str:
        has_bars = type(value).__name__ == "Abs"
        inner = value.args[0] if has_bars else value
        if type(inner).__name__ == "Determinant" and (has_bars or not self.signed):
            return f"logdet({self(inner.arg)[0]})"
        return f"log({self(value)[0]})"

    def joined(self, sign: str, args: Any, least: int) -> str:
        return sign.join(within(self(arg), least) for arg in args)

    def matrix_symbol(self, value: Any) -> Printed:
        """Its name may be a whole expression, as hess(h) is."""
        if value.name in self.matrices or "(" in value.name:
            text = self.matrices.get(value.name, value.name)
            return text, ATOM if re.fullmatch(r"\w+\([^()]*\)", text) else COMPARISON
        return symbol_name(value), ATOM

    def operation(self, kind: str, value: Any) -> Printed | None:
        args = value.args
        match kind:
            case "Add" | "MatAdd":
                return self.joined(" + ", args, SUM).replace(" + -", " - "), SUM
            case "Mul":
                return self.product(args)
            case "Pow" if str(args[1]) == "1/2":
                return f"sqrt({self(args[0])[0]})", ATOM
            case "Pow":
                return self.joined("^", args, ATOM), POWER
            case "Mod":
                return f"({self.joined(' % ', args, POWER)})", ATOM
            case "And" | "Or":
                return self.joined(f" {kind.lower()} ", args, COMPARISON), COMPARISON - 1
            case "Not":
                return f"not {within(self(args[0]), SUM)}", COMPARISON - 1
            case "Min" | "Max":
                opened = "".join(f"{kind.lower()}({self(arg)[0]}, " for arg in args[:-1])
                return opened + self(args[-1])[0] + ")" * (len(args) - 1), ATOM
            case "Piecewise" if type(args[-1].cond).__name__ == "BooleanTrue":
                opened = "".join(f"where({self(c)[0]}, {self(e)[0]}, " for e, c in args[:-1])
                return opened + self(args[-1].expr)[0] + ")" * (len(args) - 1), ATOM
        return None

    def product(self, factors: Any) -> Printed:
        def is_divisor(factor: Any) -> bool:
            return factor.is_Pow and factor.exp.is_Rational and factor.exp < 0

        sign = "-" * bool(factors[0].is_Number and factors[0] < 0)
        factors = [-factors[0], *factors[1:]] if sign else factors
        top = self.joined("*", [f for f in factors if not is_divisor(f) and f != 1], POWER)
        bottom = [
            f.base if f.exp == -1 else f.func(f.base, -f.exp, evaluate=False)
            for f in factors
            if is_divisor(f)
        ]
        text = (top or "1") + "".join(f"/{within(self(f), POWER)}" for f in bottom)
        return sign + text, SUM if sign else PRODUCT

    def of_vectors(self, kind: str, value: Any) -> Printed | None:
        args = value.args
        match kind:
            case "MatMul":
                return self.matrix_product(args), PRODUCT
            case "MatPow" if value.exp.is_Integer and 0 < abs(value.exp) <= 16:
                text = self.joined(" @ ", [value.base] * abs(int(value.exp)), ATOM)
                return (text, PRODUCT) if value.exp > 0 else (f"inv({text})", ATOM)
            case "DiagMatrix":
                return f"diag({self(args[0])[0]})", ATOM
            case "MatrixElement" if value.parent.shape == (1, 1):
                return self(value.parent)
            case "MatrixElement" if args[1] == self.index and value.parent.shape[1] == 1:
                return replace(self, index=None)(value.parent)
            case "FunctionMatrix" if value.shape[1] == 1:
                return replace(self, index=value.lamda.variables[0])(value.lamda.expr)
            case "Sum" if len(value.limits) == 1 and str(value.limits[0][1:]) == "(0, d - 1)":
                return f"sum({replace(self, index=value.limits[0][0])(args[0])[0]})", ATOM
        return None

    def matrix_product(self, factors: Any) -> str:
        parts: list[str] = []
        for factor in (factor for factor in factors if factor.is_Matrix):
            if type(factor).__name__ == "Transpose" and factor.shape[0] == 1 and parts:
                parts[-1] = f"outer({parts[-1]}, {self(factor.arg)[0]})"
            else:
                parts.append(within(self(factor), ATOM))
        scalars = [within(self(factor), POWER) for factor in factors if not factor.is_Matrix]
        return "*".join([*scalars, " @ ".join(parts)])
