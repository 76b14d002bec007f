"""Records of version 1, whose runs had a weaker guard against rounding."""

import json
import shutil
from pathlib import Path

import pytest

import pbverify as pb
from pbverify.certification import scoring

RECORDS = Path(__file__).parents[1] / "cases" / "version_1"

pytestmark = pytest.mark.filterwarnings("ignore:This run is bound to be vacuous")


@pytest.mark.parametrize("name", ["adam", "tuned_split"])
def test_a_sound_one_reproduces(name):
    verdict = pb.recheck(RECORDS / name)
    assert verdict.reproduced, verdict.reason


def test_one_that_was_refunded_for_a_stalled_weight_does_not_stand(monkeypatch):
    assert pb.load(RECORDS / "stalled").terms["volume"] < -70_000
    assert "does not stand" in pb.recheck(RECORDS / "stalled").reason
    monkeypatch.setattr(scoring, "_refuse_refund", lambda *_: None)  # a partial refund passes it
    assert "rests on rounding" in pb.recheck(RECORDS / "stalled").reason


def test_one_whose_centre_was_trained_with_a_matrix_does_not_stand(tmp_path):
    path = shutil.copytree(RECORDS / "tuned_split", tmp_path / "run") / "certificate.json"
    record = json.loads(path.read_text())
    record["rule"] = "matrix P; h = h - eta*P @ grad(h)"
    record["run"]["settings"]["hyper"] = {"P": "whitening:0.1"}
    path.write_text(json.dumps(record))
    assert "no split with a matrix" in pb.recheck(path.parent).reason
