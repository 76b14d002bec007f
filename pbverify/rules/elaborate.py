"""Syntax trees to expressions: scalars, vectors and matrices are told apart and checked here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from pbverify.errors import InputError, did_you_mean
from pbverify.rules.constants import check_constants, constant
from pbverify.rules.expr import (
    COMPARISONS,
    ONE,
    ZERO,
    Expr,
    Kind,
    as_vector,
    dot,
    node,
    norm,
    number,
    remainder,
)
from pbverify.rules.functions import SPELLINGS
from pbverify.rules.juxtaposition import JUXTAPOSED
from pbverify.rules.syntax import Tree
from pbverify.rules.tokens import Token

SCALAR, VECTOR, MATRIX = Kind.SCALAR, Kind.VECTOR, Kind.MATRIX
MAX_MATRIX_SIZE = 2000

_OF_MATRICES = ("transpose", "inv", "trace", "logdet")
SIGNATURES = {
    **dict.fromkeys(SPELLINGS, "x"),
    **dict.fromkeys(("objective", "grad", "hess", "sum", "norm", "diag", "next"), "x"),
    **dict.fromkeys(("min", "max", "dot", "outer"), "a, b"),
    **dict.fromkeys(_OF_MATRICES, "M"),
    "clip": "x, low, high",
    "where": "condition, a, b",
    "third": "x, v",
    "jac": "F, x",
}
# These cannot name a variable. Any other function's name, such as floor, is free where not called.
FUNCTIONS = (
    *("sqrt", "exp", "log", "tanh", "abs", "sign", "min", "max", "clip", "where", "next"),
    *("grad", "hess", "sum", "norm", "diag", "dot", "outer", *_OF_MATRICES),
)

_REWRITES = {
    "det": "logdet(M) for log|det M|",
    "slogdet": "logdet(M)",
    "tr": "trace(M)",
    "mean": "sum(x)/d",
    "relu": "max(x, 0)",
    "square": "x^2",
    "pow": "x^p",
    "mod": "a % b",
    "prod": "sum(log(x)) for the logarithm of a product",
    "maximum": "max(a, b)",
    "minimum": "min(a, b)",
    "gradient": "grad(x)",
    "hessian": "hess(x)",
    "eye": "I",
    **dict.fromkeys(("f", "loss"), "objective(x) for the objective's value"),
}
_NOT_OF_SCALARS = {
    "sum": "write x, or d*x for d copies of it",
    "norm": "write abs(x)",
    "dot": "write a product with '*'",
    "diag": "write x*I",
}


@dataclass(frozen=True)
class Scope:
    """What names mean: now, and inside `next(...)`."""

    current: Callable[[Token], Expr]
    after_step: Callable[[Token], Expr]
    in_rule: bool
    functions: Mapping[str, int] = field(default_factory=dict)  # how many vectors each takes
    potentials: tuple[str, ...] = ()


def elaborate(tree: Tree, scope: Scope) -> Expr:
    if tree.op == "number":
        return number(tree.number)
    if tree.op == "name":
        return scope.current(tree.token)
    if tree.op == "*" and tree.token.text == JUXTAPOSED:
        return _juxtaposed(tree, scope)
    if tree.op == "call":
        tree = _with_named_potential(tree, scope)
        if unknown := _unknown_in(tree, scope):
            return _apply_unknown(tree, unknown, scope)
        _check_call(tree, scope)
        if tree.token.text == "next":
            return scope.after_step(tree.args[0].token)
    args = []
    for arg in tree.args:  # a comprehension would double the stack that a deep tree needs
        args.append(elaborate(arg, scope))
    try:
        if tree.op == "call":
            return _call(tree.token.text, args)
        return _operation(tree.op, args)
    except InputError as error:
        raise tree.token.error(str(error)) from None


def _juxtaposed(tree: Tree, scope: Scope) -> Expr:
    """A product with no signs, in which matrices and transposed vectors act on what follows."""
    sign, factors = tree.token, []
    while tree.op == "*" and tree.token.text == JUXTAPOSED:
        tree, last = tree.args
        factors.append(last)
    product: Expr | None = None
    row: Expr | None = None  # a transposed vector that is still to meet a column
    for factor in (tree, *reversed(factors)):
        is_transposed = factor.op == "call" and factor.token.text == "transpose"
        value = elaborate(factor.args[0] if is_transposed else factor, scope)
        try:
            if is_transposed and value.kind is VECTOR and row is None:
                row = value
                continue
            value = _call("transpose", [value]) if is_transposed else value
            if row and value.kind is not SCALAR:
                value, row = matrix_product(row, value), None
                if value.kind is VECTOR:
                    row = value
                    continue
            acts = product and product.kind is MATRIX and value.kind is not SCALAR
            product = _operation("@" if acts else "*", [product, value]) if product else value
        except InputError as error:
            raise factor.token.error(str(error)) from None
    if product is None or (row and product.kind is not VECTOR):
        raise sign.error("a transposed vector needs a vector on one side, as in a^T b or a b^T.")
    return node("outer", product, row) if row else product


def _with_named_potential(call: Tree, scope: Scope) -> Tree:
    """∇K(p) is about the objective, unless K has been declared."""
    named = replace(call.token, text=call.token.of, of="")
    if named.text not in scope.potentials and named.text not in scope.functions:
        return call
    if call.token.text == "objective":
        return replace(call, token=named)
    return replace(call, args=(Tree("name", named), *call.args))


def _unknown_in(call: Tree, scope: Scope) -> str | None:
    """The declared function or potential that `call` applies or differentiates."""
    called, first = call.token.text, call.args[0]
    if called in ("grad", "hess", "jac") and first.op == "name" and len(call.args) > 1:
        called = first.token.text
    return called if called in scope.functions or called in scope.potentials else None


def _apply_unknown(call: Tree, unknown: str, scope: Scope) -> Expr:
    token, count = call.token, scope.functions.get(unknown, 1)
    derivative = None if token.text == unknown else token.text
    trees = list(call.args[1:] if derivative else call.args)
    is_function = unknown in scope.functions
    if derivative and is_function != (derivative == "jac"):
        advice = f"jac({unknown}, x)" if is_function else f"grad({unknown}, x)"
        kind = "function" if is_function else "potential"
        raise token.error(f"{unknown} is a {kind}: write {advice} for its derivative.")
    if scope.in_rule and derivative in ("jac", "hess"):
        raise token.error(
            f"this belongs in a formula, since {unknown} need have no further derivative. "
            "Declare another function for it."
        )
    position = 0
    if derivative == "jac" and count > 1:
        last = trees.pop()
        if len(trees) != count or last.op != "number" or last.number not in range(1, count + 1):
            raise token.error(
                f"{unknown} takes {count} vectors. Give them all, and then say which one varies, "
                f"as in jac({unknown}, {', '.join(f'x{n + 1}' for n in range(count))}, 1)."
            )
        position = int(last.number) - 1
    if len(trees) != count:
        raise token.error(f"{unknown} takes {count} vector{'s' * (count > 1)}, not {len(trees)}.")
    args = [as_vector(elaborate(tree, scope)) for tree in trees]
    if any(arg.kind is MATRIX for arg in args):
        raise token.error(f"{unknown} takes vectors, not a matrix.")
    if derivative == "jac":
        return node("jac", *args, value=(unknown, position))
    op = "function" if is_function else f"potential_{derivative}" if derivative else "potential"
    return node(op, *args, value=unknown)


def _check_call(tree: Tree, scope: Scope) -> None:
    function = tree.token.text
    if function in _REWRITES:
        raise tree.token.error(f"there is no function '{function}': write {_REWRITES[function]}.")
    if function not in SIGNATURES:
        raise tree.token.error(
            f"'{function}' is not a function. For a product write {function}*(...), and for an "
            f"unknown map declare 'function {function}'." + did_you_mean(function, SIGNATURES)
        )
    signature = SIGNATURES[function]
    if function == "jac":
        raise tree.token.error("jac takes a declared function and a point, as in jac(F, m).")
    if function in ("grad", "hess") and len(tree.args) == 2:
        raise tree.token.error(
            f"write {function}(x) for the objective, which takes one vector, or declare "
            f"'potential K' and write {function}(K, x). For a game, declare a function for "
            "each player's gradient, as in function F, G."
        )
    if len(tree.args) != signature.count(",") + 1:
        raise tree.token.error(f"wrong number of arguments: write {function}({signature}).")
    if function == "next" and tree.args[0].op != "name":
        raise tree.token.error("next takes the name of a state variable, as in grad(next(h)).")
    if scope.in_rule and function in ("third", "trace", "logdet"):
        raise tree.token.error(
            f"{function} belongs in a formula. A rule can only apply a matrix, as in hess(h) @ v."
        )


def _call(function: str, args: list[Expr]) -> Expr:
    kinds = {arg.kind for arg in args}
    if function in _OF_MATRICES:
        if kinds != {MATRIX}:
            advice = {"inv": "1/x", "transpose": "dot(a, b), outer(a, b) or the power x^(T)"}
            raise InputError(
                f"{function} takes a matrix, not a {args[0].kind.value}: write "
                f"{advice.get(function, 'diag(x) for a vector and x*I for a scalar')}."
            )
        return node(function, *args)
    if function == "where" and [arg.kind for arg in args] == [SCALAR, MATRIX, MATRIX]:
        chosen = node("!=", args[0], ZERO)
        return chosen * args[1] + (ONE - chosen) * args[2]
    if MATRIX in kinds:
        raise InputError(
            f"{function} does not take a matrix. Write logdet(M) or trace(M) for a scalar, "
            "or M @ x for a vector."
        )
    if function == "clip":
        return node("min", node("max", args[0], args[1]), args[2])
    if function in SPELLINGS:
        return SPELLINGS[function](*args)
    if function in ("min", "max", "where"):
        return node(function, *args)
    if SCALAR in kinds and function in _NOT_OF_SCALARS:
        raise InputError(
            f"{function} takes vectors, and this is a scalar: {_NOT_OF_SCALARS[function]}. "
            "A name that is never assigned is a scalar hyperparameter."
        )
    if function in ("objective", "grad", "hess") and args[0].op == "name" and kinds == {SCALAR}:
        raise InputError(
            f"{function} takes a vector, and '{args[0].value}' is a scalar. A name that is never "
            "assigned is a hyperparameter: assign it, or declare it with 'state' or 'vector'."
        )
    if function == "dot":
        return dot(*args)
    return norm(*args) if function == "norm" else node(function, *map(as_vector, args))


def _operation(op: str, args: list[Expr]) -> Expr:
    if op == "@":
        return matrix_product(*args)
    if op == "^" and args[0].kind is MATRIX and constant(args[1]) == -1:
        return node("inv", args[0])
    if any(arg.kind is MATRIX for arg in args):
        _check_matrix_arithmetic(op, [arg.kind for arg in args])
    if op in ("and", "or", "not"):
        truths = [_truth(arg) for arg in args]
        return ONE - truths[0] if op == "not" else node("min" if op == "and" else "max", *truths)
    if op == "%":
        check_constants(args[0] / args[1])
        return remainder(*args)
    result = node(op, *args)
    if op in ("^", "*", "/"):
        check_constants(result)
    return result


def _truth(condition: Expr) -> Expr:
    return condition if condition.op in COMPARISONS else node("!=", condition, ZERO)


def _check_matrix_arithmetic(op: str, kinds: list[Kind]) -> None:
    if op == "neg" or (op in "+-" and kinds == [MATRIX, MATRIX]):
        return
    if (op == "*" and SCALAR in kinds) or (op == "/" and kinds[1] is SCALAR):
        return
    if op in "+-":
        advice = "a*I for a scalar a" if SCALAR in kinds else "diag(x) for a vector x"
        raise InputError(f"only a matrix can be added to a matrix: write {advice}, and I for 1.")
    if op == "^":
        raise InputError("a matrix has no powers here: write M @ M, inv(M) or transpose(M).")
    if op == "*" and VECTOR not in kinds:
        raise InputError("'*' between matrices could mean two things: write A @ B.")
    if op == "/" and kinds[1] is MATRIX:
        raise InputError("cannot divide by a matrix: write inv(M), with '@'.")
    if op in "*/":
        raise InputError(
            f"'{op}' between a matrix and a vector could mean two things: write M @ x to apply "
            "it, or diag(x) @ M to scale its rows."
        )
    raise InputError(f"'{op}' takes scalars or vectors, not a matrix.")


def matrix_product(left: Expr, right: Expr) -> Expr:
    if SCALAR in (left.kind, right.kind):
        raise InputError(
            "'@' needs a matrix or vector on each side: write '*' for a scalar multiple. "
            "Declare a preconditioner with 'matrix P'."
        )
    if left.kind is VECTOR and right.kind is VECTOR:
        return dot(left, right)
    if max(side.size for side in (left, right) if side.kind is MATRIX) > MAX_MATRIX_SIZE:
        raise InputError(f"a matrix may have {MAX_MATRIX_SIZE} operations. Simplify it.")
    if left.kind is VECTOR:
        return _apply(right, left, transposed=True)
    return left @ right if right.kind is MATRIX else _apply(left, right, transposed=False)


def _apply(matrix: Expr, vector: Expr, transposed: bool) -> Expr:
    """`matrix @ vector`, rewritten until `@` holds only a derivative, a name or an inverse."""
    args = matrix.args
    match matrix.op:
        case "I":
            return vector
        case "diag":
            return args[0] * vector
        case "outer":
            return args[transposed] * dot(args[not transposed], vector)
        case "transpose":
            return _apply(args[0], vector, not transposed)
        case "@":
            inner = _apply(args[not transposed], vector, transposed)
            return _apply(args[transposed], inner, transposed)
        case "+" | "-" | "neg" | "*" | "/":
            parts = [_apply(a, vector, transposed) if a.kind is MATRIX else a for a in args]
            return node(matrix.op, *parts)
        case "inv" if transposed and args[0].op not in ("name", "hess"):
            return node("transpose", matrix) @ vector
        case "jac" if transposed:
            return node("transpose", matrix) @ vector
    return matrix @ vector
