"""The numbers that stand beside a bound, in words. None is part of its guarantee."""

from collections.abc import Mapping

from pbverify.text import rounded_up

_SENTENCES = {
    "test_risk": "{:.4f} on the test rows, which the bound does not use",
    "hold_out_bound": "{up}: the hold-out bound, for the prior's centre alone",
    "hold_out": "{up}: a hold-out bound, for other weights, trained on all but its test rows",
    "gaussian": "{up}: a Gaussian PAC-Bayes bound, for weights drawn anew at each prediction",
    "frobenius_volume": "volume {:,.1f} by the trace and Frobenius norm (Lemma 5)",
    "trace_norm_volume": "volume {:,.1f} by the trace norm (Lemma 5)",
    "steps_outside_lemma_5": "{:,.0f} steps broke the lemma's condition eta*|H| <= 1/2",
}
BASELINES = {"hold_out": "the hold-out bound", "gaussian": "the Gaussian bound"}


def beside(bound: float, comparisons: Mapping[str, float]) -> list[str]:
    lines = [
        text.format(comparisons[key], up=rounded_up(comparisons[key]))
        for key, text in _SENTENCES.items()
        if key in comparisons
    ]
    rivals = {name: comparisons[key] for key, name in BASELINES.items() if key in comparisons}
    if rivals:
        bounds = {"this certificate": bound, **rivals}
        tightest = min(bounds, key=lambda name: bounds[name])
        lines.append(f"Each holds at its own delta. The tightest is {tightest}.")
    return lines
