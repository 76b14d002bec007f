"""Every claim of the audit, by section."""

from proofs_checks.claims import Audit, Claim
from proofs_checks.sections import (
    comparisons,
    gradient_descent,
    gradient_flow,
    other_algorithms,
    own_bound,
    own_probes,
    own_staged,
    quantifier_reversal,
    random_features,
    regularisation,
    unbounded_losses,
    wide_networks,
)

_MODULES = (
    gradient_flow,
    gradient_descent,
    random_features,
    wide_networks,
    other_algorithms,
    comparisons,
    unbounded_losses,
    regularisation,
    quantifier_reversal,
    own_bound,
    own_probes,
    own_staged,
)
SECTIONS: dict[str, list[Claim]] = {
    module.TITLE: [value for value in vars(module).values() if isinstance(value, Claim)]
    for module in _MODULES
}


def audit(containing: str = "") -> Audit:
    """Judge the claims whose title contains the text, in any letter case."""
    judged = {
        section: [claim.judge() for claim in claims if containing.lower() in claim.title.lower()]
        for section, claims in SECTIONS.items()
    }
    return {section: findings for section, findings in judged.items() if findings}
