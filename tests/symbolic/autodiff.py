"""Dense automatic differentiation in JAX: the witness that shares nothing with the algebra."""

import re
from fractions import Fraction
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from pbverify.numeric.formula import compile_formula
from pbverify.numeric.step import compile_step
from pbverify.rules.expr import Kind


def read_objective(text, d):
    """A sum of terms such as -3/4*(x1 - 2*x2)^3, as a JAX function."""

    def coefficient(sign, digits):
        return float(Fraction(sign + (digits or "1")))

    weights, directions, degrees = [], [], []
    term = r"(-?)\+?(?:([\d/]+)\*)?(x\d+|\([^)]*\))(?:\^(\d+))?"
    for sign, weight, inside, degree in re.findall(term, text.replace(" ", "")):
        directions.append(np.zeros(d))
        for minus, digits, index in re.findall(r"(-?)(?:(\d+)\*)?x(\d+)", inside):
            directions[-1][int(index) - 1] = coefficient(minus, digits)
        weights.append(coefficient(sign, weight))
        degrees.append(int(degree or 1))
    # Padded to one length and jitted, so that each dimension compiles once.
    spare = d + 4 - len(weights)
    arrays = weights + [0] * spare, directions + [np.zeros(d)] * spare, degrees + [1] * spare
    return partial(_ridges, *map(np.array, arrays))


@jax.jit
def _ridges(weights, directions, degrees, x):
    factors = jnp.where(np.arange(12)[:, None] < degrees, directions @ x, 1.0)
    return weights @ reduce(jnp.multiply, factors)


@jax.jit
def _waves(directions, phases, x):
    return jnp.sum(jnp.cos(directions @ x + phases))


def _unknown_function(mixing, *vectors):
    return jnp.sin(mixing[:, : len(vectors) * len(mixing)] @ jnp.concatenate(vectors))


def read_function(text, length):
    entries = [read_objective(entry, length) for entry in text[1:-1].split(",")]
    return lambda *vectors: jnp.stack([entry(jnp.concatenate(vectors)) for entry in entries])


class Point:
    def __init__(self, rule, objective, state, hyper, clock):
        self.rule, self.objective = rule, objective
        self.state, self.hyper, self.clock = state, hyper, clock

    @classmethod
    def random(cls, rule, generator, d=3):
        """With a bounded, non-quadratic objective whose Hessians do not commute."""
        directions = generator.normal(size=(d + 1, d)) / np.sqrt(d)
        phases = generator.normal(size=d + 1)
        state = {
            v: generator.normal(size=d if kind is Kind.VECTOR else ())
            for v, kind in rule.state.items()
        }
        state = {v: jnp.asarray(np.abs(x) if v == "s" else x) for v, x in state.items()}
        hyper = {h: generator.uniform(0.2, 0.9) for h in rule.hyperparameters}
        root = generator.normal(size=(d, d))
        hyper |= dict.fromkeys(rule.matrices, jnp.asarray(root @ root.T / d + np.eye(d) / 2))
        hyper |= {v: jnp.asarray(generator.normal(size=d)) for v in (*rule.vectors, *rule.noises)}
        for function, arity in rule.functions.items():
            hyper[function] = partial(_unknown_function, generator.normal(size=(d, arity * d)))
        hyper |= dict.fromkeys(rule.potentials, partial(_waves, directions[::-1], phases))
        return cls(rule, partial(_waves, directions, phases), state, hyper, 2.0)

    @classmethod
    def of_counterexample(cls, rule, shown):
        """Read back from its text, as a user would."""

        def numbers(text):
            values = np.array([float(Fraction(x)) for x in re.findall(r"-?[\d/]+", text)])
            shape = {0: (), 1: (d,)}.get(text.count("["), (d, d))
            return jnp.asarray(values.reshape(shape))

        d = int(shown["d"])
        objective = read_objective(shown["objective"], d)
        state = {v: numbers(shown[v]) for v in rule.state}
        constants = (*rule.hyperparameters, *rule.matrices, *rule.vectors, *rule.noises)
        hyper = {h: numbers(shown[h]) for h in constants}
        hyper |= {f: read_function(shown[f], n * d) for f, n in rule.functions.items()}
        hyper |= {potential: read_objective(shown[potential], d) for potential in rule.potentials}
        return cls(rule, objective, state, hyper, numbers(shown.get(rule.clock, "1")))

    def step(self, state=None):
        return compile_step(self.rule, self.objective)(state or self.state, self.hyper, self.clock)

    def jacobian(self):
        flat, unravel = ravel_pytree(self.state)
        return np.asarray(jax.jacfwd(lambda x: ravel_pytree(self.step(unravel(x)))[0])(flat))

    def true_value(self):
        """-inf for a singular Jacobian, and NaN for one too ill-conditioned to judge by."""
        jacobian = self.jacobian()
        if self.rule.flow or not np.isfinite(jacobian).all():
            return np.trace(jacobian) if self.rule.flow else np.nan
        singular_values = np.linalg.svd(jacobian, compute_uv=False)
        spread = singular_values[-1] / max(singular_values[0], 1)
        if spread < 1e-7:
            return -np.inf if spread < 1e-14 else np.nan
        return np.log(singular_values).sum()

    def value_of(self, formula):
        compiled = compile_formula(formula, self.rule, self.objective)
        return float(compiled(self.state, self.hyper, self.clock))
