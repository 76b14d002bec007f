"""A proof as a tree of steps, and that tree as text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pbverify.inequalities.forms import Form

_MAX_LINES = 2_000
_MAX_LENGTH = 1_500  # of one line


@dataclass(frozen=True, eq=False)
class ProofStep:
    """An intermediate claim with the `parts` that show it, or a sentence that names a `method`."""

    text: str
    parts: tuple["ProofStep", ...] = ()
    method: str = ""
    region: tuple[Form, ...] | None = None  # the claim is made where all of these are positive


@dataclass(frozen=True)
class Proof:
    """That f >= 0, and that f > 0 wherever none of the `boundaries` is 0."""

    steps: tuple[ProofStep, ...] = ()
    boundaries: tuple[Form, ...] = ()

    def __add__(self, other: "Proof") -> "Proof":
        steps, boundaries = self.steps + other.steps, self.boundaries + other.boundaries
        return Proof(tuple(dict.fromkeys(steps)), tuple(dict.fromkeys(boundaries)))

    def strict_off(self, boundaries: Iterable[Form]) -> "Proof":
        return Proof(self.steps, tuple(boundaries))


def by(method: str, sentence: str, *boundaries: Form) -> Proof:
    return Proof((ProofStep(sentence, method=method),), boundaries)


def every(first: Proof, proofs: Iterable[Proof | None]) -> Proof | None:
    """The proofs joined, stopping at the first that is missing."""
    for proof in proofs:
        if proof is None:
            return None
        first += proof
    return first


def case_split(boundaries: Sequence[Form]) -> Proof:
    if not boundaries:
        return Proof()
    first, every_one = boundaries[0].text, " and of ".join(g.text for g in boundaries)
    method = f"cases on the sign of {first if len(first) <= 24 else 'a factor'}"
    sentence = f"Take cases on the sign of {every_one}. At a zero it follows by continuity."
    return by(method, sentence, *boundaries)


def methods(steps: Sequence[ProofStep]) -> list[str]:
    """The methods used, in order."""
    seen: dict[ProofStep, None] = {}
    pending = list(reversed(steps))
    while pending:
        if (step := pending.pop()) not in seen:
            seen[step] = None
            pending += reversed(step.parts)
    return list(dict.fromkeys(step.method for step in seen if step.method))


def written(steps: Sequence[ProofStep]) -> str:
    """Numbered claims, each followed by its argument, further indented."""
    lines = list(_lines(steps, "", (), {}))
    left_out = [f"... and {len(lines) - _MAX_LINES:,} more lines."] * (len(lines) > _MAX_LINES)
    text = "\n".join(lines[:_MAX_LINES] + left_out)
    # The normal form spells x^p as exp(log(x)*p), and brackets even a single name, as in (x)/(y).
    text = re.sub(r"exp\(log\(([^()]*)\)\*(\w+)\)(?!\^)", r"(\1)^\2", text)
    return re.sub(r"(?<![\w')\]])\((\w[\w']*)\)", r"\1", text)


def _lines(
    steps: Sequence[ProofStep], prefix: str, known: tuple[Form, ...], numbers: dict[ProofStep, str]
) -> Iterator[str]:
    indent, count = "  " * prefix.count("."), 0
    for step in steps:
        if not step.parts:
            yield indent + _shortened(step.text)
            continue
        count += 1
        region = known if step.region is None else step.region
        added = [g for g in region if g not in known]
        where = "where also" if known and len(added) + len(known) == len(region) else "where"
        listed = ", ".join(f"{g} > 0" for g in (added if where == "where also" else region))
        text = _shortened(f"{step.text}, {where} {listed}" if listed else step.text)
        if step in numbers:
            yield f"{indent}{prefix}{count}. {text}: see {numbers[step]}"
        else:
            numbers[step] = f"{prefix}{count}."
            yield f"{indent}{numbers[step]} {text}"
            yield from _lines(step.parts, numbers[step], region, numbers)


def _shortened(text: str) -> str:
    more = len(text) - _MAX_LENGTH
    return text if more <= 0 else f"{text[:_MAX_LENGTH]} ... ({more:,} more characters)"
