"""What the results of `derive` and `verify` have in common."""

from dataclasses import dataclass

from pbverify.results.findings import Findings
from pbverify.text import labelled


@dataclass(frozen=True, repr=False)
class RuleResult:
    _found: Findings

    @property
    def injective(self) -> str:
        """One of "always", "conditional", "never" and "unknown"."""
        return self._found.injectivity.verdict

    @property
    def reading(self) -> dict[str, list[str]]:
        """The names that were taken as `state` and as `hyperparameters`."""
        rule = self._found.rule
        return {"state": list(rule.state), "hyperparameters": list(rule.hyperparameters)}

    @property
    def warnings(self) -> list[str]:
        """Likely misreadings of the text, and results that the checker could not test."""
        return self._found.warnings

    def explain(self) -> str:
        """The elimination that gives the true formula, step by step."""
        return self._found.mistraced or "\n".join(
            labelled(f"Step {number}", "\n".join([heading, *(f"  {line}" for line in lines)]))
            for number, (heading, lines) in enumerate(self._found.analysis.explanation(), start=1)
        )

    def _repr(self, headline: str) -> str:
        warned = f", warnings={self.warnings!r}" * bool(self.warnings)
        return f"{type(self).__name__}({headline}, injective={self.injective!r}{warned})"
