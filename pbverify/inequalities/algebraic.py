"""Tactics that use no calculus: signs of terms, polynomial decisions, removing a function."""

from functools import reduce

from flint import fmpq

from pbverify.algebra.balls import middle
from pbverify.algebra.limits import Stalled
from pbverify.algebra.ranges import landmark
from pbverify.algebra.signs import ANY, NON_NEGATIVE, SignSet, by_terms
from pbverify.inequalities.balls import constant_sign
from pbverify.inequalities.forms import ONE, PI, ZERO, Form, FormAtom, of, variable
from pbverify.inequalities.functions import amplitude, log, substitute
from pbverify.inequalities.proofs import Proof, by, case_split, every
from pbverify.inequalities.prover import Prover, including, linked, without
from pbverify.inequalities.relaxation import Relaxation
from pbverify.inequalities.sampling import Region
from pbverify.inequalities.solving import threshold, without_logarithms
from pbverify.rules.functions import FUNCTIONS

_SPARE = variable("s'")  # which no statement can use


def positive_terms(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """A sum of terms that are not negative is positive wherever one of them is."""
    if len(f.monomials) == 1:
        return Proof() if f.atom and f.atom.is_positive else None

    def signs_of(position: int) -> SignSet:
        sign = prover.sign(of(f.atoms[position]), region, 1)
        return frozenset({sign}) if sign else ANY

    if not all(signs <= NON_NEGATIVE for signs in by_terms(f.ratio, signs_of)):
        return None
    unsigned = (
        [of(f.atoms[i]) for i in powers if signs_of(i) == ANY] for _, powers in f.ratio.terms
    )
    return by("a sum of non-negative terms", "No term is negative.", *min(unsigned, key=len))


def polynomial(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """Show that f < 0 has no solution even when each function's value is a free unknown."""
    constraints = linked(f, [g for g in region if _is_algebraic(g, f)])
    if f.size[0] and len(f.atoms) + len(f.top) // 30 > 6:
        return None
    for atom in f.atoms:
        is_function = atom.variables and atom.kind != "variable" and not atom.is_positive
        if is_function and len(f.top) > 1 and (sign := prover.sign(of(atom), region, 1)):
            constraints.append(of(atom) * sign)
    relaxation = Relaxation([-f, *constraints])
    values = relaxation.solution(prover.spend)
    if values is not None:
        if not f.size[0]:
            prover.add_sample(region, values)
        return None
    # The relaxed set is open, so a zero of f in it is a minimum.
    free = ", even if each function's value is a free unknown" * bool(f.size[0])
    sentence = f"Exact root isolation finds no cell where it is negative{free}."
    return by("exact polynomial root isolation", sentence, relaxation.boundary(prover.spend))


def _is_algebraic(g: Form, f: Form) -> bool:
    return all(a.kind in ("variable", "root") or not a.variables or a in f.atoms for a in g.atoms)


def solved(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """Solve for the one variable, where it stands in one place."""
    if len(f.variables) != 1 or f.size[0] != 1 or len(f.top) > 3:
        return None
    (name,) = f.variables
    if not (found := threshold(f, name, lambda u: None if u.variables else constant_sign(u))):
        return None
    gap = (variable(name) - found[1]) * found[0]
    return every(_same_sign("", f"Solved for {name}", gap), [prover.nonnegative(gap, region, 0)])


def _same_sign(method: str, how: str, gap: Form) -> Proof:
    return by(method, f"{how}, it has the sign of {gap}.")


def single_function(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """The sign of one function's value, from where its argument lies."""
    if len(f.monomials) != 1:
        return None
    (atom,), sign = f.atoms, 1 if f.atom else -1
    if atom.kind in FUNCTIONS and (found := landmark(atom.kind)) and found[1] == 0:
        gap = (atom.arg - found[0]) * sign
        step = _same_sign("", f"As {atom.kind} increases", gap)
        return every(step, [prover.nonnegative(gap, region, depth + 1)])
    if atom.kind not in ("sin", "cos") or not (points := prover.samples(region)):
        return None
    angle = atom.arg / PI + (ONE / 2 if atom.kind == "cos" else 0) + int(sign < 0)
    turns = int((middle(points[0](angle / 2)) or fmpq(0)).floor())
    gaps = angle - 2 * turns, -angle + 2 * turns + 1  # sin(pi*t) > 0 for 0 < t < 1
    step = by("", f"It is sin(pi*t) with t = {gaps[0]}, which lies between 0 and 1.")
    return every(step, (prover.nonnegative(gap, region, depth) for gap in gaps))


def logarithms(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """A sum of logarithms has the sign of a product minus 1."""
    if len(f.top) == 1 or (gap := without_logarithms(f)) is None:
        return None
    step = _same_sign("exponentiating", "After exponentiating", gap)
    return every(step, [prover.nonnegative(gap, region, depth)])


def products(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """Take logs at once where that frees several exponents that are not simple."""
    hard = [a for a in f.atoms if a.kind == "exp" and a.variables and a.arg.atom is None]
    if len(hard) < 2 or len(parts := f.coefficients(hard[0])) != 2:
        return None
    if any(atom in base.atoms for atom in hard for base in _sums(parts)):
        return None
    return two_terms(prover, f, region, depth + 1)


def _sums(parts: dict[int, Form]) -> list[Form]:
    """The coefficients' factors that have more than one term."""
    return [base for part in parts.values() for base, _ in part.factors[1] if len(base.top) > 1]


def two_terms(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """Remove a root or an exponential K from a + b*K^n, by raising to a power or taking logs."""
    options = [
        (atom, parts)
        for atom in f.atoms
        if atom.kind == "root" or (atom.kind == "exp" and atom.variables)
        if len(parts := f.coefficients(atom)) == 2 and 0 in parts
    ]

    def difficulty(option: tuple[FormAtom, dict[int, Form]]) -> tuple[bool, bool, int]:
        atom, parts = option
        return atom.kind != "root", not atom.variables, sum(base.size[0] for base in _sums(parts))

    for atom, parts in sorted(options, key=difficulty)[:3]:
        try:
            boundaries = [
                boundary for part in parts.values() for boundary in prover.unsettled(part, region)
            ]
            if sum(boundary.size[0] > 0 for boundary in boundaries) > 1:
                continue
            first = case_split(boundaries)
            pieces = prover.pieces(region, list(dict.fromkeys(boundaries)))
            if proof := every(first, (_compare(prover, atom, parts, p, depth) for p in pieces)):
                return proof
        except Stalled:
            continue
    return None


def _compare(
    prover: Prover, atom: FormAtom, parts: dict[int, Form], region: Region, depth: int
) -> Proof | None:
    n = max(parts)
    a, b = parts[0], parts[n]
    a_sign, b_sign = prover.sign(a, region), prover.sign(b, region)
    if not a_sign or not b_sign or a_sign == b_sign:
        return by("", "Both of its terms are positive.") if a_sign == b_sign == 1 else None
    # a + b*K^n has the sign of b*(K^n - level), and powers and log are increasing.
    level = -a / b
    if atom.kind == "root":
        gap, step = atom.arg**n - level**atom.index, "raising both sides to a power"
    else:
        gap, step = atom.arg * n / atom.index - log(level, prover.signs(region)), "taking logs"
    how = f"It compares {of(atom) ** n} with {level}. After {step}"
    return every(
        _same_sign(step, how, gap * b_sign), [prover.nonnegative(gap * b_sign, region, depth)]
    )


def bounded_function(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """What is linear in a bounded function, such as a sine, is least at an end of its range."""
    for atom in f.atoms:
        if (bound := amplitude(atom.kind)) and max(parts := f.coefficients(atom)) == 1:
            swing = parts[1] * bound
            extremes = [parts.get(0, ZERO) + swing * sign for sign in (1, -1)]
            if atom.kind == "cos" and any(-1 in prover.seen(e, region) for e in extremes):
                # a >= |b*cos| is enough, and its square has only sines.
                extremes = [(a := parts.get(0, ZERO)), a * a - (swing * of(atom)) ** 2]
            if any(-1 in prover.seen(extreme, region) for extreme in extremes):
                continue
            proofs = (prover.nonnegative(extreme, region, depth) for extreme in extremes)
            enough = " and ".join(f"{extreme} >= 0" for extreme in extremes)
            sentence = f"As |{atom.text}| <= {bound}, it is enough that {enough}."
            if proof := every(by(f"the range of {atom.kind}", sentence), proofs):
                # If the bounds are never reached, f is 0 only where both extremes are.
                strict = not FUNCTIONS[atom.kind].range.closed and ZERO in proof.boundaries
                return Proof(proof.steps, (swing,)) if strict else proof
    return None


def name_root(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """For a root of a sum of logarithms, prove the claim of every number above that root."""
    if any(g.variables & _SPARE.variables for g in (f, *region)):
        return None
    for atom in f.atoms:
        logs = [inner for inner in atom.arg.atoms if inner.kind == "log" and inner.variables]
        if atom.kind != "root" or len(logs) < 2:
            continue
        gap = _SPARE**atom.index - atom.arg
        parts = gap.coefficients(logs[0])
        if max(parts) > 1 or not prover.sign(parts[1], region):
            continue
        # g is continuous in the new variable, and equals f when that falls to the root.
        images = {a: of(a) for a in f.atoms} | {atom: _SPARE, logs[0]: -parts[0] / parts[1]}
        g = f.replaced(images.__getitem__)
        if g.size[0] < f.size[0] - len(logs):
            above = prover.restrict(including(region, _SPARE), gap)
            if proof := prover.nonnegative(g, above, depth + 1):
                sentence = f"It is the limit of {g} as {_SPARE} falls to {atom.text}."
                return (by("a root as a new variable", sentence) + proof).strict_off([f])
    return None


def contrapositive(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """Assume f < 0 and contradict a constraint that is harder to use than `f` is."""
    harder = [g for g in region if _transcendence(g) > _transcendence(f)]
    for g in (g for g in harder if g.variables & f.variables):
        if proof := prover.nonnegative(-g, prover.restrict(without(region, g), -f), depth):
            sentence = f"Were it negative, the condition {g} > 0 would fail."
            return (by("contraposition", sentence) + proof).strict_off([f])
    return None


def _transcendence(f: Form) -> int:
    return sum(atom.kind not in ("variable", "root") for atom in f.all_atoms if atom.variables)


def homogeneous(prover: Prover, f: Form, region: Region, depth: int) -> Proof | None:
    """Scale one variable to 1 or -1, where `f` and the constraints on it scale as a whole."""
    constraints = linked(f, region)
    if len(f.variables) < 2 or not all(map(_is_homogeneous, (f, *constraints))):
        return None
    name = max(f.variables, key=lambda x: (variable(x) in region, x))
    proof = by("scaling", f"It is homogeneous, so scale {name} to 1 or -1.", variable(name))
    names = f.variables.union(*(g.variables for g in constraints))
    everywhere: Region = ()
    for unit in (ONE, -ONE):
        value, *scaled = (substitute(g, {name: unit}, lambda _: None) for g in (f, *constraints))
        if not any(g == ZERO or (g.rational or 0) < 0 for g in scaled):
            part = prover.nonnegative(value, reduce(prover.restrict, scaled, everywhere), depth + 1)
            if part is None:
                return None
            back = {x: variable(x) / variable(name) * unit for x in names}
            proof += part.strict_off(substitute(g, back, lambda _: None) for g in part.boundaries)
    return proof


def _is_homogeneous(g: Form) -> bool:
    degrees = {sum(n for _, n in powers) for _, powers in g.monomials}
    return g.bottom.is_one() and len(degrees) == 1 and all(a.kind == "variable" for a in g.atoms)
