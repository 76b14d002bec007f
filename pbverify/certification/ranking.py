"""`Comparison`: the result of `compare`, as a table, a plot and JSON."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from pbverify.certification.certificate import Certificate
from pbverify.text import labelled, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NAME, _BAR = 24, 24  # characters


@dataclass(frozen=True)
class Row:
    """One rule at its best. The estimate comes from trial draws, and is no bound."""

    rule: str
    start: str
    hyper: dict[str, Any]
    estimate: float | None
    reason: str | None  # why there is no estimate

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]


@dataclass(frozen=True, eq=False)
class Comparison:
    rows: tuple[Row, ...]  # the best first
    certificate: Certificate | None  # the first row's, on a fresh draw; None if every rule failed

    @property
    def hold_out(self) -> float | None:
        """The bound for a model trained in the ordinary way and tested on rows held out."""
        return self.certificate.comparisons.get("hold_out") if self.certificate else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "rows": [asdict(row) for row in self.rows],
            "certificate": self.certificate and self.certificate.to_dict(),
            "hold_out": self.hold_out,
        }

    def figure(self) -> "Figure":
        from pbverify.report.plots import ranking

        return ranking(self.to_dict())

    def __str__(self) -> str:
        largest = max((row.estimate or 0 for row in self.rows), default=0) or 1
        lines = [f"{'Rule':{_NAME}} {'Start':7} Estimate, from trial draws"]
        for row in self.rows:
            name = printable(" ".join(row.rule.split()))
            name = name if len(name) <= _NAME else f"{name[: _NAME - 3]}..."
            found = "none"
            if row.estimate is not None:
                found = f"{row.estimate:.3f} {'#' * round(_BAR * row.estimate / largest)}"
            values = ", ".join(
                f"{key} = {value:.4g}" if isinstance(value, float) else f"{key} = {value}"
                for key, value in row.hyper.items()
            )
            lines.append(f"{name:{_NAME}} {row.start:7} {found}")
            lines += [labelled("", detail)] if (detail := row.reason or values) else []
        return "\n\n".join(
            ["\n".join(lines), str(self.certificate or "No rule could be certified.")]
        )
