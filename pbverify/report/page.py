"""The report. Every piece of text from a record is escaped on its way in."""

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from html import escape, unescape
from importlib.resources import files
from io import BytesIO
from typing import Any

from pbverify.report.comparisons import beside
from pbverify.report.mathematics import display, typeset
from pbverify.report.plots import figures
from pbverify.report.statement import CITATION, inequality, meanings
from pbverify.text import complement, rounded_up

_TYPESET = ("Rule", "log|det J|", "Divergence")  # parts of the story that are shown as mathematics
_CAPTIONS = {
    "risk": "The training risk, and the bound that stopping there would have given.",
    "terms": "The two terms that grow along the run.",
}
_GRADES = (
    "<b>proved</b>: follows from the rule, the model and the data. <b>checked</b>: tested "
    "numerically on this run. <b>assumed</b>: cannot be tested here, and is yours to justify."
)


def html_report(record: Mapping[str, Any]) -> str:
    certificate = record["certificate"]
    rule, formula = typeset(record["rule"], record["formula"])
    if certificate.get("injectivity") == "not needed":
        formula = "<p>The staged start needs no Jacobian.</p>"
    story = [(label, text) for label, text in record["story"] if label not in _TYPESET]
    versions = ", ".join(f"{name} {version}" for name, version in record["versions"].items())
    sections = [
        _headline(certificate, record["risk_name"]),
        *(f'<p class="warning">{escape(text)}</p>' for text in certificate.get("warnings", ())),
        _section("The rule", f"{rule}{formula}"),
        _section("The run", _pairs(story)),
        _terms(certificate, record["risk_name"]),
        _assumptions(certificate["assumptions"]),
        _for_a_paper(record),
        _plots(record["history"]),
        f"<footer>Made with {escape(versions)}.</footer>",
    ]
    style = (files("pbverify.report") / "style.css").read_text(encoding="utf-8")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>PAC-Bayes certificate</title>
<style>{style}</style>
</head>
<body><main>
<h1>PAC-Bayes certificate</h1>
{"".join(sections)}
</main></body>
</html>
"""


def wording(page: str) -> list[str]:
    """The page without the markup of its mathematics and plots, which other libraries write."""
    page = re.sub(r'src="data:image/svg\+xml;base64,[\w+/=]*"', "src", page)
    return re.sub(r"<math.*?</math>", _symbols, page, flags=re.DOTALL).split()


def _symbols(math: re.Match[str]) -> str:
    text = re.sub(
        r'</?m(?!eta|ain|ark)[a-z]+(?: (?!style|href|on)[a-z]+="[^"]*")* ?/?>', "", math[0]
    )
    return f"<math>{''.join(unescape(text).split())}</math>"


def _section(title: str, body: str) -> str:
    return f"<section><h2>{title}</h2>{body}</section>\n"


def _pairs(rows: Iterable[tuple[str, str]]) -> str:
    items = (f"<dt>{escape(label)}</dt><dd>{escape(text)}</dd>" for label, text in rows)
    return f"<dl>{''.join(items)}</dl>"


def _headline(certificate: Mapping[str, Any], risk: str) -> str:
    if certificate["bound"] is None:
        reason = escape(certificate.get("reason") or "")
        return f'<p class="claim refused"><b>No bound was issued.</b> {reason}</p>'
    advice = f"<p>{escape(certificate['advice'])}</p>" if certificate.get("advice") else ""
    caveat = "<b>Injectivity is assumed.</b> " * (certificate.get("injectivity") == "assumed")
    return (
        f'<p class="claim">{caveat}With probability {complement(certificate["delta"])}, the true '
        f"{escape(risk)} of the trained model is at most "
        f"<b>{rounded_up(certificate['bound'])}</b>.</p>"
        "<p>The probability is over the sample and the random start. Exactly: under the "
        "assumptions below, the chance that a bound is issued and is wrong is at most "
        f"{certificate['delta']:g}.</p>{advice}"
    )


def _terms(certificate: Mapping[str, Any], risk: str) -> str:
    if certificate["bound"] is None:
        return ""
    rows = [
        (f"Training {risk}", f"{certificate['empirical_risk']:.4f} on {certificate['m']:,} rows"),
        *(
            (f"{name.capitalize()} term", f"{certificate['terms'][name]:,.1f} nats: {meaning}")
            for name, meaning in meanings(certificate).items()
        ),
    ]
    by_class = certificate.get("class_bounds", {})
    extras = {
        "By class": [f"{label}: at most {rounded_up(bound)}" for label, bound in by_class.items()],
        "Beside it": beside(certificate["bound"], certificate.get("comparisons", {})),
    }
    rows += [(label, "\n".join(lines)) for label, lines in extras.items() if lines]
    key = (
        "<p>The bound is the largest true risk <i>L</i>(<i>h</i>) that satisfies this inequality. "
        "<i>L<sub>s</sub></i> is the training risk, and the last term is the confidence term, in "
        "which <i>N</i> counts the alternatives that were on offer.</p>"
    )
    body = f"{display([inequality(certificate)])}{key}{_pairs(rows)}"
    return _section("What the bound is made of", body)


def _for_a_paper(record: Mapping[str, Any]) -> str:
    run, rows = record.get("run"), []
    if run:
        digests, code = run["data"]["digests"], run.get("code")
        command = "pbverify recheck FOLDER" + " --model file.py:name" * (run["models"] is None)
        command += " --rule file.py:name" * bool(code and not code["reference"])
        rows += [
            ("Data digest", "\n".join(f"{part}: {value}" for part, value in digests.items())),
            ("To recheck", f"{command}\nwhere FOLDER holds this page"),
        ]
    version = record["versions"].get("pbverify", "")
    rows.append(("To cite", f"{CITATION}\nand pbverify {version} for the computation"))
    return _section("Checking and citing", _pairs(rows))


def _assumptions(assumptions: Iterable[Mapping[str, str]]) -> str:
    items = (
        f'<dt><span class="grade {escape(a["grade"])}">{escape(a["grade"])}</span></dt>'
        f"<dd><b>{escape(a['statement'])}</b> {escape(a['evidence'])}</dd>"
        for a in assumptions
    )
    return _section("Assumptions", f'<dl>{"".join(items)}</dl><p class="note">{_GRADES}</p>')


def _plots(history: Mapping[str, Any] | None) -> str:
    if not history or not history["step"]:
        return ""
    images = []
    for name, figure in figures(history).items():
        drawing = BytesIO()
        figure.savefig(drawing, format="svg", metadata={"Date": None})
        source = f"data:image/svg+xml;base64,{b64encode(drawing.getvalue()).decode()}"
        caption = _CAPTIONS[name]
        images.append(
            f'<figure><img src="{source}" alt="{caption}">'
            f"<figcaption>{caption}</figcaption></figure>"
        )
    warning = (
        '<p class="note">These curves are not certified: only a stopping time that was declared '
        "before the run is. Picking another point from them needs a fresh run.</p>"
    )
    return _section("Diagnostics", f'{warning}<div class="plots">{"".join(images)}</div>')
