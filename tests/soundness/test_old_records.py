"""Records of version 1, whose runs had a weaker guard against rounding."""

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
