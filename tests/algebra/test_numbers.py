from fractions import Fraction
from math import prod

import pytest
from flint import arb

from pbverify.algebra.balls import power
from pbverify.algebra.primes import prime_powers


def test_a_power_of_a_ball_around_zero():
    x = arb(0, 2)
    assert power(x, 0) == 1
    assert all(power(x, 3).contains(n) for n in (-8, 0, 8))
    assert not power(x, -2).is_finite()
    assert power(arb(0), 3).is_zero()


@pytest.mark.parametrize("top", [1, -12, 6**40, 3 * (2**89 - 1), 10 * (2**89 - 1) ** 2])
def test_prime_powers_multiply_to_the_magnitude(top):
    value = Fraction(top, 49)
    assert prod(Fraction(base) ** n for base, n in prime_powers(value)) == abs(value)
