"""Geometric properties of a step or a flow, proved for every dimension and objective or refuted."""

from pbverify.geometry.decision import PROPERTIES, Decision, decide, holding

__all__ = ["PROPERTIES", "Decision", "decide", "holding"]
