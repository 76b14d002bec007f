"""What a paper needs of a certificate: its inequality, in LaTeX, and what to cite."""

from collections.abc import Mapping
from typing import Any

CITATION = (
    "Clerico, Farghly, Deligiannidis, Guedj and Doucet, Generalisation under gradient descent via "
    "deterministic PAC-Bayes, arXiv:2209.02525"
)
TERMS = {
    "prior": "the log of the first state's density over the prior's density at the last",
    "volume": "minus the sum of log|det J| over the steps, or a valid stand-in for it",
    "confidence": "the price of the probability level, and of any choice among candidates",
}
_STAGED_VOLUME = "what training hid of the start's instalments from the rehearsals"


def meanings(certificate: Mapping[str, Any]) -> dict[str, str]:
    staged = certificate.get("settings", {}).get("start") == "staged"
    return TERMS | ({"volume": _STAGED_VOLUME} if staged else {})


def inequality(certificate: Mapping[str, Any]) -> str:
    """The kl form has relaxations among its comparisons, and that of a declared tail has none."""
    psi = r"\mathrm{kl}" if "pinsker" in certificate.get("comparisons", {}) else r"\Psi"
    return (
        rf"m \, {psi}(L_s(h), L(h)) \le \mathrm{{prior}} + \mathrm{{volume}} "
        r"+ \log \frac{N \xi}{\delta}"
    )
