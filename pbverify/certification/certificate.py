"""`Certificate`: a bound with all that it rests on, or a refusal with its reason."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from pbverify.errors import InputError
from pbverify.report.comparisons import beside
from pbverify.text import complement, labelled, rounded_up

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.figure import Figure

    from pbverify.certification.predictor import Predictor

Grade = Literal["proved", "checked", "assumed", "violated", "not needed"]


@dataclass(frozen=True)
class Assumption:
    statement: str
    grade: Grade
    evidence: str


class Refusal(Exception):
    """No certificate can be issued. `certify` turns this into a result."""

    def __init__(self, reason: str, injectivity: Assumption | None = None) -> None:
        super().__init__(reason)
        self.reason, self.injectivity = reason, injectivity


def beyond_reach(reason: str, injectivity: Assumption | None = None) -> Refusal:
    """For a run whose density cannot be followed, which the staged start does not have to do."""
    cure = 'With start="staged" (--start staged), any training can be certified.'
    return Refusal(f"{reason.strip()} {cure}", injectivity)


@dataclass(frozen=True, eq=False)
class Certificate:
    """A bound is issued and falls below the true risk of `params` with chance at most delta."""

    m: int
    delta: float
    seed: int
    injectivity: Grade
    assumptions: tuple[Assumption, ...]
    settings: dict[str, Any]  # as run, with whatever was tuned
    bound: float | None = None
    empirical_risk: float | None = None
    terms: dict[str, float] | None = None  # prior, volume and confidence, in nats
    reason: str | None = None  # for a refusal
    advice: str | None = None  # for a bound that says little
    comparisons: dict[str, float] = field(default_factory=dict)  # not part of the guarantee
    warnings: tuple[str, ...] = ()  # of what may undermine the guarantee or its meaning
    history: dict[str, list[float]] | None = field(default=None, repr=False)  # not certified
    params: Any = field(default=None, repr=False)
    initial_params: Any = field(default=None, repr=False)
    story: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # labelled paragraphs
    risk_name: str = field(default="risk", repr=False)
    _formula: str | None = field(default=None, repr=False)
    class_bounds: dict[str, float] | None = None  # by label, on request; they hold together
    _arrays: dict[str, Any] = field(default_factory=dict, repr=False)  # first and last state, flat
    _found: dict[str, Any] | None = field(default=None, repr=False)  # what a replay takes as given
    _predictor: "Predictor | None" = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        remarks = {
            "reason": self.reason,
            "advice": self.advice,
            "warnings": list(self.warnings),
            "class_bounds": self.class_bounds,
        }
        return {
            "bound": self.bound,
            "empirical_risk": self.empirical_risk,
            "m": self.m,
            "delta": self.delta,
            "seed": self.seed,
            "terms": self.terms,
            "injectivity": self.injectivity,
            "assumptions": [asdict(assumption) for assumption in self.assumptions],
            **{key: text for key, text in remarks.items() if text},
            "settings": self.settings,
            "comparisons": self.comparisons,
        }

    def predict(
        self, rows: object, function: Callable[[Any, Any], Any] | None = None
    ) -> "np.ndarray":
        """The certified model's label or value for each row, prepared as the data was.

        `rows` is an array, a data frame or a file. For a model of your own, give the `function`
        of `(params, x)` that predicts for one example.
        """
        if self._predictor is None:
            raise InputError(f"this run was refused, so it has no model. {self.reason}")
        return self._predictor.predict(self.params, rows, function)

    def figures(self) -> "dict[str, Figure]":
        """Plots of `history`, by name. They are diagnostics: only the last point is certified."""
        if self.history is None:
            raise InputError(f"this run was refused, so it has no history. {self.reason}")
        from pbverify.report.plots import figures

        return figures(self.history)

    def to_latex(self) -> str:
        """A paragraph and a table for a paper. They need no LaTeX package."""
        from pbverify.report.latex import latex_summary

        summary = {"certificate": self.to_dict(), "story": self.story, "risk_name": self.risk_name}
        return latex_summary(summary)

    def __str__(self) -> str:
        caveat = [("Assumed", "This bound rests on assume_injective: the run may fold.")]
        story = [*(caveat if self._rests_on_a_word else []), *self.story]
        sections = [[labelled(label, text) for label, text in story]]
        if self.bound is None:
            sections.append([labelled("Refused", self.reason or "")])
        else:
            sections.append([labelled(label, text) for label, text in self._result(self.bound)])
            graded = [
                labelled(f"  {a.grade}", f"{a.statement} {a.evidence}") for a in self.assumptions
            ]
            sections.append(["Assumptions", *graded])
        sections.append([labelled("Warning", warning) for warning in self.warnings])
        return "\n\n".join("\n".join(section) for section in sections if section)

    @property
    def _rests_on_a_word(self) -> bool:
        return self.bound is not None and self.injectivity == "assumed"

    def _result(self, bound: float) -> list[tuple[str, str]]:
        assert self.terms is not None
        terms = ", ".join(f"{name} {nats:,.1f}" for name, nats in self.terms.items())
        by_class = [f"{k}: at most {rounded_up(v)}" for k, v in (self.class_bounds or {}).items()]
        lines = [
            (
                "Certificate",
                "Injectivity is assumed. "
                * self._rests_on_a_word
                + f"With probability {complement(self.delta)} the true {self.risk_name} is at most "
                f"{rounded_up(bound)}.",
            ),
            (
                "Terms",
                f"training {self.risk_name} {self.empirical_risk:.4f} on m = {self.m:,} rows",
            ),
            ("", f"{terms} nats"),
            ("By class", "\n".join(by_class)),
            ("Beside it", "\n".join(beside(bound, self.comparisons))),
            ("Advice", self.advice or ""),
        ]
        return [(label, text) for label, text in lines if text]
