"""Every verdict on a random statement is held against mpmath.

For a longer run, set PBVERIFY_STATEMENTS to a range of seeds, such as 0:2000.
"""

import os
from fractions import Fraction
from random import Random

import pytest

from pbverify.inequalities.decision import decide
from pbverify.inequalities.statement import read

SEEDS = range(*map(int, os.environ.get("PBVERIFY_STATEMENTS", "0:25").split(":")))
NUMBERS = ["0", "1", "1", "2", "(1/2)", "3", "(-1)"]
FORMS = [
    *["({} + {})", "({} - {})", "({}*{})"] * 3,
    *["exp({})", "log({})", "log(1 + {})", "sqrt({})", "({})^2"] * 2,
    *["({}/{})", "tanh({})", "abs({})", "min({}, {})", "max({}, {})", "kl({}, {})", "({})^(1/3)"],
    *["exp({})^({})", "atan({})", "sin({})", "cos({})", "({})^3"],
]
# Each becomes an equality somewhere, and holds on only part of its domain or none.
TIGHT = [
    "exp({0}) {r} 1 + {0}",
    "{0} {r} log(1 + {0})",
    "{0} {r} tanh({0})",
    "({0})^2 + ({1})^2 {r} 2*{0}*{1}",
    "{0} + {1} {r} 2*sqrt({0}*{1})",
    "{0}*log({0}) {r} {0} - 1",
    "log(1 + {0}) {r} 2*{0}/(2 + {0})",
    "kl({0}, {1}) {r} 2*({0} - {1})^2",
]


def expression(random, names, depth):
    if depth == 0:
        return random.choice(names if random.random() < 0.75 else NUMBERS)
    parts = [expression(random, names, random.randrange(depth)) for _ in range(2)]
    return random.choice(FORMS).format(*parts)


def problem(random):
    names = random.choice(["x", "x", "xy", "xy", "xyz"])
    relation = random.choice([">=", ">=", ">=", ">", ">", "<=", "=="])
    form = random.choice([*TIGHT, *["{0} {r} {1}"] * 10])
    depth = 1 if form in TIGHT else random.choice([2, 3])
    sides = [expression(random, names, depth) for _ in range(2)]
    given = []
    for name in names:
        for _ in range(random.choice([0, 1, 1, 2])):
            bound = expression(random, names.replace(name, "") or NUMBERS, random.choice([0, 0, 1]))
            given.append(f"{name} {random.choice(['>', '>=', '>', '>=', '<', '<=', '=='])} {bound}")
    return names, form.format(*sides, r=relation), given


def points(random, names):
    plain = [Fraction(n, 2) for n in (-2, -1, 0, 0, 1, 2, 2, 4, 6)]
    for _ in range(120):
        values = []
        for _ in names:
            step = Fraction(random.randint(-20, 20), 10 ** random.choice([1, 1, 2, 6]))
            values.append(random.choice(plain + values * 3) + random.choice([0, step]))
        yield dict(zip(names, values, strict=True))


@pytest.mark.parametrize("seed", SEEDS)
def test_no_verdict_is_contradicted(seed, fails_at):
    random = Random(seed)
    names, statement, given = problem(random)
    result = decide(read(statement, given), rounds=1)
    if result.verdict == "refuted":
        assert fails_at(statement, given, result.counterexample), (statement, given, result)
    else:
        failures = [point for point in points(random, names) if fails_at(statement, given, point)]
        assert not (failures and result.verdict == "proved"), (statement, given, failures[0])
