"""Property tests for update rules: Hypothesis strategies, and assertions that use them.

    from pbverify.testing import assert_logdet

    def test_momentum():
        assert_logdet("v = mu*v - eta*grad(h); h = h + v", "d*log(mu)")

Passing is evidence from samples. For a proof, use `pbverify.verify`.
"""

from pbverify.testing.assertions import (
    assert_conformal,
    assert_invertible,
    assert_logdet,
    assert_reversible,
    assert_same_step,
    assert_symmetric,
    assert_symplectic,
    assert_volume_preserving,
)
from pbverify.testing.objective import objectives
from pbverify.testing.strategies import hyperparameters, states

__all__ = [
    "assert_conformal",
    "assert_invertible",
    "assert_logdet",
    "assert_reversible",
    "assert_same_step",
    "assert_symmetric",
    "assert_symplectic",
    "assert_volume_preserving",
    "hyperparameters",
    "objectives",
    "states",
]
