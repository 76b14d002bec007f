"""A fraction as a product of powers of primes, as far as they are quick to find."""

from fractions import Fraction

from flint import fmpq, fmpz

MAX_FACTORED_BITS = 64
_SMALL_PRIMES = 25  # how many are tried on a larger number


def prime_powers(value: Fraction | fmpq) -> list[tuple[int, int]]:
    """Powers whose product is |value|. A large cofactor is only tested for being a square."""
    if not value:  # FLINT would abort the process
        raise ValueError("0 is no product of primes")
    above, below = (_of_whole(fmpz(abs(n))) for n in (value.numerator, value.denominator))
    return [*above, *((base, -n) for base, n in below)]


def _of_whole(n: fmpz) -> list[tuple[int, int]]:
    powers = []
    for base, k in n.factor(trial_limit=_SMALL_PRIMES):
        if base.bit_length() <= MAX_FACTORED_BITS:
            powers += [(int(p), int(j * k)) for p, j in base.factor()]
        else:
            powers.append((int(base.isqrt()), 2 * k) if base.is_square() else (int(base), k))
    return powers
