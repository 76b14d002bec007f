"""Each step proves its claim, and not a false neighbour even when no sample warns against it."""

import pytest
from flint import fmpq

from pbverify.inequalities import algebraic, boxes, changes, decision, estimates, monotone, search
from pbverify.inequalities.balls import RealPoint
from pbverify.inequalities.counterexamples import failing_claims
from pbverify.inequalities.forms import ONE, ZERO, applied, variable
from pbverify.inequalities.functions import exp
from pbverify.inequalities.limits import limit
from pbverify.inequalities.prover import Prover
from pbverify.inequalities.statement import read
from pbverify.precision import working_precision

# A phrase of the proof, a statement, its conditions, and what fills {} to make it true and false.
STEPS = [
    ("exp(u) >= 1 + u", "x*exp(x) >= x + log(x) + {}", "", "1", "1.001"),
    ("exp(u) >= 1 + u", "x*exp(x) {} x + log(x) + 1", "", ">=", ">"),
    ("a bound on a power", "x^y + y^x > {}", "0 < x < 1; 0 < y < 1", "1", "1.001"),
    ("Pade", "kl(u, v) >= 2*(u-v)^2 + {}*(u-v)^4", "0 < v < u < 1", "4/9", "0.45"),
    ("x - y as the new", "tanh(x - y) <= x - y", "x > y {}", "+ 0", "- 0.001"),
    ("as the new", "log(x) - log(y) {} (x-y)/(x*y)^(1/2)", "x >= y > 0", "<=", "<"),
    ("log(x) as the new", "log(x)*log(log(x)) {} log(x) - 1", "", ">=", ">"),
    ("branch and bound", "sin(x)^3 >= x^3*cos(x)", "{} < x < 1", "0", "-0.001"),
    ("branch and bound", "cos(x) + cosh(x) {} 2", "-1 < x < 1", ">=", ">"),
    ("monotonicity", "log(1 + exp(x)) - x <= {}*exp(-x)", "x > 0", "1", "0.999"),
    ("root isolation", "exp(x) < 3", "x < {}", "1", "1.1"),
    ("", "x < sqrt(y) + {}", "x^2 < x + y; x > 0; y > 0", "1", "0.99"),
    ("", "x {} 1", "x*exp(x) >= e", ">=", ">"),
    ("", "max(x, sqrt(x)) {} min(x, sqrt(x))", "x > 0", ">=", ">"),
]

# False statements, each just outside what a step needs, with a point where they fail.
TRAPS = [
    ("(1+x)^r > 1 + r*x", "x > -1; r > 1", "x=0 r=2"),
    ("(1+x)^r <= 1 + r*x", "x > 0; -1e-20 < r < 1", "x=1 r=-1e-21"),
    ("log(x/y) < x/y - 1", "y < 0", "x=-1 y=-1"),
    ("exp(x) > 1", "x^2 + 1e10*x > 1", "x=-2e10"),  # the negative root of a quadratic
    ("exp(2*x) - 3*exp(x) + 2 >= 0", "x < 1e-20", "x=1e-21"),  # two positive roots
    ("log(1 + exp(x)) <= x + exp(-x) - 1e-30", "x > 0", "x=100"),
]
# False statements that look like the instances of a true one, with a point where they fail.
LOOKALIKES = [
    ("x > 0", "x < -9 or floor(log(x)) > 0", "x=-10"),
    ("floor(x) + floor(y) >= floor(x + y)", "x > 0", "x=1/2 y=1/2"),
    ("floor(x) < x", "x > 0", "x=1"),
    ("(1 + x)^7 >= 1 + 7*x", "x < 5", "x=-9"),
    ("(x + y)^9 >= x^9 + y^9", "x > 0", "x=2 y=-1"),
    ("(x + y + z)^2 >= x^2 + y^2 + z^2", "x > 0; y > 0", "x=1 y=1 z=-1"),
    ("(x + y + z)^2 <= 2*(x^2 + y^2 + z^2)", "x > 0", "x=1 y=1 z=1"),
    ("(t*x + t*y + (1 - 2*t)*z)^2 <= t*x^2 + t*y^2 + (1 - 2*t)*z^2", "t > 0", "t=1 x=0 y=0 z=1"),
    ("(x*y)^2 >= x*y", "x > 0; y > 1", "x=1/4 y=2"),
]
X, Y = variable("x"), variable("y")


class Blind(set):
    """The signs at the samples, of which none can be looked up."""

    def __contains__(self, sign):
        return False


def ignore_samples(monkeypatch):
    seen = Prover.seen
    monkeypatch.setattr(Prover, "seen", lambda *args: Blind(seen(*args)))
    for method in ("_test", "_hunt"):
        monkeypatch.setattr(search.ProofSearch, method, lambda *_: None)


def judge(monkeypatch, statement, conditions, filling, budget):
    monkeypatch.setattr(search, "ROUNDS", [(search._ROUNDABOUT, 6, budget)])
    monkeypatch.setattr(decision, "_at_once", lambda *_: None)  # the step is to meet it as written
    monkeypatch.setattr(decision, "_GENERALISATIONS", ())
    given = conditions.format(filling).split(";") if conditions else []
    return decision.decide(read(statement.format(filling), given), rounds=1)


@pytest.mark.parametrize(("phrase", "statement", "conditions", "true", "false"), STEPS)
def test_step(phrase, statement, conditions, true, false, monkeypatch):
    result = judge(monkeypatch, statement, conditions, true, 4_000)
    assert result.verdict == "proved"
    assert phrase in result.reason

    ignore_samples(monkeypatch)
    assert judge(monkeypatch, statement, conditions, false, 300).verdict == "unknown"


@pytest.mark.parametrize(("statement", "conditions", "point"), TRAPS)
def test_a_step_checks_its_hypotheses(statement, conditions, point, monkeypatch, fails_at):
    assert fails_at(statement, conditions.split(";"), dict(x.split("=") for x in point.split()))
    ignore_samples(monkeypatch)
    assert judge(monkeypatch, statement, conditions, "", 300).verdict == "unknown"


@pytest.mark.parametrize(("statement", "conditions", "point"), LOOKALIKES)
def test_a_generalisation_keeps_only_true_facts(statement, conditions, point):
    """The problem's own search is left out, since its counterexample would hide a fault."""
    problem, attempts = read(statement, conditions.split(";")), search.Attempts()
    values = {x: fmpq(value) for x, value in (pair.split("=") for pair in point.split())}
    assert failing_claims(problem, values)
    with working_precision(256):
        unsearched = search.ProofSearch(problem, hasty=False)
        assert decision._more_generally(problem, attempts, unsearched, 1) is None
    assert attempts.searches


@pytest.mark.parametrize(("c", "region"), [(3, ()), (1, (Y,)), (-3, (-X, -Y))])
def test_scaling_covers_each_sign(prover, c, region):
    f = X**3 * c + Y**3 if c == 1 else X * X + X * Y * c + Y * Y
    assert algebraic.homogeneous(prover, f, region, 2) is None
    assert algebraic.homogeneous(prover, X * X + X * Y + Y * Y, region, 2)


@pytest.fixture
def prover(monkeypatch):
    """For a step tried alone, since in a whole search another check may hide its fault."""
    ignore_samples(monkeypatch)
    prover = Prover(["x", "y"], search._CAUTIOUS)
    prover.budget = 4_000
    return prover


@pytest.mark.parametrize(
    ("low", "high", "least"), [(0, 1, True), (-1, 1, False), (-1, 0, False), (1, 2, False)]
)
def test_a_zero_of_odd_order_is_a_minimum_on_one_side_only(prover, low, high, least):
    zero = boxes._exact_zero(prover, X - applied("sin", X), "x", fmpq(0))
    assert boxes._is_minimum(zero, {"x": (fmpq(low, 2), fmpq(high, 2))}) == least


def test_a_bound_counts_only_where_it_is_defined(prover):
    root = applied("root", X, 2)
    chain = [X, X * root / (root + 1)]
    assert estimates._by_chain(prover, chain, (X,), 2)
    assert estimates._by_chain(prover, chain, (), 2) is None


@pytest.mark.parametrize(
    ("step", "f", "x", "y"),
    [
        (estimates.tangents, X * exp(Y) - 1 - Y - applied("log", X), 1, 0),
        (changes.fewer_variables, X - Y - Y * (applied("log", X) - applied("log", Y)), 3, 3),
    ],
)
def test_a_point_of_equality_lies_on_a_boundary(prover, step, f, x, y):
    point = RealPoint({"x": fmpq(x), "y": fmpq(y)})
    assert point(f).contains(0)
    assert any(point(boundary).contains(0) for boundary in step(prover, f, (X, Y), 4).boundaries)


def test_what_is_left_after_cancelling_counts_in_a_limit(prover):
    rest, known = applied("root", exp(X) ** 2 + 2, 2) - exp(X), monotone._parameters(prover, ())
    limits = [limit(rest * exp(X) ** n, "x", None, -1, known) for n in range(3)]
    assert limits == [(ZERO, False), (ONE, False), (ONE, True)]


def test_a_constraint_is_kept_only_on_a_path_along_which_it_grows(prover):
    h = X + exp(X)
    assert h in monotone._path(prover, "x", -1, (h,), -h)[0]
    assert h not in monotone._path(prover, "x", 1, (h,), -h)[0]
