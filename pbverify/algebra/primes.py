"""A fraction as a product of powers of primes, as far as they are quick to find."""

from fractions import Fraction

from flint import fmpq, fmpz

_MAX_FACTORED_BITS = 64
_SMALL_PRIMES = [n for n in range(2, 100) if fmpz(n).is_prime()]


def prime_powers(value: Fraction | fmpq) -> list[tuple[int, int]]:
    """Powers whose product is |value|. A large cofactor is only tested for being a square."""
    above, below = (_of_whole(fmpz(abs(n))) for n in (value.numerator, value.denominator))
    return [*above, *((base, -n) for base, n in below)]


def _of_whole(n: fmpz) -> list[tuple[int, int]]:
    powers = []
    for p in _SMALL_PRIMES if n.bit_length() > _MAX_FACTORED_BITS else ():
        k = 0
        while n % p == 0:
            n, k = n // p, k + 1
        powers += [(p, k)] if k else []
    if n.bit_length() <= _MAX_FACTORED_BITS:
        return powers + [(int(p), int(k)) for p, k in n.factor()]
    return [*powers, (int(n.isqrt()), 2) if n.is_square() else (int(n), 1)]
