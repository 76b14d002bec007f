"""`compare`, the search over named hyperparameters, and the baselines."""

import json

import numpy as np
import pytest

import pbverify as pb
from pbverify.cli import main
from tests.certification.problems import X, Y, certify

SHRINKING = "h = h - eta*(grad(h) + lam*h)"


def test_a_named_hyperparameter_is_tuned_for_nothing_and_replayed(tmp_path, monkeypatch):
    given = certify(SHRINKING, hyper={"eta": 0.5, "lam": 1.5})
    tuned = certify(SHRINKING, hyper={"eta": 0.5, "lam": 1.5}, tune=["lam"], out=tmp_path)
    assert tuned.settings["hyper"]["lam"] < 1
    assert tuned.bound < given.bound
    assert tuned.terms["confidence"] == given.terms["confidence"]
    monkeypatch.setattr("pbverify.certification.dynamics.tuner.run_trial", None)
    assert "taken on trust" in pb.recheck(tmp_path).reason
    with pytest.raises(pb.InputError, match="Did you mean 'lam'"):
        certify(SHRINKING, hyper={"lam": 1.0}, tune=["lamb"])


@pytest.fixture(scope="module")
def comparison():
    rules = ["sign_sgd", "h = h + eta*grad(h)", "gd"]
    return pb.compare(rules, "linear", (X, Y), budget=0.01, start="random", steps=10, seed=0)


def test_the_best_rule_is_certified_and_pays_only_for_the_widths(comparison):
    best, ascent, refused = comparison.rows
    assert (best.rule, refused["rule"], refused.estimate) == ("gd", "sign_sgd", None)
    assert best.estimate < ascent.estimate
    assert "not injective" in refused.reason
    cert = comparison.certificate
    assert (cert.settings["hyper"], cert.settings["candidates"]) == (best.hyper, 32)
    assert cert.bound < 0.25
    assert json.loads(json.dumps(comparison.to_dict()))["rows"][0]["start"] == "random"
    assert len(comparison.figure().axes[0].patches) == 3


def test_the_baselines_lie_above_the_best_possible_error_and_are_ranked(comparison):
    best_possible = np.arctan(0.5 / np.linalg.norm([2.0, -1.0, 0.5])) / np.pi
    bounds = comparison.certificate.comparisons
    assert best_possible < comparison.hold_out == bounds["hold_out"] < 0.2
    assert best_possible < bounds["gaussian"] < 0.25
    assert "The tightest is" in " ".join(str(comparison).split())


def test_a_folded_prior_is_a_family_of_its_own():
    settings = {"start": "random", "steps": 10, "sigma": 1.0, "baselines": False, "seed": 0}
    result = pb.compare(["gd", "mirror_descent"], "linear", (X, Y), budget=0.01, **settings)
    assert result.certificate.settings["candidates"] == 2


def test_the_command_tries_each_start_and_its_winner_rechecks(tmp_path, capsys):
    np.savez(tmp_path / "rows.npz", X=X, y=Y)
    words = ["gd", "sign_sgd", "--data", tmp_path / "rows.npz", "--steps", 10, "--sigma", 1]
    words += [
        "--budget",
        0.01,
        "--out",
        tmp_path / "run",
        "--plot",
        tmp_path / "plot.svg",
        "--json",
    ]
    assert main(["compare", *map(str, words)]) == 0
    assert {row["start"] for row in json.loads(capsys.readouterr().out)["rows"]} == {"staged"}
    assert (tmp_path / "plot.svg").exists()
    assert pb.recheck(tmp_path / "run").reproduced


@pytest.mark.parametrize(
    ("rules", "settings", "message"),
    [
        ("gd", {}, "a list of rules"),
        (["gd"], {"hyper": {"mu": 0.9}}, "none of the rules"),
        (["gd"], {"stepz": 3}, "Did you mean 'steps'"),
        (["gd"], {"budget": 0}, "positive number"),
    ],
)
def test_bad_input(rules, settings, message):
    with pytest.raises(pb.InputError, match=message):
        pb.compare(rules, "linear", (X, Y), **settings)
