"""A claim, its evidence, and the rule that turns the outcomes of the checks into a verdict."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Literal

from proofs_checks.checks import Check

Verdict = Literal["proved", "refuted", "supported", "not checkable", "failed", "unknown"]
Kind = Literal["result", "remark", "misprint"]

# What is left to prose where the checks cannot establish the statement.
BEARS_ON = "that the checks bear on the statement; they do not establish it"
A_SAMPLE = "that the cases are typical; the others are not checked"


@dataclass(frozen=True)
class Refutation:
    """A case that meets a claim's hypotheses and breaks it, and the statement to use instead."""

    kind: Kind
    case: str
    witness: list[Check]
    corrected: str
    correction: list[Check]
    impact: str


Evidence = list[Check] | Refutation
UNSTATED = "whatever leads from the checks to the statement, which this entry does not give"


@dataclass(frozen=True)
class Claim:
    """`statement` is exactly what the verdict is about, which may be part of a printed theorem.

    The machine decides the checks and nothing else. `in_prose` is the argument that leads from them
    to the statement, and is empty only if they are the statement. `taken_as_known` lists the
    theorems that the argument cites.
    `obstacle` says why the statement cannot be checked; the evidence is then a consequence of it.
    `note` holds what reading turned up, and has no effect on the verdict.
    """

    title: str
    statement: str
    gather: Callable[..., Evidence]
    taken_as_known: str = ""
    obstacle: str = ""
    note: str = ""
    in_prose: str = ""

    @property
    def argument(self) -> str:
        """All that the machine did not decide."""
        known = [f"Taken as known: {self.taken_as_known}."] * bool(self.taken_as_known)
        own = [f"{self.in_prose[:1].upper()}{self.in_prose[1:]}."] * bool(self.in_prose)
        return " ".join(own + known) or "Nothing: the checks are the statement."

    def judge(self, **changes: Any) -> "Finding":
        """Run the checks, with any `changes` to the constants that `gather` takes."""
        return Finding(self, self.gather(**changes))


def claim(
    title: str,
    statement: str,
    *,
    in_prose: str = UNSTATED,
    taken_as_known: str = "",
    obstacle: str = "",
    note: str = "",
) -> Callable[[Callable[..., Evidence]], Claim]:
    """Turn a function that gathers evidence into a claim."""
    return lambda gather: Claim(title, statement, gather, taken_as_known, obstacle, note, in_prose)


@dataclass(frozen=True)
class Finding:
    claim: Claim
    evidence: Evidence

    @property
    def checks(self) -> list[Check]:
        if isinstance(self.evidence, Refutation):
            return self.evidence.witness + self.evidence.correction
        return self.evidence

    @property
    def verdict(self) -> Verdict:
        outcomes = {check.outcome for check in self.checks}
        if "failed" in outcomes:
            return "failed"
        if outcomes != {"passed"}:
            return "unknown"
        if isinstance(self.evidence, Refutation):
            witness, correction = self.evidence.witness, self.evidence.correction
            rigorous = not any(check.error_level for check in witness)
            return "refuted" if witness and rigorous and correction else "unknown"
        if self.claim.obstacle:
            return "not checkable"
        return "supported" if self.error_level else "proved"

    @property
    def settled(self) -> bool:
        return self.verdict not in ("failed", "unknown")

    @property
    def method(self) -> str:
        return ", ".join(sorted({check.method for check in self.checks}))

    @property
    def error_level(self) -> str:
        return "; ".join(check.error_level for check in self.checks if check.error_level)

    def to_dict(self) -> dict[str, Any]:
        refutation = isinstance(self.evidence, Refutation) and asdict(self.evidence)
        return {
            "claim": self.claim.title,
            "verdict": self.verdict,
            "method": self.method,
            "statement": self.claim.statement,
            "in_prose": self.claim.in_prose or None,
            "taken_as_known": self.claim.taken_as_known or None,
            "obstacle": self.claim.obstacle or None,
            "error_level": self.error_level or None,
            "note": self.claim.note or None,
            "checks": [asdict(check) for check in self.checks],
            "refutation": refutation or None,
        }


Audit = dict[str, list[Finding]]
