"""A certificate as a paragraph and a table of LaTeX. The user's text is escaped on its way in."""

from collections.abc import Mapping
from typing import Any

from pbverify import __version__
from pbverify.report.comparisons import BASELINES
from pbverify.report.statement import CITATION, inequality
from pbverify.rules.latex import SPECIALS
from pbverify.text import complement, rounded_up

# In a table, [ and * after a line break would be read as its options.
_SPECIAL = SPECIALS | {"[": "{[}", "]": "{]}", "*": "{*}", '"': "''", "\n": "; "}
_DESCRIBED = ("Rule", "Data", "Model", "Objective", "Training", "Prior")


def latex_summary(record: Mapping[str, Any]) -> str:
    certificate, risk = record["certificate"], _text(record["risk_name"])
    if certificate["bound"] is None:
        return f"No bound was issued. {_text(certificate['reason'])}\n"
    bound, m = rounded_up(certificate["bound"]), f"{certificate['m']:,}".replace(",", "{,}")
    assumed = [a["statement"] for a in certificate["assumptions"] if a["grade"] == "assumed"]
    caveat = "Injectivity of training is assumed. " * (certificate["injectivity"] == "assumed")
    paragraph = [
        f"{caveat}With probability at least ${complement(certificate['delta'])}$ over the sample "
        f"and the random start, the true {risk} $L(h)$ of the trained model is at most ${bound}$, "
        "or no bound is issued. This follows from",
        rf"\[ {inequality(certificate)}, \]",
        f"where $L_s(h)$ is the {risk} on $m = {m}$ rows, $N$ counts the alternatives that were "
        r"on offer, and $\xi$ is the comparison function's moment.",
        f"The method extends {CITATION}, and was computed with pbverify {__version__}.",
        f"It assumes the following. {_text(' '.join(assumed))}",
        *(f"Warning: {_text(warning)}" for warning in certificate.get("warnings", ())),
    ]
    rows = [(label, _text(text)) for label, text in record["story"] if label in _DESCRIBED]
    rows.append((f"Training {risk}", f"${certificate['empirical_risk']:.4f}$"))
    rows += [
        (f"{_text(name).capitalize()} term", f"${nats:.1f}$ nats")
        for name, nats in certificate["terms"].items()
    ]
    rows.append((f"Bound on the {risk}", rf"$\mathbf{{{bound}}}$"))
    rows += [
        (f"Beside it, {name}", f"${rounded_up(certificate['comparisons'][key])}$")
        for key, name in BASELINES.items()
        if key in certificate.get("comparisons", {})
    ]
    table = [
        r"\begin{table}[ht]",
        r"\centering",
        r"\begin{tabular}{lp{0.6\linewidth}}",
        r"\hline",
        *(rf"{label} & {value} \\" for label, value in rows),
        r"\hline",
        r"\end{tabular}",
        rf"\caption{{A PAC-Bayes certificate at $\delta = {certificate['delta']:g}$.}}",
        r"\end{table}",
    ]
    return "\n".join([*paragraph, "", *table, ""])


def _text(text: str) -> str:
    """In ASCII, so that any engine compiles it. Another character is given by its code point."""
    return "".join(
        _SPECIAL.get(c, c if c.isascii() and c.isprintable() else f"(U+{ord(c):04X})") for c in text
    )
