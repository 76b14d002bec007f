"""Undoing a step: each move uses only what the state after the step determines.

Every equation below is implied by next(x) = step(x). So if the moves pin down every variable,
no two states share an image.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pbverify.algebra.atoms import NOT_SMOOTH, Algebra
from pbverify.algebra.limits import Stalled
from pbverify.algebra.ratio import Ratio, factorise
from pbverify.algebra.relations import lowered
from pbverify.rules.expr import next_value
from pbverify.symbolic.contraction import uniqueness
from pbverify.symbolic.gains import Uniqueness, is_declared, is_never_below_one, varying
from pbverify.symbolic.translation import Translation

_MAX_POSITIONS = 60
_MAX_OBSTACLES = 6


@dataclass(frozen=True)
class Solved:
    """`unknowns` equal `value`, or are the only solution of `equations`."""

    unknowns: tuple[int, ...]
    value: Ratio | None
    equations: tuple[Ratio, ...] = ()
    needs: Uniqueness = field(default_factory=Uniqueness)
    deferred: bool = False  # the value uses variables that are solved after it


@dataclass(frozen=True)
class Position:
    """How far the undoing has come: the equations and unknowns left, and the moves made."""

    equations: tuple[Ratio, ...]
    unknowns: frozenset[int]
    solved: tuple[Solved, ...] = ()
    inverts_gradient: bool = False
    excludes_states: bool = False  # a pivot is zero at some states


def invert(translation: Translation) -> Position:
    """A position with no unknown left. Raises `Stalled` with the obstacle if none is reached."""
    rule, algebra = translation.rule, translation.algebra
    after = [translation(next_value(v, kind)) for v, kind in rule.state.items()]
    steps = [translation(rule.updates[v]) for v in rule.state]
    for image, step in zip(after, steps, strict=True):  # the state after the step has its sign
        algebra.learn(image, algebra.signs(step))
    equations = tuple(image - step for image, step in zip(after, steps, strict=True))
    start = Position(equations, frozenset(translation.state.values()))
    try:
        return search(algebra, start)
    except Stalled:
        with suppress(Stalled):
            if (other := _unsquared(algebra, start)) != start:
                return search(algebra, other)
        raise


def _unsquared(algebra: Algebra, start: Position) -> Position:
    """With sqrt(x)^2 as x, if that lets an unknown be solved for. Otherwise the root is better."""

    def hides(equation: Ratio) -> bool:
        roots = algebra.having(algebra.reaching(equation, start.unknowns), "root")
        return any(
            all(powers.get(root, 0) % 2 == 0 for _, powers in equation.terms)
            for root in roots
            if root not in equation.denominator.variables
        )

    if not any(map(hides, start.equations)):
        return start
    return replace(start, equations=tuple(lowered(algebra, e) for e in start.equations))


def search(algebra: Algebra, start: Position) -> Position:
    fallback, obstacles = None, ["no variable can be solved for"]
    stack = [iter([start])]
    for _ in range(_MAX_POSITIONS):
        while stack and (position := next(stack[-1], None)) is None:
            stack.pop()
        if not stack or position is None or len(obstacles) > _MAX_OBSTACLES:
            break
        if not position.unknowns:
            if not position.excludes_states:
                return position
            fallback = fallback or position
            continue
        live = tuple(e for e in position.equations if algebra.reaching(e, position.unknowns))
        stack.append(_moves(algebra, replace(position, equations=live), obstacles))
    if fallback:
        return fallback
    raise Stalled(obstacles[min(1, len(obstacles) - 1)])


def _moves(algebra: Algebra, position: Position, obstacles: list[str]) -> Iterator[Position]:
    linear = sorted(_linear_moves(algebra, position), key=lambda move: move[0])
    if linear and not any(linear[0][0][:2]):  # a variable is known outright: nothing is better
        yield _after(algebra, position, *linear[0][1:])
        return
    yield from (_after(algebra, position, equation, step) for _, equation, step in linear[:2])
    yield from _combinations(algebra, position)
    yield from _unwrapped(algebra, position)
    if linear:
        return
    groups = [([e], sorted(algebra.within(e) & position.unknowns)) for e in position.equations]
    groups = [(equations, unknowns) for equations, unknowns in groups if len(unknowns) == 1]
    if len(position.equations) == len(position.unknowns) > 1:
        groups.append((list(position.equations), sorted(position.unknowns)))
    for equations, unknowns in groups:
        try:
            needs = uniqueness(algebra, equations, unknowns)
        except Stalled as stall:
            obstacles.append(str(stall))
            continue
        if any(is_never_below_one(algebra, gain) for gain in needs.gains):
            obstacles.append("the step is not shown to be near the identity")
            continue
        risky = [pivot for pivot in needs.pivots if not may_divide_by(algebra, pivot)]
        # Two states with one image agree on all that is known. So if a pivot holds nothing else,
        # it is enough to leave out the states at which it is zero. With a branch, those are many.
        inside = algebra.within(*risky)
        if (
            all(risky)
            and not inside & position.unknowns
            and not algebra.having(inside, *NOT_SMOOTH)
        ):
            step = Solved(tuple(unknowns), None, tuple(equations), needs)
            yield replace(
                position,
                unknowns=position.unknowns - {*unknowns},
                solved=(*position.solved, step),
                excludes_states=position.excludes_states or bool(risky),
            )


def may_divide_by(algebra: Algebra, value: Ratio) -> bool:
    """Whether it is zero at no state, except perhaps for certain hyperparameters."""
    factors = (f for f, n in factorise(value)[1] if n > 0)
    return bool(value) and all(
        algebra.signs.is_non_zero(f) or not varying(algebra, f) for f in factors
    )


def _linear_moves(
    algebra: Algebra, position: Position
) -> Iterator[tuple[tuple[bool, bool, int], Ratio, Solved]]:
    for equation in position.equations:
        for unknown in sorted(position.unknowns):
            found = algebra.isolate(equation, unknown)
            if found and may_divide_by(algebra, found[0]):
                slope, value = found
                deferred = bool(algebra.reaching(value, position.unknowns))
                step = Solved(
                    (unknown,), value, needs=Uniqueness(pivots=(slope,)), deferred=deferred
                )
                yield (
                    (deferred, not algebra.signs.is_non_zero(slope), equation.size),
                    equation,
                    step,
                )


def _after(algebra: Algebra, position: Position, used: Ratio, step: Solved) -> Position:
    equations = [equation for equation in position.equations if equation is not used]
    if step.deferred and step.value is not None:
        equations = [algebra.replace(e, {step.unknowns[0]: step.value}) for e in equations]
    unknowns = position.unknowns - {*step.unknowns}
    return replace(
        position, equations=tuple(equations), unknowns=unknowns, solved=(*position.solved, step)
    )


def _combinations(algebra: Algebra, position: Position) -> Iterator[Position]:
    """Use one equation to remove a non-linear term, such as a gradient, from another."""

    def size(equation: Ratio) -> int:
        atoms = map(Ratio.variable, algebra.within(equation))
        return sum(bool(algebra.reaching(atom, position.unknowns)) for atom in atoms)

    for source in position.equations:
        for atom in reversed(algebra.reaching(source, position.unknowns)):
            found = algebra.isolate(source, atom)
            if found is None or not algebra.signs.is_non_zero(found[0]):
                continue
            for index, target in enumerate(position.equations):
                if target is not source and atom in algebra.within(target):
                    simpler = algebra.replace(target, {atom: found[1]})
                    if 0 < size(simpler) < size(target):
                        equations = (
                            *position.equations[:index],
                            simpler,
                            *position.equations[index + 1 :],
                        )
                        yield replace(position, equations=equations)


def _unwrapped(algebra: Algebra, position: Position) -> Iterator[Position]:
    """Where P @ x or grad(x) is known, so is x: for the gradient, only if it is one-to-one."""
    for index, equation in enumerate(position.equations):
        outer = algebra.reaching(equation, position.unknowns)
        found = algebra.isolate(equation, outer[0]) if len(outer) == 1 else None
        atom = algebra.atoms[outer[0]]
        is_invertible = atom.op == "apply" and is_declared(algebra, atom.args[0])
        if found and algebra.signs.is_non_zero(found[0]) and (is_invertible or atom.op == "grad"):
            if atom.op == "apply":
                known = algebra.apply(algebra.inverse(atom.args[0]), found[1])
            else:
                known = algebra.atom("inverse_grad", found[1])
            equations = (
                *position.equations[:index],
                known - atom.args[-1],
                *position.equations[index + 1 :],
            )
            inverts = position.inverts_gradient or atom.op == "grad"
            yield replace(position, equations=equations, inverts_gradient=inverts)
