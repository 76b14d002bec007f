"""Verify an optimiser's density formula, property-test it, and certify its runs.

The names in `__all__` and in `pbverify.testing` are the public interface. They load on first
use, so that work on a text rule never pays for importing JAX.
"""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

_HOMES = {
    "InputError": "errors",
    "Model": "models",
    "Training": "staged.training",
    "certify": "certification",
    "compare": "certification",
    "derive": "results",
    "evidence_bound": "bounds.reversal",
    "gaussian_evidence_bound": "bounds.gaussian",
    "kl_inverse": "bounds",
    "load": "certification",
    "load_data": "data.sources",
    "prove": "inequalities",
    "realisable_bound": "bounds.reversal",
    "recheck": "certification",
    "verify": "results",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module("pbverify.testing")
    if name not in _HOMES:
        raise AttributeError(f"module 'pbverify' has no attribute {name!r}")
    return getattr(import_module(f"pbverify.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "testing"]
