import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pbverify.algebra.balls import ball
from pbverify.algebra.expressions import ExpressionSigns
from pbverify.algebra.limits import Undefined
from pbverify.algebra.signs import ANY, NEGATIVE, NON_NEGATIVE, POSITIVE
from pbverify.precision import working_precision
from pbverify.rules.expr import DIMENSION, Kind, name, node, number
from pbverify.rules.functions import FUNCTIONS
from pbverify.rules.parse import parse_rule
from pbverify.symbolic.balls import BallEvaluator, Dual

NAMES = {"b": POSITIVE, "s": POSITIVE, "w": NON_NEGATIVE}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("b*s + (1 - b)*(grad(h) - h)^2", POSITIVE),
        ("s + h^2/sum(h^2)", POSITIVE),
        ("s + 0.1*h*h", POSITIVE),
        ("b*s + (1 - b)*grad(h)*grad(h)", POSITIVE),
        ("s + grad(h)^32", POSITIVE),
        ("s + max(min(max(min(h, b), -b) + w*max(min(grad(h), b), -b), 1), -1)^2", POSITIVE),
        ("1 - b^(k + 1)", POSITIVE),
        ("1 - (k + 1)^(-0.8)", NON_NEGATIVE),
        ("(k + 1) % 4", NON_NEGATIVE),
        ("max(h, w)", NON_NEGATIVE),
        ("-sqrt(s)/d", NEGATIVE),
        ("where(w > 0, 1/w, s)", POSITIVE),
        ("where(w > 0, 1/w, w)", NON_NEGATIVE),  # 1/w does not make w positive in the other branch
        ("s - w", ANY),
        ("sum(h)*s", ANY),
        ("s*grad(s)", ANY),
        ("s/(h - h)", ANY),
    ],
)
def test_signs_of_an_update(text, expected):
    update = parse_rule(f"state h, s\nh = {text}\ns = s").updates["h"]
    assert ExpressionSigns(NAMES, below_one=["b"])(update) == expected


def _larger(parts):
    return st.one_of(
        st.builds(node, st.sampled_from([*FUNCTIONS, "neg"]), parts),
        st.builds(node, st.sampled_from([*"+-*/^<>", "==", "min", "max"]), parts, parts),
        st.builds(node, st.just("where"), parts, parts, parts),
        parts.map(lambda x: node("sum", x) if x.kind is Kind.VECTOR else x),
    )


B, K, H, W = name("b"), name("k"), name("h", Kind.VECTOR), name("w", Kind.VECTOR)
leaves = st.sampled_from([B, K, H, W, DIMENSION, *map(number, (-1, 0, 1, 2))])


@settings(max_examples=400)
@given(st.recursive(leaves, _larger, max_leaves=8), st.integers(0, 2), st.integers(-2, 2))
def test_the_sign_at_a_point_is_never_ruled_out(expr, k, h):
    possible = ExpressionSigns(NAMES, below_one=["b"])(expr)
    with working_precision(200):
        point = {B: [ball(1) / 4], K: [ball(k)], DIMENSION: [ball(2)]}
        point |= {H: [ball(h), ball(-3)], W: [ball(0), ball(k)]}
        try:
            values = BallEvaluator(2, {}, {leaf: Dual(x) for leaf, x in point.items()})(
                expr
            ).entries
        except Undefined:
            return
    for x in values:
        assert {s for s, holds in ((1, x > 0), (-1, x < 0), (0, x.is_zero())) if holds} <= possible
