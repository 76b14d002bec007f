"""A branch on the rank or the proportions of the weights gets no formula, and fails a test."""

import jax
import numpy as np
import pytest

import pbverify as pb
from pbverify.testing import assert_logdet

BRANCHES = {
    **{f"rank {n}": lambda h, n=n: h.ndim == n for n in (0, 3, 4, 5)},
    "square": lambda h: h.ndim == 2 and h.shape[0] == h.shape[1],
    "tall": lambda h: h.ndim == 2 and h.shape[0] >= 4 * h.shape[1] > 4,
    "column": lambda h: h.shape[1:] == (1,),
    "large kernel": lambda h: h.ndim == 4 and h.size > 1000,
}


def heavy_ball(branch, convert=lambda x: x):
    def step(h, v, g, eta, mu):
        v = (0.5 if branch(h) else mu) * convert(v) - eta * (2 if h.shape == (2, 3) else 1) * g
        return h + v, v

    return step


@pytest.mark.parametrize("name", BRANCHES)
def test_a_branch_gets_no_formula(name):
    derived = pb.derive(lambda h, g: h - (3 if BRANCHES[name](h) else 2) * g)
    assert derived.logdet is None and derived.injective == "unknown"


def test_a_branch_that_cannot_be_traced_gets_no_formula():
    assert pb.derive(lambda h, g: h - (np.tanh(g) if h.ndim == 4 else g)).logdet is None


@pytest.mark.parametrize("convert", [lambda x: x, np.asarray], ids=["jax", "numpy"])
@pytest.mark.parametrize(
    ("name", "message"), [("square", "3 x 3"), ("large kernel", r"as\s+params")]
)
def test_a_harmless_path_for_matrices_hides_no_other(name, message, convert):
    with pytest.raises(AssertionError, match=message):
        assert_logdet(heavy_ball(BRANCHES[name], convert), "d*log(mu)", examples=8)


def test_a_branch_on_four_axes_fails():
    with pytest.raises(AssertionError, match="2 x 2 x 2 x 2"):
        assert_logdet(heavy_ball(BRANCHES["rank 4"]), "d*log(mu)", examples=4)


def test_a_claim_that_holds_on_every_path_passes():
    assert_logdet(heavy_ball(lambda h: False), "d*log(mu)", examples=8)


def test_a_branch_on_a_leaf_in_numpy():
    def step(h, g):
        return jax.tree.map(lambda x: np.asarray(x) * (2 if x.ndim == 3 else 1), h)

    with pytest.raises(AssertionError, match="2 x 2 x 3"):
        assert_logdet(step, "0", examples=4)


@pytest.mark.filterwarnings("always")
def test_numpy_code_that_fails_gives_no_warning_about_torch(recwarn):
    pytest.importorskip("torch")
    with pytest.raises(pb.InputError, match="the claim fails"):
        assert_logdet("gd", lambda h: np.log(h).missing)
    assert not [x for x in recwarn if "__array_wrap__" in str(x.message)]
