"""The structure of a formula, which decides how cheaply its value can be bounded."""

from dataclasses import dataclass

from pbverify.rules.expr import ONE, ZERO, Expr, Kind, fold, nodes

_MAX_PRODUCTS = 64
_DENSE = ("hess", "third", "jac", "potential_hess", "logdet", "trace")

_Product = tuple[Expr, tuple[Expr, ...]]  # a scalar coefficient and matrix factors, in order


@dataclass(frozen=True)
class Affine:
    """diag(constant) + coefficient * preconditioner @ hessian, up to a similarity."""

    constant: Expr  # a scalar, or a vector
    coefficient: Expr  # likewise; both are scalars beside a preconditioner
    preconditioner: str | None
    hessian: Expr

    @property
    def symmetric(self) -> bool:
        """Whether it is similar to a symmetric matrix whatever the signs of its parts."""
        return self.constant.kind is Kind.SCALAR and self.coefficient.kind is Kind.SCALAR


@dataclass(frozen=True)
class Determinant:
    """A term sign * logdet(matrix)."""

    sign: int
    matrix: Expr
    diagonal: Expr | None  # the matrix where all Hessians are 0, if that is diagonal and not 0
    affine: Affine | None


@dataclass(frozen=True)
class Terms:
    scalar: Expr  # needs no matrix
    determinants: tuple[Determinant, ...]


def needs_matrix(expr: Expr) -> bool:
    """Whether evaluating `expr` takes a Hessian, a Jacobian or a d x d array."""
    return any(
        part.op in _DENSE or (part.op == "inv" and part.args[0].op != "name")
        for part in nodes(expr)
    )


def split_terms(formula: Expr) -> Terms | None:
    """The formula as a sum of terms, or None where a matrix stands in any other way."""
    scalar, determinants, pending = ZERO, [], [(1, formula)]
    while pending:
        sign, part = pending.pop()
        if not needs_matrix(part):
            scalar = scalar + part if sign > 0 else scalar - part
        elif part.op in ("+", "-"):
            pending += [(sign if part.op == "+" else -sign, part.args[1]), (sign, part.args[0])]
        elif part.op == "neg":
            pending.append((-sign, part.args[0]))
        elif part.op == "logdet":
            matrix = part.args[0]
            diagonal = fold(matrix, _diagonal)
            if diagonal is None or diagonal is ZERO:
                determinants.append(Determinant(sign, matrix, None, None))
            else:
                determinants.append(Determinant(sign, matrix, diagonal, affine_form(matrix)))
        else:
            return None
    return Terms(scalar, tuple(determinants))


def affine_form(matrix: Expr) -> Affine | None:
    """The matrix as an `Affine` with the same trace and determinant, if it has that shape."""
    constant, products = fold(matrix, _diagonal), fold(matrix, _expand)
    if constant is None or products is None:
        return None
    curved = [(c, factors) for c, factors in products if any(f.op == "hess" for f in factors)]
    hessians = [factor for _, factors in curved for factor in factors if factor.op == "hess"]
    if len(set(hessians)) != 1 or len(hessians) != len(curved):
        return None
    hessian = hessians[0]
    lefts = {factors[: factors.index(hessian)] for _, factors in curved}
    rights = {factors[factors.index(hessian) + 1 :] for _, factors in curved}
    if len(lefts) > 1 and len(rights) > 1:  # A H B + C H D cannot be cycled into W H
        return None
    others = [f for _, factors in curved for f in factors if f is not hessian]
    if all(factor.op == "diag" for factor in others):
        preconditioner = None
    elif (
        len(lefts) == len(rights) == 1
        and len(others) == len(curved)
        and others[0].op == "name"
        and constant.kind is Kind.SCALAR
    ):
        preconditioner = others[0].value
    else:
        return None
    coefficient = ZERO
    for product, factors in curved:
        for factor in factors:
            product = product * factor.args[0] if factor.op == "diag" else product
        coefficient = coefficient + product
    return Affine(constant, coefficient, preconditioner, hessian)


def _diagonal(expr: Expr, args: list[Expr | None]) -> Expr | None:
    if expr.kind is not Kind.MATRIX:
        return None if needs_matrix(expr) else expr
    if expr.op == "I":
        return ONE
    if expr.op == "hess" or (expr.op in ("*", "@") and ZERO in args):
        return ZERO
    match expr.op, args:
        case "diag" | "transpose", [Expr() as a]:
            return a
        case "neg", [Expr() as a]:
            return ZERO if a is ZERO else -a
        case "+" | "-", [Expr() as a, Expr() as b]:
            return a if b is ZERO else a + b if expr.op == "+" else a - b
        case "*" | "@", [Expr() as a, Expr() as b]:
            return a * b
        case "/", [Expr() as a, Expr() as b]:
            return ZERO if a is ZERO else a / b
    return None


def _expand(expr: Expr, args: list[list[_Product] | None]) -> list[_Product] | None:
    """A matrix as a sum of products, or None where there would be too many."""
    if expr.kind is not Kind.MATRIX:
        return None if needs_matrix(expr) else [(expr, ())]
    match expr.op, args:
        case "I", []:
            return [(ONE, ())]
        case "hess" | "diag" | "name", _:
            return None if None in args else [(ONE, (expr,))]
        case "neg", [list() as a]:
            return [(-c, factors) for c, factors in a]
        case "+" | "-", [list() as a, list() as b] if len(a) + len(b) <= _MAX_PRODUCTS:
            return a + [(c if expr.op == "+" else -c, factors) for c, factors in b]
        case "*" | "@", [list() as a, list() as b] if len(a) * len(b) <= _MAX_PRODUCTS:
            return [(c * e, f + g) for c, f in a for e, g in b]
        case "/", [list() as a, list()]:
            return [(c / expr.args[1], factors) for c, factors in a]
    return None
