"""The text of docs/errata.md, written from the computed findings."""

from collections.abc import Sequence

from proofs_checks.checks import Check
from proofs_checks.claims import Audit, Finding, Kind, Refutation
from proofs_checks.report import tally

INTRODUCTION = """\
# Errata

This page lists corrections to Clerico, Farghly, Deligiannidis, Guedj and Doucet, *Generalisation
under gradient descent via deterministic PAC-Bayes* (arXiv 2209.02525). **We found no fault in the
statements of its main theorems** (1, 4, 9 and 24) beyond misprints, and pbverify is built on them.
Some of the formulas derived from them need a different constant or sign, and pbverify uses only
the corrected forms.

**We checked a text conversion of the paper, and not the published PDF.** Any item here may be a
fault of the conversion, or may already be corrected in another version.

`python -m proofs_checks --errata` writes this page, and a test keeps it equal to that output.
Each counterexample is decided in exact or ball arithmetic; its decimals are rounded for display.
Statements are paraphrased, with H for the Hessian of the objective, L_s for the empirical risk and
L_Z for the true risk. The consequences and the notes come from reading the paper, and were not
checked by machine. [The audit](audit.md) explains the verdicts."""

HEADINGS: dict[Kind, str] = {
    "result": "Formulas and results to correct",
    "misprint": "Misprints that change a formula's meaning",
    "remark": "Remarks and edge cases",
}


def render_errata(results: Audit) -> str:
    findings = [finding for section in results.values() for finding in section]
    refuted = [
        (finding, finding.evidence)
        for kind in HEADINGS
        for finding in findings
        if finding.verdict == "refuted"
        and isinstance(finding.evidence, Refutation)
        and finding.evidence.kind == kind
    ]
    blocks = [INTRODUCTION, "## Summary"]
    blocks.append(
        _table(
            ("Where", "Kind", "What depends on it"),
            [(f.claim.title, refutation.kind, refutation.impact) for f, refutation in refuted],
        )
    )
    for kind, heading in HEADINGS.items():
        blocks.append(f"## {heading}")
        blocks += [_erratum(f, refutation) for f, refutation in refuted if refutation.kind == kind]
    blocks.append("## Notes on other statements")
    notes = [f.claim for f in findings if f.claim.note and f.verdict != "refuted"]
    blocks.append("\n".join(f"- **{claim.title}.** {_escaped(claim.note)}" for claim in notes))
    blocks += [
        "## Everything that was checked",
        f"Of {len(findings)} claims, from the paper, a blog post and pbverify's own results: "
        f"{tally(findings)}. A verdict covers the statement beside it and no more.",
    ]
    for name, section in results.items():
        header = ("Claim", "Verdict", "Statement", "By machine", "In prose")
        blocks += [f"### {name}", _table(header, list(map(_row, section)))]
    return "\n\n".join(blocks) + "\n"


def _erratum(finding: Finding, refutation: Refutation) -> str:
    claim = finding.claim
    blocks = [
        f"### {claim.title}",
        f"**Printed.** {_escaped(claim.statement)}",
        f"**Counterexample.** {_escaped(refutation.case)}",
        _bullets(refutation.witness),
        f"**Correction.** {_escaped(refutation.corrected)} By machine:",
        _bullets(refutation.correction),
        f"**What depends on it.** {_escaped(refutation.impact)}",
    ]
    blocks.append(f"**Argued in prose.** {_escaped(claim.argument)}")
    if claim.note:
        blocks.append(f"**Note.** {_escaped(claim.note)}")
    return "\n\n".join(blocks)


def _row(finding: Finding) -> tuple[str, ...]:
    claim = finding.claim
    scope = " ".join(filter(None, (claim.statement, claim.obstacle)))
    if finding.verdict == "refuted":
        return claim.title, finding.verdict, scope, "See above.", "See above."
    checks = (c.what + f" (only {c.error_level})" * bool(c.error_level) for c in finding.checks)
    return claim.title, finding.verdict, scope, "; ".join(checks), claim.argument


def _bullets(checks: list[Check]) -> str:
    return "\n".join(f"- {_escaped(check.what)} ({check.method})" for check in checks)


def _table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> str:
    cells = [[_escaped(cell).replace("|", r"\|") for cell in row] for row in (header, *rows)]
    cells.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _escaped(text: str) -> str:
    """Keep Markdown from reading psi* as emphasis, or <h, v> as a tag, outside code spans."""
    parts = text.split("`")
    parts[::2] = [part.replace("*", r"\*").replace("<", r"\<") for part in parts[::2]]
    return "`".join(parts).replace(r"\<=", "<=").replace(r"\< ", "< ")
