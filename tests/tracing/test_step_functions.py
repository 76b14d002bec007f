import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pbverify as pb
from pbverify.loading import load_rule


def statements(step):
    return [line for line in load_rule(step).text.splitlines() if not line.startswith("#")]


def test_scalar_state_and_the_dimension():
    def thermostat(h, v, xi: float, grad, eta, T=1.0):
        v = jnp.exp(-eta * xi) * v - eta * grad(h)
        return h + eta * v, v, xi + eta * (v @ v - h.size * T)

    assert statements(thermostat) == [
        "state h, v",
        "scalar xi",
        "g = grad(h)",
        "v = exp(-eta*xi)*v - eta*g",
        "xi = xi + eta*(dot(v, v) - d*T)",
        "h = h + eta*v",
    ]


def test_constants_that_depend_on_the_size():
    def standardised(h, g, eta):
        return h - eta * (g - g.mean()) / (jnp.std(g, ddof=1) + 1 / np.sqrt(h.size))

    assert statements(standardised)[2:] == [
        "u = g - sum(g)/d",
        "h = h - eta*u/(sqrt(dot(u, u)/(d - 1)) + 1/sqrt(d))",
    ]


def test_stop_gradient_leaves_the_map_as_it_is():
    def sam(params, loss_fn, lr, rho=0.05):
        g = jax.grad(loss_fn)(params)
        ascent = jax.lax.stop_gradient(rho * g / jnp.linalg.norm(g))
        return params - lr * jax.grad(loss_fn)(params + ascent)

    assert statements(sam)[-1] == "params = params - eta*grad(params + rho*g/norm(g))"


def test_simultaneous_updates_are_put_in_order():
    def swap(h, v, grad, eta, k):
        return v, h - eta * grad(v) / (k + 1)

    assert statements(swap)[1:] == ["g = grad(v)", "x = h - eta*g/(k + 1)", "h = v", "v = x"]


def test_loops_are_unrolled_and_their_length_is_fixed():
    def inner(h, grad, eta, turns=2):
        for _ in range(turns):
            h = jax.lax.fori_loop(0, 1, lambda i, x: x - eta * grad(x), h)
        return h

    rule = load_rule(inner)
    assert rule.text.endswith("u = h - eta*g\nh = u - eta*grad(u)")
    assert "turns is fixed at 2" in rule.origin.notes[0]


def test_only_a_positive_default_makes_a_positive_hyperparameter():
    rule = load_rule(lambda h, g, eta, a=0.0, b=-1.0, c=2.0: h - eta * (1 - c) * g + a * h + b)
    assert rule.real == {"a", "b"}
    assert "assume a >= 0\n" in rule.text  # and not c < 1, which its default breaks


def test_state_is_assumed_positive_only_if_it_stays_so():
    def keeps(h, s, g, b):
        return h - g / jnp.sqrt(s), b * s + g**2

    def loses(h, s, g, b):
        return h - g / jnp.sqrt(s), b * s + g

    assert "assume s > 0" in statements(keeps)
    assert not load_rule(loses).assumptions


def test_a_norm_of_each_leaf_restricts_the_rule():
    def step(h, grads, eta):
        return jax.tree.map(lambda p, g: p - eta * g / jnp.linalg.norm(g), h, grads)

    assert load_rule(step).origin.single_leaf


def test_reserved_names_are_changed():
    rule = load_rule(lambda h, d, grad, norm: (h + d, norm * d - grad(h)))
    assert (list(rule.state), rule.hyperparameters) == (["h", "d_"], ("norm_",))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda h, grad: h - jax.jacfwd(grad)(h) @ h, "jax.vmap"),
        (lambda h, g, a=0.1: h - (a if isinstance(a, float) else 2 * a) * g, "the rule differs"),
        (lambda h, v, grad: h, "must return its state"),
        (lambda h, v, g: (h - g, v.sum()), "other shapes"),
        (lambda h, g: h if g.sum() > 0 else -h, "must run under jax.jit"),
        (lambda h, eta: h * eta, "takes its state, then grad"),
    ],
)
def test_a_refusal_names_its_cause(step, message):
    with pytest.raises(pb.InputError, match=message):
        load_rule(step)


def test_only_the_constant_infinity_drops_out_of_a_minimum():
    def unclipped(h, g, eta):
        return h - eta * jnp.clip(g, -jnp.inf, jnp.full_like(g, jnp.inf))

    def clipped_late(h, g, k, eta):
        return h - eta * jnp.minimum(g, jnp.where(k < 100, jnp.inf, 1.0))

    def clipped_at_one(h, g, eta):
        return h - eta * jnp.minimum(g, jnp.full_like(g, jnp.inf).astype(bool))

    assert pb.verify(unclipped, "logdet(I - eta*hess(h))").verdict == "proved"
    for step in (clipped_late, clipped_at_one):
        assert pb.verify(step, "logdet(I - eta*hess(h))").verdict == "refuted"


def test_a_loop_is_unrolled_only_if_it_reads_no_array():
    def scanning(items):
        def step(h, grad, eta):
            return jax.lax.scan(lambda x, _: (x - eta * grad(x), x), h, items, length=2)[0]

        return step

    assert load_rule(scanning(None)).text.endswith("u = h - eta*g\nh = u - eta*grad(u)")
    with pytest.raises(pb.InputError, match="a loop over an array"):
        load_rule(scanning(jnp.ones(2)))
