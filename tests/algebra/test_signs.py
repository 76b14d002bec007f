from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st

from pbverify.algebra.ratio import Ratio, monomial, total
from pbverify.algebra.signs import ANY, NEGATIVE, POSITIVE, Signs

X, Y = Ratio.variable(0), Ratio.variable(1)
terms = st.tuples(st.integers(-3, 3), st.integers(0, 2), st.integers(0, 1), st.integers(0, 1))
polynomials = st.lists(terms, min_size=1, max_size=3).map(
    lambda found: total(c * monomial(dict(enumerate(powers))) for c, *powers in found)
)
points = st.lists(
    st.integers(-4, 4).map(lambda n: Ratio.of(Fraction(n, 2))), min_size=3, max_size=3
)
extra_signs = st.frozensets(st.sampled_from([-1, 0, 1]), max_size=1)


@settings(max_examples=300)
@given(polynomials, st.lists(st.tuples(polynomials, extra_signs), max_size=4), points, extra_signs)
def test_the_sign_at_a_point_is_never_ruled_out_by_facts_true_there(value, facts, point, extra):
    def sign(polynomial):
        number = polynomial.substitute(dict(enumerate(point))).constant
        return frozenset({(number > 0) - (number < 0)})

    signs = Signs(
        lambda v: (sign(Ratio.variable(v)) | extra, []), [(f, sign(f) | e) for f, e in facts]
    )
    assert sign(value) <= signs(value)
    assert not signs.contradictory()


def test_chained_bounds_are_combined():
    signs = Signs(lambda _: (POSITIVE, []), [(X - Y, NEGATIVE), (Y - 1, NEGATIVE)])
    assert signs(1 - X * Y) == POSITIVE
    assert signs(1 - 2 * X) == ANY
