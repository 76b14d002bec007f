"""The answer to `prove`."""

from dataclasses import asdict, dataclass, field
from typing import Any

from pbverify.text import labelled


@dataclass(frozen=True)
class Conclusion:
    """`verdict` is "proved", "refuted" or "unknown", and `reason` says how or why.

    `counterexample` maps each variable to its exact value as text. `assumptions` lists what
    was added to the given so that the statement has a meaning.
    """

    verdict: str
    reason: str
    counterexample: dict[str, str] | None = None
    assumptions: list[str] = field(default_factory=list)
    _working: str = field(default="", repr=False, compare=False)

    def explain(self) -> str:
        """The steps of a proof with their intermediate claims, or the values that refute."""
        return self._working or f"There is no proof to show: {self.reason}"

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        return {key: fields[key] for key in ("verdict", "counterexample", "assumptions", "reason")}

    def __str__(self) -> str:
        point = "\n".join(f"{x} = {value}" for x, value in (self.counterexample or {}).items())
        blocks = {
            "verdict": self.verdict,
            "at": point,
            "assuming": "\n".join(self.assumptions),
            "reason": self.reason,
        }
        return "\n".join(labelled(label, text) for label, text in blocks.items() if text)
