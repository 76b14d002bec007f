"""A step as a chain of stages, each of which changes one variable given the others.

The split looks only at the shape of the expressions, so it costs nothing however much is inside a
stage. Each stage is an equation that holds on every step. If they have one solution each, taken in
order, then the state after the step determines the state before it.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count, takewhile

from pbverify.algebra.limits import check_time
from pbverify.rules.expr import (
    ONE,
    ZERO,
    Expr,
    fold,
    name,
    next_value,
    node,
    nodes,
    substitute,
)
from pbverify.rules.rule import Rule

Line = tuple[Expr, Expr] | None  # a slope and an offset


@dataclass(frozen=True)
class Stage:
    """images[i] = updates[i]. Every name in them but `unknowns` is known by then."""

    images: tuple[Expr, ...]
    updates: tuple[Expr, ...]
    unknowns: tuple[Expr, ...]

    @property
    def shear(self) -> Line:
        """A slope and an offset, if the stage is slope*x + offset in its one unknown x."""
        return line(self.updates[0], self.unknowns[0]) if len(self.unknowns) == 1 else None


def split(rule: Rule) -> tuple[list[Stage], dict[Expr, Expr]]:
    """The stages in the order in which they are undone, and what each new name stands for."""
    taken = {*rule.names, *rule.temporaries}
    fresh = (text for n in count(1) if (text := f"u{n}") not in taken)
    unknown = [rule.before(v) for v in rule.state]
    # The values that are known, and are yet to be traced back to the state before the step.
    pending = {next_value(v, kind): rule.updates[v] for v, kind in rule.state.items()}
    meanings = dict(pending)
    first: list[Stage] = []
    last: list[Stage] = []
    while unknown:
        check_time()
        known = {value: image for image, value in meanings.items() if value not in unknown}
        known |= {x: x for x in map(rule.before, rule.state)}
        updates = {
            image: substitute(value, {x: y for x, y in known.items() if x is not value})
            for image, value in pending.items()
        }
        move = min(_moves(updates, unknown), key=lambda move: move[0], default=None)
        if move is None:
            first.append(Stage(tuple(updates), tuple(updates.values()), tuple(unknown)))
            break
        _, image, inner, is_deferred = move
        del pending[image]
        sought = inner if inner in unknown else name(next(fresh), inner.kind)
        stage = Stage((image,), (substitute(updates[image], {inner: sought}),), (sought,))
        (last if is_deferred else first).append(stage)
        if inner in unknown:
            unknown.remove(inner)
        else:
            # An implicit rule's own next(x) stays, since it is known too.
            own = {x: y for x, y in meanings.items() if x.value not in rule.implicit}
            pending[sought] = meanings[sought] = substitute(inner, own)
    return [*first, *reversed(last)], meanings


def has_dependent_output(rule: Rule) -> bool:
    """Whether an output is evidently a function of the others, which makes det J zero."""
    stages = [] if rule.implicit else split(rule)[0]
    return any({*nodes(update)}.isdisjoint(s.unknowns) for s in stages for update in s.updates)


def _moves(
    updates: dict[Expr, Expr], unknown: list[Expr]
) -> Iterator[tuple[int, Expr, Expr, bool]]:
    """A rank, an equation, the part to solve it for, and whether that must wait until the end."""
    uses = Counter(x for update in updates.values() for x in nodes(update) if x in unknown)
    for image, update in updates.items():
        inner = [x for x in bottlenecks(update, unknown) if x.kind is image.kind]
        inner = [x for x in inner if x is not update or x in unknown]
        if linear := list(takewhile(partial(line, update), inner)):
            yield 0, image, linear[-1], False
        elif inner:
            yield 2, image, inner[0], False
        for x in unknown:  # no other equation needs it
            if uses[x] == 1 and x.kind is image.kind and line(update, x):
                yield 1, image, x, True


def bottlenecks(root: Expr, unknown: Collection[Expr]) -> list[Expr]:
    """The parts through which alone the unknowns reach `root`, from `root` inwards."""
    below: dict[Expr, int] = dict.fromkeys(unknown, 1)  # the number of paths to the unknowns
    paths = fold(root, lambda _, counts: sum(counts), below)
    above, found = Counter({root: 1}), []
    for part in reversed(list(nodes(root))):
        if paths and above[part] * below.get(part, 0) == paths:
            found.append(part)
        for arg in part.args:
            above[arg] += above[part]
    return found


def line(expr: Expr, x: Expr) -> Line:
    """A slope and an offset that are free of `x`, if `expr` is evidently slope*x + offset."""

    def combine(part: Expr, args: list[Line]) -> Line:
        check_time()
        lines = [arg for arg in args if arg]
        if len(lines) < len(args):
            return None
        if all(slope is ZERO for slope, _ in lines):
            return ZERO, part
        slopes, offsets = zip(*lines, strict=True)
        match part.op:
            case "+" | "-" | "neg":
                return _plain(part.op, *slopes), _plain(part.op, *offsets)
            case "*" | "/" if slopes[1] is ZERO:
                return _plain(part.op, slopes[0], offsets[1]), _plain(part.op, *offsets)
            case "*" if slopes[0] is ZERO:
                return _plain("*", offsets[0], slopes[1]), _plain("*", *offsets)
        return None

    known: dict[Expr, Line] = {x: (ONE, ZERO)}
    found = fold(expr, combine, known)
    return found if found and found[0] is not ZERO else None


def solved(image: Expr, slope: Expr, offset: Expr) -> Expr:
    return _plain("/", _plain("-", image, offset), slope)


def _plain(op: str, a: Expr, b: Expr = ONE) -> Expr:
    """The operation, without the zeros, ones and double signs that a reader would drop."""
    if op == "neg":
        return a if a is ZERO else a.args[0] if a.op == "neg" else -a
    if op in "+-":
        if b.op == "neg":
            return _plain("+" if op == "-" else "-", a, b.args[0])
        if a is ZERO:
            return b if op == "+" else _plain("neg", b)
        return a if b is ZERO else node(op, a, b)
    if a is ZERO or b is ONE:
        return a
    return b if op == "*" and (b is ZERO or a is ONE) else node(op, a, b)
