"""The determinant of a `System`, for every dimension at once.

The equations have element-wise coefficients, so Gaussian elimination removes them and the state,
and leaves u = diag(letters) K u among the ports. A port that does not feed back into itself adds
nothing to the determinant, which is why momentum needs no Hessian. Each group of ports that do
feed one another is a `Loop`, with determinant det(I - diag(letters) K).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations

from pbverify.algebra.atoms import Algebra
from pbverify.algebra.limits import Stalled, Undefined
from pbverify.algebra.ratio import Ratio, common_denominator, determinant, product, total
from pbverify.algebra.relations import reduces_to_zero, simplify
from pbverify.symbolic.linear import Equation, Form, Port, System, combine

LEMMA = "the determinant lemma"
_MAX_REORDERED = 5


class Singular(Undefined):
    """The determinant is zero everywhere. The message says why."""


@dataclass(frozen=True)
class Loop:
    names: tuple[str, ...]
    letters: tuple[Ratio, ...]
    gains: tuple[tuple[Ratio, ...], ...]  # K: gains[i][j] carries port j's output to port i


@dataclass(frozen=True)
class Chain:
    """I - sum_j exits[j] Y_j, where Y_i = letters[i] (entries[i] + sum_{j<i} links[i][j] Y_j)."""

    letters: tuple[Ratio, ...]
    entries: tuple[Ratio, ...]
    links: tuple[tuple[Ratio, ...], ...]
    exits: tuple[Ratio, ...]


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
    factors: list[Ratio] = field(default_factory=list)  # letters
    loops: list[Loop] = field(default_factory=list)
    remaining: list[Port] = field(default_factory=list)  # the ports, once the state is gone

    def scale(self, algebra: Algebra, scalar: bool) -> Ratio:
        return simplify(algebra, product(p.value for p in self.pivots if p.scalar == scalar))


def reduce(system: System) -> Reduction:
    reduction = _Eliminator(system).run()
    algebra = system.algebra
    for loop in _loops(system, reduction.remaining):
        if any(letter != algebra.ones for letter in loop.letters):
            reduction.loops.append(loop)
            continue
        # The determinant lemma: a loop of sums has a scalar determinant.
        value = simplify(algebra, determinant(_among_sums(algebra, loop, range(len(loop.names)))))
        if not value:
            raise Singular("a norm or a sum removes one direction from the image")
        reduction.pivots.append(Pivot(LEMMA, ", ".join(loop.names), value, True))
    return reduction


def log_magnitude(algebra: Algebra, reduction: Reduction) -> Ratio:
    """log|det|, with an atom for each loop."""
    loops = (
        algebra.atom("loop", *loop.letters, *sum(loop.gains, ()), label=len(loop.letters))
        for loop in reduction.loops
    )
    return (
        algebra.sum(algebra.log(reduction.scale(algebra, scalar=False)))
        + algebra.log(reduction.scale(algebra, scalar=True))
        + total(_log_of_letter(algebra, letter) for letter in reduction.factors)
        + total(loops)
    )


def _log_of_letter(algebra: Algebra, letter: Ratio) -> Ratio:
    if algebra.having(letter.variables, "inverse"):
        return -algebra.atom("logdet", algebra.inverse(letter))
    return algebra.atom("logdet", letter)


class _Eliminator:
    def __init__(self, system: System) -> None:
        self.system, self.algebra = system, system.algebra
        self.equations = [replace(e, form=self.tidy(e.form)) for e in system.equations]
        self.ports = [replace(port, form=self.tidy(port.form)) for port in system.ports]
        self.pending = set(range(len(system.names))) - {port.unknown for port in self.ports}
        self.reversed: set[int] = set()
        self.result = Reduction()

    def tidy(self, form: Form) -> Form:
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
                self.make_port_of_scalar()
            else:
                self.reverse_port()
        self.result.remaining = self.ports
        return self.result

    def check_rank(self) -> None:
        used = {u for e in self.equations for u in e.form} | {u for p in self.ports for u in p.form}
        for unknown in sorted(self.pending - used):
            name = self.system.names[unknown].removeprefix("d ")
            raise Singular(f"a change in {name} can leave no trace after the step")
        for equation in self.equations:
            if not equation.form:
                raise Singular(f"{equation.name.removeprefix('d ')} follows from the other outputs")

    def pivot(self, equation: Equation, unknown: int) -> None:
        value = equation.form[unknown]

        def cleared(form: Form) -> Form:
            if unknown not in form:
                return form
            return self.tidy(combine([(1, form), (-form[unknown] / value, equation.form)]))

        self.equations = [replace(other, form=cleared(other.form)) for other in self.equations]
        self.ports = [replace(port, form=cleared(port.form)) for port in self.ports]
        self.pending.remove(unknown)
        name = self.system.names[unknown]
        self.result.pivots.append(Pivot(equation.name, name, value, equation.scalar))

    def make_port_of_scalar(self) -> None:
        """A scalar equation r = 0 with no pivot is the port x = sum((x - r)/d), for a scalar x."""
        equation = next(equation for equation in self.equations if equation.scalar)
        self.equations.remove(equation)
        unknown = min(self.pending & self.system.scalars)
        self.pending.remove(unknown)
        share = 1 / self.algebra.d
        form = combine([(share, {unknown: Ratio.of(1)}), (-share, equation.form)])
        self.ports.append(Port(self.algebra.ones, unknown, form))

    def reverse_port(self) -> None:
        """With no pivot left, read u = H y as y = inv(H) u, which takes out a factor det H."""
        downstream = set(self.pending)  # the unknowns through which a pivot can still be reached
        for _ in self.ports:
            downstream |= {p.unknown for p in self.ports if downstream & p.form.keys()}
        useful = downstream & {u for equation in self.equations for u in equation.form}
        nearest = sorted(enumerate(self.ports), key=lambda p: not self.pending & p[1].form.keys())
        for index, port in nearest:
            if (
                port.unknown in useful
                and port.letter != self.algebra.ones
                and index not in self.reversed
            ):
                name = f"the input of {self.system.names[port.unknown]}"
                source = self.system.unknown(name)
                self.equations.append(Equation(name, combine([(1, port.form), (-1, source)])))
                inverse = self.algebra.inverse(port.letter)
                self.ports[index] = Port(inverse, min(source), {port.unknown: Ratio.of(1)})
                self.pending.add(port.unknown)
                self.reversed.add(index)
                self.result.factors.append(port.letter)
                return
        raise Stalled("no block of the Jacobian that is left is known to be invertible")


def _loops(system: System, ports: list[Port]) -> list[Loop]:
    """The strongly connected groups of ports, in which K is block triangular."""
    reach = {port.unknown: set(port.form) for port in ports}
    for middle in reach:
        for sources in reach.values():
            if middle in sources:
                sources |= reach[middle]
    loops, seen = [], set()
    for port in ports:
        group = [
            p
            for p in ports
            if p.unknown in reach[port.unknown] and port.unknown in reach[p.unknown]
        ]
        if group and port.unknown not in seen:
            seen |= {p.unknown for p in group}
            rows = ((p.form.get(q.unknown, Ratio.of(0)) for q in group) for p in group)
            gains = tuple(tuple(simplify(system.algebra, gain) for gain in row) for row in rows)
            names = tuple(system.names[p.unknown] for p in group)
            loops.append(Loop(names, tuple(p.letter for p in group), gains))
    return loops


def _among_sums(algebra: Algebra, loop: Loop, sums: Sequence[int]) -> list[list[Ratio]]:
    return [[int(i == j) - algebra.sum(loop.gains[i][j]) for j in sums] for i in sums]


def untangle_sums(algebra: Algebra, loop: Loop) -> tuple[Ratio, Loop]:
    """A scalar factor of the loop's determinant, and the loop with no sum that feeds itself."""
    gains, factor = [list(row) for row in loop.gains], Ratio.of(1)
    sums = [i for i, letter in enumerate(loop.letters) if letter == algebra.ones]
    for i in sums:
        pivot = simplify(algebra, 1 - algebra.sum(gains[i][i]))
        if not pivot:
            raise Stalled("a sum inside a loop with the Hessian cannot be solved for")
        factor *= pivot
        gains[i] = [gain / pivot * int(j != i) for j, gain in enumerate(gains[i])]
        for other in sums:
            weight = algebra.sum(gains[other][i])
            gains[other] = [a + weight * b for a, b in zip(gains[other], gains[i], strict=True)]
            gains[other][i] = Ratio.of(0)
    return factor, replace(loop, gains=tuple(map(tuple, gains)))


def chains(algebra: Algebra, loop: Loop) -> Iterator[Chain]:
    """The loop as one d x d matrix. That needs K = strictly lower triangular + rank one."""
    count = len(loop.letters)
    rotations = ((*range(start, count), *range(start)) for start in range(count))
    for order in permutations(range(count)) if count <= _MAX_REORDERED else rotations:
        gains = [[loop.gains[i][j] for j in order] for i in order]
        if not gains[0][-1]:
            continue
        entries = [row[-1] / gains[0][-1] for row in gains]
        similarity = algebra.split(common_denominator(entries))[1]
        entries = [entry * similarity for entry in entries]
        exits = [gain / similarity for gain in gains[0]]
        links = [
            [gain - entry * out for gain, out in zip(row, exits, strict=True)]
            for row, entry in zip(gains, entries, strict=True)
        ]
        if all(reduces_to_zero(algebra, link) for i, row in enumerate(links) for link in row[i:]):
            yield Chain(
                tuple(loop.letters[i] for i in order),
                tuple(entries),
                tuple(tuple(simplify(algebra, x) for x in row[:i]) for i, row in enumerate(links)),
                tuple(exits),
            )
