"""Records of version 1, whose runs had a weaker guard against rounding."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import pbverify as pb
from pbverify.certification import scoring
from pbverify.certification.store.version_1 import recorded_rows

RECORDS = Path(__file__).parents[1] / "cases" / "version_1"

pytestmark = pytest.mark.filterwarnings("ignore:This run is bound to be vacuous")


@pytest.mark.parametrize("name", ["adam", "tuned_split", "indexed"])
def test_a_sound_one_reproduces(name):
    verdict = pb.recheck(RECORDS / name)
    assert verdict.reproduced, verdict.reason


def test_a_frames_index_stays_a_feature_of_an_old_run(tmp_path):
    path = RECORDS / "fruit.parquet"
    frame, cert = pd.read_parquet(path), pb.load(RECORDS / "indexed")
    assert cert.predict(path).tolist() == cert.predict(frame.reset_index()).tolist()
    frame.set_axis(frame.index + 1).to_parquet(tmp_path / "other.parquet")
    assert "has changed" in pb.recheck(RECORDS / "indexed", data=tmp_path / "other.parquet").reason


def test_an_old_runs_table_may_be_saved_in_a_newer_format(tmp_path):
    path = tmp_path / "fruit.jsonl"
    pd.read_csv(RECORDS / "fruit.csv").to_json(path, orient="records", lines=True)
    recorded = json.loads((RECORDS / "run" / "certificate.json").read_text())["run"]["data"]
    assert recorded_rows(path, recorded).digests() == recorded["digests"]


@pytest.mark.parametrize(
    ("text", "target", "x", "y"),
    [
        ("a,y\n1,p\n2,\\N\n3,p", "y", [[1], [2], [3]], ["p", "\\N", "p"]),
        ("a,y\nb,0\n\\N,1\nb,1", "y", [[1], [0], [1]], [0, 1, 1]),
        ('a,y\n1,"""NA"""\n2,US', "y", [[1], [2]], ['"NA"', "US"]),
        ("0 1:5 2:7\n1 1:5 2:8\n1 1:5 2:7", "1", [[0, 0], [0, 1], [0, 0]], [0, 1, 1]),
        ("2020\n1,2,0\n3,4,1\n5,6,1", "3", [[1, 2], [3, 4], [5, 6]], [0, 1, 1]),
        ("@attribute a {1,2}\n@data\n1,5,6,7,0\n1,5,6,7,1", "5", [[1, 5, 6, 7]] * 2, [0, 1]),
    ],
)
def test_an_old_runs_table_is_read_as_it_was(tmp_path, text, target, x, y):
    (tmp_path / "table").write_text(text)
    data = recorded_rows(tmp_path / "table", {"target": target, "columns": {}, "digests": {}})
    assert (data.x.values.tolist(), data.y.tolist()) == (x, y)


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
