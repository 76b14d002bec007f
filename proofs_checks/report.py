"""The verdicts as plain text."""

import textwrap
from collections import Counter
from collections.abc import Iterable
from typing import get_args

from proofs_checks.checks import Check
from proofs_checks.claims import Audit, Finding, Refutation, Verdict


def tally(findings: Iterable[Finding]) -> str:
    counts = Counter(finding.verdict for finding in findings)
    return ", ".join(f"{counts[name]} {name}" for name in get_args(Verdict) if counts[name])


def table(results: Audit) -> str:
    findings = [finding for section in results.values() for finding in section]
    width = max(len(finding.claim.title) for finding in findings)
    blocks = [
        "\n".join([name, *(f"  {f.verdict:13}  {f.claim.title:{width}}  {f.method}" for f in some)])
        for name, some in results.items()
    ]
    blocks += [explain(finding) for finding in findings if not finding.settled]
    blocks.append(
        f"{len(findings)} claims: {tally(findings)}.\n"
        "A verdict covers the claim's statement, which for a theorem is only the steps it names.\n"
        "The machine decides the checks. The argument from them to the statement is in prose.\n"
        'To see a statement and its checks: python -m proofs_checks "Lemma 5"'
    )
    return "\n\n".join(blocks)


def explain(finding: Finding) -> str:
    claim, evidence = finding.claim, finding.evidence
    rows = [("statement", claim.statement), ("not checkable", claim.obstacle)]
    if isinstance(evidence, Refutation):
        rows += [("counterexample", evidence.case), *map(_row, evidence.witness)]
        rows += [("correction", evidence.corrected), *map(_row, evidence.correction)]
        rows += [("consequences", evidence.impact)]
    else:
        rows += map(_row, evidence)
    rows += [("in prose", claim.argument), ("note", claim.note)]
    lines = [
        textwrap.fill(text, 100, initial_indent=f"  {label:16}", subsequent_indent=" " * 18)
        for label, text in rows
        if text
    ]
    return "\n".join([f"{claim.title}: {finding.verdict}", *lines])


def _row(check: Check) -> tuple[str, str]:
    how = ": ".join(filter(None, (check.method, check.error_level)))
    why = "" if check.outcome == "passed" else check.reason
    return "by machine", f"{check.outcome}: {check.what} ({how}) {why}"
