"""The determinant of a `System`, for every dimension at once.

The equations have element-wise coefficients, so Gaussian elimination removes them and the state,
and leaves u = diag(operators) K u among the auxiliary unknowns. A u that does not feed back into
itself adds nothing to the determinant, which is why momentum needs no Hessian. Each group that do
feed one another is a `FeedbackLoop`, with determinant det(I - diag(operators) K).
"""

from dataclasses import dataclass, field, replace

from pbverify.algebra.atoms import Algebra
from pbverify.algebra.limits import Stalled, Undefined
from pbverify.algebra.ratio import Ratio, determinant, product, total
from pbverify.algebra.relations import reduces_to_zero, simplify
from pbverify.symbolic.linear import Auxiliary, Equation, LinearForm, System, combine

LEMMA = "the determinant lemma"


class Singular(Undefined):
    """The determinant is zero everywhere. The message says why."""


@dataclass(frozen=True)
class FeedbackLoop:
    """Auxiliary unknowns that each depend on all the others."""

    names: tuple[str, ...]
    operators: tuple[Ratio, ...]
    gains: tuple[tuple[Ratio, ...], ...]  # K, in u_i = operators[i] @ sum_j K[i][j]*u_j


@dataclass(frozen=True)
class Pivot:
    equation: str
    unknown: str
    value: Ratio
    scalar: bool


@dataclass
class Reduction:
    """|det| is the product of the pivots, of the factors' determinants and of the loops'."""

    pivots: list[Pivot] = field(default_factory=list)
    factors: list[Ratio] = field(default_factory=list)  # operators whose determinants came out
    loops: list[FeedbackLoop] = field(default_factory=list)
    remaining: list[Auxiliary] = field(default_factory=list)  # once the state is gone

    def scale(self, algebra: Algebra, scalar: bool) -> Ratio:
        return simplify(algebra, product(p.value for p in self.pivots if p.scalar == scalar))


def reduce(system: System) -> Reduction:
    reduction = _Eliminator(system).run()
    algebra = system.algebra
    for loop in _loops(system, reduction.remaining):
        if any(operator != algebra.ones for operator in loop.operators):
            reduction.loops.append(loop)
            continue
        # The determinant lemma: a loop of sums has a scalar determinant.
        rows = enumerate(loop.gains)
        matrix = [[int(i == j) - algebra.sum(x) for j, x in enumerate(row)] for i, row in rows]
        value = simplify(algebra, determinant(matrix))
        if not value:
            raise Singular("a norm or a sum removes one direction from the image")
        reduction.pivots.append(Pivot(LEMMA, ", ".join(loop.names), value, True))
    return reduction


def log_magnitude(algebra: Algebra, reduction: Reduction) -> Ratio:
    """log|det|, with an atom for each loop."""
    loops = (
        algebra.atom("loop", *loop.operators, *sum(loop.gains, ()), label=len(loop.operators))
        for loop in reduction.loops
    )
    return (
        algebra.sum(algebra.log(reduction.scale(algebra, scalar=False)))
        + algebra.log(reduction.scale(algebra, scalar=True))
        + total(_log_of_operator(algebra, operator) for operator in reduction.factors)
        + total(loops)
    )


def _log_of_operator(algebra: Algebra, operator: Ratio) -> Ratio:
    if algebra.having(operator.variables, "inverse"):
        return -_log_of_operator(algebra, algebra.inverse(operator))
    atom = algebra.atoms[operator.variables[0]]
    return algebra.atom("logdet", atom.args[0] if atom.op == "transpose" else operator)


class _Eliminator:
    def __init__(self, system: System) -> None:
        self.system, self.algebra = system, system.algebra
        self.equations = [replace(e, form=self.tidy(e.form)) for e in system.equations]
        self.auxiliaries = [replace(aux, form=self.tidy(aux.form)) for aux in system.auxiliaries]
        self.pending = set(range(len(system.names))) - {aux.unknown for aux in self.auxiliaries}
        self.reversed: set[int] = set()
        self.result = Reduction()

    def tidy(self, form: LinearForm) -> LinearForm:
        return {u: value for u, value in form.items() if not reduces_to_zero(self.algebra, value)}

    def run(self) -> Reduction:
        while self.equations:
            self.check_rank()
            # Scalar equations go first: a vector's coefficients must not enter them.
            scalar = any(equation.scalar for equation in self.equations)
            choices = [
                (value.size, unknown, row)
                for row, equation in enumerate(self.equations)
                for unknown, value in equation.form.items()
                if unknown in self.pending
                and equation.scalar == scalar == (unknown in self.system.scalars)
            ]
            if choices:
                _, unknown, row = min(choices)
                self.pivot(self.equations.pop(row), unknown)
            elif scalar:
                self.make_aux_of_scalar()
            else:
                self.reverse_aux()
        self.result.remaining = self.auxiliaries
        return self.result

    def check_rank(self) -> None:
        used = {u for e in self.equations for u in e.form} | {
            u for p in self.auxiliaries for u in p.form
        }
        for unknown in sorted(self.pending - used):
            name = self.system.names[unknown].removeprefix("d ")
            raise Singular(f"a change in {name} can leave no trace after the step")
        reached = self.downstream()
        for equation in self.equations:
            if reached.isdisjoint(equation.form):
                raise Singular(f"{equation.name.removeprefix('d ')} follows from the other outputs")

    def downstream(self) -> set[int]:
        """The unknowns that are yet to be solved for, and the auxiliary ones that they feed."""
        found = set(self.pending)
        while more := {u.unknown for u in self.auxiliaries if found & u.form.keys()} - found:
            found |= more
        return found

    def pivot(self, equation: Equation, unknown: int) -> None:
        value = equation.form[unknown]

        def cleared(form: LinearForm) -> LinearForm:
            if unknown not in form:
                return form
            return self.tidy(combine([(1, form), (-form[unknown] / value, equation.form)]))

        self.equations = [replace(other, form=cleared(other.form)) for other in self.equations]
        self.auxiliaries = [replace(aux, form=cleared(aux.form)) for aux in self.auxiliaries]
        self.pending.remove(unknown)
        name = self.system.names[unknown]
        self.result.pivots.append(Pivot(equation.name, name, value, equation.scalar))

    def make_aux_of_scalar(self) -> None:
        """Write a scalar equation r = 0 that has no pivot as the auxiliary x = sum((x - r)/d)."""
        equation = next(equation for equation in self.equations if equation.scalar)
        self.equations.remove(equation)
        unknown = min(self.pending & self.system.scalars)
        self.pending.remove(unknown)
        share = 1 / self.algebra.d
        form = combine([(share, {unknown: Ratio.of(1)}), (-share, equation.form)])
        self.auxiliaries.append(Auxiliary(self.algebra.ones, unknown, form))

    def reverse_aux(self) -> None:
        """With no pivot left, read u = H y as y = inv(H) u, which takes out a factor det H."""
        useful = self.downstream() & {u for equation in self.equations for u in equation.form}
        # Inverting what the rule inverts gives a claim the same form as the rule's own Jacobian.
        inverted = {atom.args[0] for atom in self.algebra.atoms if atom.op == "inverse"}
        nearest = sorted(
            enumerate(self.auxiliaries),
            key=lambda p: (not self.pending & p[1].form.keys(), p[1].operator not in inverted),
        )
        for index, aux in nearest:
            if (
                aux.unknown in useful
                and aux.operator != self.algebra.ones
                and index not in self.reversed
            ):
                name = f"the input of {self.system.names[aux.unknown]}"
                source = self.system.unknown(name)
                self.equations.append(Equation(name, combine([(1, aux.form), (-1, source)])))
                inverse = self.algebra.inverse(aux.operator)
                self.auxiliaries[index] = Auxiliary(
                    inverse, min(source), {aux.unknown: Ratio.of(1)}
                )
                self.pending.add(aux.unknown)
                self.reversed.add(index)
                self.result.factors.append(aux.operator)
                return
        raise Stalled("no block of the Jacobian that is left is known to be invertible")


def _loops(system: System, auxiliaries: list[Auxiliary]) -> list[FeedbackLoop]:
    """The strongly connected groups of auxiliaries, in which K is block triangular."""
    reach = {aux.unknown: set(aux.form) for aux in auxiliaries}
    for middle in reach:
        for sources in reach.values():
            if middle in sources:
                sources |= reach[middle]
    loops, seen = [], set()
    for aux in auxiliaries:
        group = [
            p
            for p in auxiliaries
            if p.unknown in reach[aux.unknown] and aux.unknown in reach[p.unknown]
        ]
        if group and aux.unknown not in seen:
            seen |= {p.unknown for p in group}
            rows = ((p.form.get(q.unknown, Ratio.of(0)) for q in group) for p in group)
            gains = tuple(tuple(simplify(system.algebra, gain) for gain in row) for row in rows)
            names = tuple(system.names[p.unknown] for p in group)
            loops.append(FeedbackLoop(names, tuple(p.operator for p in group), gains))
    return loops
