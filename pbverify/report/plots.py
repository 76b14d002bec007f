"""The error and the bound's terms along a run, and the rules of a comparison."""

from collections.abc import Mapping, Sequence
from textwrap import shorten
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pbverify.text import rounded_up

_BLUE, _ORANGE = "#0b5cad", "#b4500a"


def figures(history: Mapping[str, Sequence[float | None]]) -> dict[str, Figure]:
    """The figures "risk" and "terms". They are made without pyplot, so no window opens."""
    return {
        "risk": _lines(history, {"risk": "training", "bound": "bound"}, "risk"),
        "terms": _lines(history, {"prior": "prior term", "volume": "volume term"}, "nats"),
    }


def ranking(comparison: Mapping[str, Any]) -> Figure:
    """Each rule's estimate as a bar, and the certificate and the baselines as lines."""
    rows, certificate = comparison["rows"], comparison["certificate"] or {}
    figure = Figure(figsize=(6.4, 1.6 + 0.4 * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    bars = axes.barh(range(len(rows)), [row["estimate"] or 0 for row in rows], color="#b8d4f0")
    found = [f"{row['estimate']:.3f}" if row["estimate"] else "refused" for row in rows]
    axes.bar_label(bars, found, label_type="center", fontsize=9)
    names = [f"{shorten(row['rule'], 30, placeholder='...')} ({row['start']})" for row in rows]
    axes.set_yticks(range(len(rows)), names, parse_math=False)
    beside = certificate.get("comparisons", {})
    for label, value, colour, style in (
        ("certificate", certificate.get("bound"), _BLUE, "-"),
        ("hold-out bound", beside.get("hold_out"), _ORANGE, "--"),
        ("Gaussian bound", beside.get("gaussian"), "#57606a", ":"),
    ):
        if value is not None:
            axes.axvline(value, color=colour, linestyle=style, label=f"{label} {rounded_up(value)}")
    axes.set(xlabel="estimate of the bound, from trial draws", ylim=(len(rows) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    if axes.lines:
        figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return figure


def _lines(
    history: Mapping[str, Sequence[float | None]], labels: dict[str, str], unit: str
) -> Figure:
    figure = Figure(figsize=(4.4, 3.1), layout="constrained")
    axes = figure.add_subplot()
    for (key, label), colour, style in zip(
        labels.items(), (_BLUE, _ORANGE), ("-", "--"), strict=True
    ):
        steps, values = (np.array(history[name], float) for name in ("step", key))  # None is a gap
        axes.plot(steps, values, style, color=colour, label=label, marker=".", ms=3)
    axes.set(xlabel="step or time", ylabel=unit)
    axes.set_title("Diagnostic: only the declared stop is certified", fontsize=9, loc="left")
    axes.set_ylim(bottom=min(0, axes.get_ylim()[0]))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    return figure
