"""The chain rule: the differential of a value, as a linear form in a system's unknowns."""

from collections.abc import Iterable, Mapping

from pbverify.algebra.atoms import JUMPS, OPERATORS, Atom, switch_of
from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import Ratio, factorise
from pbverify.rules.functions import FUNCTIONS
from pbverify.symbolic.linear import LinearForm, System, combine
from pbverify.symbolic.operators import apply_word, push_word, words_in


def differentiate(
    system: System, values: Iterable[Ratio], seeds: Mapping[int, LinearForm]
) -> list[LinearForm]:
    """The differential of each value, given those of the symbols that vary."""
    values, of = list(values), _Differentials(system, seeds)
    for variable in sorted(system.algebra.within(*values)):
        of.extend_to(variable)
    return [of(value) for value in values]


class _Differentials:
    def __init__(self, system: System, seeds: Mapping[int, LinearForm]) -> None:
        self.system, self.algebra, self.known = system, system.algebra, dict(seeds)

    def __call__(self, value: Ratio) -> LinearForm:
        varying = (v for v in value.variables if self.known.get(v))
        return combine((value.derivative(v), self.known[v]) for v in varying)

    def extend_to(self, variable: int) -> None:
        """Given the differentials of the atom's arguments."""
        atom = self.algebra.atoms[variable]
        # A jump is constant away from its switch, and an operator is dealt with where it acts.
        if atom.op not in (*JUMPS, *OPERATORS) and self._varies(*atom.args):
            self.known[variable] = self._of_atom(Ratio.variable(variable), atom)

    def _varies(self, *values: Ratio) -> bool:
        return any(self.known.get(v) for v in self.algebra.within(*values))

    def _of_atom(self, value: Ratio, atom: Atom) -> LinearForm:
        algebra, through = self.algebra, self.system.through
        match atom.op, atom.args:
            case "objective" | "potential", (x,):
                op = "grad" if atom.op == "objective" else "potential_grad"
                gradient = algebra.atom(op, x, label=atom.label)
                return through(algebra.ones, combine([(gradient, self(x))]))
            case "grad", (x,):
                return through(algebra.hessian(x), self(x))
            case "potential_grad", (x,):
                return through(algebra.atom("potential_hess", x, label=atom.label), self(x))
            case "function", args:
                return combine(
                    (1, through(algebra.atom("jac", *args, label=(atom.label, i)), self(x)))
                    for i, x in enumerate(args)
                )
            case "apply", (operator, x):
                return self._of_product(operator, x, self(x))
            case "sum", (x,):
                return through(algebra.ones, self(x))
            case "same", (x,):
                return self(x)
            case "min" | "max", (a, b):
                first = algebra.branch("positive", switch_of(atom) * (-1) ** (atom.op == "min"))
                return combine([(first, self(a)), (1 - first, self(b))])
            case "root", (x,):
                slope = (value + self._at_flat_zero(x)) ** (1 - atom.label) / atom.label
                return combine([(slope, self(x))])
            case "power", (base, exponent):
                varying = self(exponent)
                growth = value * algebra.log(base) if varying else 0
                return combine([(value * exponent, self._of_log(base)), (growth, varying)])
            case op, (x,) if op in FUNCTIONS:
                return combine([(algebra.evaluate(FUNCTIONS[op].derivative, x), self(x))])
        raise Stalled(f"the derivative of {atom.op} is beyond this method")

    def _of_product(self, operator: Ratio, vector: Ratio, change: LinearForm) -> LinearForm:
        """The differential of operator @ vector, given the vector's."""
        algebra, system = self.algebra, self.system
        atom = algebra.atoms[operator.variables[0]]
        if not self._varies(operator):
            return system.through(operator, change)
        if atom.op == "hess":
            third = algebra.third(atom.args[0], vector)
            moved = system.through(third[1], combine([(third[0], self(atom.args[0]))]))
            return combine([(1, system.through(operator, change)), (1, moved)])
        if atom.op != "inverse":
            raise Stalled("a matrix in the rule has no derivative")
        # d(inv(M) x) = inv(M) (dx - dM y), with y = inv(M) x
        solution, parts = algebra.apply(operator, vector), [(1, change)]
        for word in words_in(algebra, atom.args[0]):
            for i, factor in enumerate(word):  # the product rule
                if self._varies(factor):
                    after = word[i + 1 :] if i % 2 else [Ratio.of(1), *word[i + 1 :]]
                    operand = apply_word(algebra, after, solution)
                    if i % 2:
                        moved, before = self._of_product(factor, operand, {}), word[:i]
                    else:
                        moved, before = combine([(operand, self(factor))]), [*word[:i], Ratio.of(1)]
                    parts.append((-1, push_word(system, before, moved)))
        return system.through(operator, combine(parts))

    def _at_flat_zero(self, value: Ratio) -> Ratio | int:
        """1 where a value such as max(h, 0) is zero: its differential is too, so 0/0 is avoided."""
        algebra = self.algebra
        jumps = algebra.having(value.variables, *JUMPS)
        is_masked = any(
            not value.numerator.substitute({v: Ratio.of(n)}) for v in jumps for n in (0, 1)
        )
        is_clipped = algebra.having(algebra.within(value), "min", "max")
        return algebra.branch("zero", value) if is_masked or is_clipped else 0

    def _of_log(self, value: Ratio) -> LinearForm:
        # By factors, so that abs(v)^p gives p*abs(v)^p/v, in which abs(v) cannot fail to cancel.
        parts = []
        for factor, exponent in factorise(value)[1]:
            inner = self.algebra.atom_of(factor)
            base = inner.args[0] if inner and inner.op == "abs" else factor
            parts.append((exponent / (base + self._at_flat_zero(base)), self(base)))
        return combine(parts)
