"""The value of an expression, as traceable JAX."""

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from pbverify.rules.expr import COMPARISONS, Expr, Kind, fold, nodes
from pbverify.rules.functions import FUNCTIONS

State = dict[str, Array]
Hyper = Mapping[str, Any]
Objective = Callable[[Array], Array]
Operator = Callable[[Array], Array]  # a linear map

_COLUMNS_AT_ONCE = 128
_SHORT_ROW = 16
_LARGEST_INTERMEDIATE = 2**21  # numbers, over all the columns that are taken at once

_SOLVE_RESIDUAL = 1e-8  # relative; a solve that leaves more has failed
_SOLVE_SWEEPS = 100  # times the dimension

# Operations that run the user's code, of which nothing is known but its values.
OPAQUE = ("objective", "grad", "function", "potential", "potential_grad")
# Among the names, a function (expression, its value) -> the point at which such code is run.
JITTER = "jitter()"

_SINGULAR = {*FUNCTIONS, "/", "^"} - {"floor"}  # may give NaN or infinity, or such a derivative
_HARMLESS = 0.5  # an argument at which none of them does


def smoothness_key(matrix: str | None) -> str:
    """The name under which the value of `smoothness(matrix)` is given."""
    return f"smoothness({matrix or ''})"


def largest(values: Array) -> Array:
    """The maximum, or NaN if there is one. `jnp.max` drops a NaN from a long array on a CPU."""
    return jnp.where(jnp.any(jnp.isnan(values)), jnp.nan, jnp.max(values))


def map_columns(function: Operator, matrix: Array) -> Array:
    """The function on each column, a few at a time so that its intermediates fit in memory."""
    columns = matrix.shape[1]
    traced = jax.make_jaxpr(function)(jax.ShapeDtypeStruct(matrix.shape[:1], matrix.dtype))
    sizes = [getattr(v.aval, "size", 1) for equation in traced.eqns for v in equation.outvars]
    most = max(1, min(_COLUMNS_AT_ONCE, _LARGEST_INTERMEDIATE // max(sizes, default=1)))
    if columns <= most:
        return jax.vmap(function, in_axes=1, out_axes=1)(matrix)
    # A remainder would be compiled separately, so a nearby divisor is better.
    count = next((n for n in range(most, most // 2, -1) if columns % n == 0), most)
    return jax.lax.map(function, matrix.T, batch_size=count).T


def transposed_product(large: Array, thin: Array) -> Array:
    """large.T @ thin. The barriers keep XLA from choosing a kernel that takes twice as long."""
    return jax.lax.optimization_barrier(jax.lax.optimization_barrier(thin.T) @ large).T


def thin_product(large: Array, thin: Array) -> Array:
    """large @ thin. XLA pads a result's rows to whole blocks, so very short ones are turned."""
    if thin.shape[1] >= _SHORT_ROW:
        return large @ thin
    return jax.lax.optimization_barrier(jax.lax.optimization_barrier(thin.T) @ large.T).T


def _power(base: Array, exponent: Array | float) -> Array:
    """A power whose derivative at base 0 is 0 where it would be infinite.

    A base that stays at 0 on a set of positive measure has derivative 0 almost everywhere on it,
    so this is the true value there, while 0 * inf would be NaN.
    """
    cusp = (base == 0) & (exponent > 0) & (exponent < 1)
    return jnp.where(cusp, 0.0, jnp.where(cusp, 1.0, base) ** exponent)


def _sqrt(x: Array) -> Array:
    return jnp.where(x == 0, 0.0, jnp.sqrt(jnp.where(x == 0, 1.0, x)))


@jax.custom_jvp
def _tanh(x: Array) -> Array:
    """JAX's own derivative is 1 - tanh(x)^2, which cancels for large x."""
    return jnp.tanh(x)


@jax.custom_jvp
def _sigmoid(x: Array) -> Array:
    return jax.nn.sigmoid(x)


_tanh.defjvps(lambda change, _, x: change * (4 * _sigmoid(2 * x) * _sigmoid(-2 * x)))
_sigmoid.defjvps(lambda change, value, x: change * (value * _sigmoid(-x)))

_OPERATIONS: dict[str, Callable[..., Array]] = {
    **{op: partial(function.evaluate, "jax") for op, function in FUNCTIONS.items()},
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": _power,
    "neg": operator.neg,
    "sqrt": _sqrt,
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    # Selecting, unlike jnp.minimum, keeps the loser's derivative out of the result.
    "min": lambda a, b: jnp.where((a < b) | jnp.isnan(a), a, b),
    "max": lambda a, b: jnp.where((a > b) | jnp.isnan(a), a, b),
    "sum": jnp.sum,
    "inv": jnp.linalg.inv,
    "trace": jnp.trace,
    "logdet": lambda matrix: jnp.linalg.slogdet(matrix)[1],
}


class Evaluator:
    """Expressions at one point. What they share, such as a gradient, is computed once.

    `names` holds the state, the hyperparameters and the clock, and whatever the rule declares: an
    array for a vector or a noise, an array or a linear map for a matrix, and a JAX function for a
    function or a potential. `after` holds what `next` means, and `known` any values to take over.
    """

    def __init__(
        self,
        objective: Objective,
        dimension: int,
        names: Hyper,
        after: Hyper | None = None,
        known: Mapping[Expr, Any] | None = None,
    ) -> None:
        self.objective, self.dimension = objective, dimension
        self.names, self.after = {**names, "d": dimension}, after or {}
        self._known = dict(known or {})

    def __call__(self, expr: Expr) -> Array:
        return self._dense(fold(expr, self._combine, self._known))

    def copy(self) -> "Evaluator":
        """For use inside a branch of `lax.cond`, whose values must not outlive it."""
        return Evaluator(self.objective, self.dimension, self.names, self.after, self._known)

    def operator(self, expr: Expr) -> Operator:
        """Multiplication by a matrix, which is formed only if it has to be."""
        matrix = fold(expr, self._combine, self._known)
        return lambda vector: _apply(matrix, vector)

    def point(self, argument: Expr) -> Array:
        """An argument of the user's code, as that code is given it."""
        value = self(argument)
        return self.names[JITTER](argument, value) if JITTER in self.names else value

    def code(self, expr: Expr) -> Callable[..., Array]:
        """The function behind an `OPAQUE` operation, or behind a Jacobian or a Hessian."""
        if expr.op in ("function", "jac"):
            return self.names[expr.value[0] if expr.op == "jac" else expr.value]
        scalar = self.names[expr.value] if expr.value else self.objective
        return scalar if expr.kind is Kind.SCALAR else jax.grad(scalar)

    def _combine(self, expr: Expr, args: list[Any]) -> Any:
        """A matrix that can be applied without being formed stays a function until it is needed."""
        if expr.op in OPAQUE:
            return self.code(expr)(*map(self.point, expr.args))
        match expr.op:
            case "number":
                return jnp.asarray(float(expr.value))
            case "pi":
                return jnp.asarray(jnp.pi)
            case "-inf":
                return jnp.asarray(-jnp.inf)
            case "name":
                value = self.names[expr.value]
                return value if callable(value) else jnp.asarray(value, float)
            case "next":
                return self.after[expr.value]
            case "smoothness":
                return self.names[smoothness_key(expr.value)]
            case "fill":
                return jnp.full(self.dimension, args[0])
            case "floor" if expr.args[0].op == "/":  # XLA would make 49/49 into 49*(1/49) < 1
                return jnp.floor_divide(*jax.lax.stop_gradient(list(map(self, expr.args[0].args))))
            case "hess" | "potential_hess":
                return jax.linearize(self.code(expr), self.point(expr.args[0]))[1]
            case "jac":
                return _partial(self.code(expr), list(map(self.point, expr.args)), expr.value[1])
            case "third":
                code, point = self.code(expr), self.point(expr.args[0])
                return jax.linearize(lambda x: jax.jvp(code, (x,), (args[1],))[1], point)[1]
            case "@" if expr.kind is Kind.VECTOR:
                return _apply(*args)
            case "transpose":
                pull = jax.vjp(self.operator(expr.args[0]), jnp.zeros(self.dimension))[1]
                return lambda vector: pull(vector)[0]
            case "inv" if expr.args[0].op == "name" and callable(args[0]):
                return lambda b: jax.lax.custom_linear_solve(args[0], b, _solve, symmetric=True)
            case "where":
                chosen = args[0] != 0
                then, otherwise = expr.args[1:]
                value = jnp.where(
                    chosen, self._where(chosen, then), self._where(~chosen, otherwise)
                )
                return jnp.where(jnp.isnan(args[0]), jnp.nan, value)
        if expr.kind is Kind.MATRIX and expr.op != "inv":
            return lambda vector: _apply_compound(expr, args, vector)
        return operate(expr, [self._dense(arg) for arg in args])

    def _where(self, selected: Array, branch: Expr) -> Array:
        """A branch, with harmless arguments where it is not selected: 0 * NaN would be NaN."""

        def combine(expr: Expr, args: list[Any]) -> Any:
            if expr.op in _SINGULAR:
                mask = selected if expr.kind is Kind.VECTOR else jnp.any(selected)
                return operate(expr, [jnp.where(mask, arg, _HARMLESS) for arg in args])
            unchanged = all(a is self._known[e] for a, e in zip(args, expr.args, strict=True))
            return self._known[expr] if unchanged else self._combine(expr, args)

        whole = (*OPAQUE, "sum", "@", "where")  # these mix entries, or have their own selection
        kept = (part for part in nodes(branch) if part.kind is Kind.MATRIX or part.op in whole)
        known: dict[Expr, Any] = {part: self._known.get(part) for part in kept}
        return fold(branch, combine, known)

    def _dense(self, value: Any) -> Array:
        return map_columns(value, jnp.eye(self.dimension)) if callable(value) else value


def _apply(matrix: Any, vector: Array) -> Array:
    return matrix(vector) if callable(matrix) else matrix @ vector


def _partial(function: Callable[..., Array], args: list[Array], index: int) -> Operator:
    """The derivative by one argument."""
    return jax.linearize(lambda x: function(*args[:index], x, *args[index + 1 :]), args[index])[1]


def _apply_compound(expr: Expr, args: list[Any], vector: Array) -> Array:
    match expr.op:
        case "I":
            return vector
        case "diag":
            return args[0] * vector
        case "outer":
            return args[0] * (args[1] @ vector)
        case "@":
            return _apply(args[0], _apply(args[1], vector))
    parts = zip(expr.args, args, strict=True)
    return operate(expr, [_apply(a, vector) if e.kind is Kind.MATRIX else a for e, a in parts])


def operate(expr: Expr, args: list[Array]) -> Array:
    """The expression's own operation, on these values of its arguments."""
    if expr.op in COMPARISONS:
        # A comparison with an undefined side is undefined, not false.
        undefined = jnp.isnan(args[0]) | jnp.isnan(args[1])
        return jnp.where(undefined, jnp.nan, COMPARISONS[expr.op](*args).astype(float))
    if expr.op == "^" and expr.args[1].op == "number" and expr.args[1].value.denominator == 1:
        return args[0] ** int(expr.args[1].value)
    return _OPERATIONS[expr.op](*args)


def _solve(matrix: Operator, vector: Array) -> Array:
    """NaN unless it is solved: `cg` does not say when it gives up."""
    unit = jnp.ldexp(1.0, jnp.frexp(largest(abs(vector)))[1])  # or tiny entries' squares vanish
    target, most = vector / unit, _SOLVE_SWEEPS * vector.size
    solution = jax.scipy.sparse.linalg.cg(matrix, target, tol=1e-15, maxiter=most)[0]
    solved = jnp.linalg.norm(matrix(solution) - target) <= _SOLVE_RESIDUAL * jnp.linalg.norm(target)
    return jnp.where(solved, solution * unit, jnp.nan)
