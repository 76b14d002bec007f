"""From a user's file to a certificate, and back."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

import pbverify as pb
from pbverify.cli import main
from tests.certification.problems import X, Y

PBVERIFY = [sys.executable, "-m", "pbverify"]
POSIX = pytest.mark.skipif(os.name != "posix", reason="uses signals and pipes")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(text):
        status = main([*text.split(), "--json"])
        out, err = capsys.readouterr()
        return status, json.loads(out) if out else err

    return command


def test_a_raw_table_just_works(run):
    cells = load_breast_cancer(as_frame=True).frame.rename(columns={"target": "benign"})
    cells.to_csv("cells.csv", index=False)
    status, result = run("certify --data cells.csv --target Benign --seed 0 --out run")
    assert (status, result["m"], result["injectivity"]) == (0, 513, "proved")
    assert result["bound"] <= 0.25
    assert "2 models" in str(result["assumptions"])
    assert np.mean(pb.load("run").predict(cells) != cells["benign"]) < result["bound"]
    cells.loc[7, "mean area"] += 1
    cells.to_csv("cells.csv", index=False)
    status, result = run("recheck run")
    assert (status, result["reproduced"]) == (1, False)
    assert "cells.csv has changed" in result["reason"]


def test_regression_from_a_file_of_settings_in_a_project_that_moves(run, tmp_path):
    generator = np.random.default_rng(0)
    area, flat = generator.uniform(30, 200, 600).round(1), generator.random(600) < 0.5
    price = (1000 * area - 50_000 * flat).round()
    rows = zip(range(600), area, np.where(flat, "flat", "house"), price, strict=True)
    (tmp_path / "old").mkdir()
    table = "id;area;kind;price\n" + "\n".join(";".join(map(str, row)) for row in rows)
    (tmp_path / "old" / "homes.csv").write_text(table.replace(".", ","))
    (tmp_path / "old" / "run.toml").write_text(
        'data = “homes.csv”\ntarget = "price"\nout = "run"\nsigma = 0.5\nsteps = "60"\nseed = 0\n'
        'set = {eta = "0.2"}\n[columns]\nid = "ignore"',
        "utf-8",
    )
    status, result = run("certify old/run.toml")
    assert (status, result["m"]) == (0, 540)
    assert result["bound"] < 0.15
    os.rename("old", "new")
    assert run("recheck new/run")[0] == 0
    predicted = pb.load("new/run").predict("new/homes.csv")
    assert np.median(abs(predicted - price)) < 0.1 * price.std()


def test_a_frame_with_gaps_is_certified_stored_and_rechecked(tmp_path):
    generator = np.random.default_rng(0)
    y = generator.integers(2, size=400)
    table = {
        "size": np.where(y, np.nan, generator.normal(size=400)),  # only its gaps tell the label
        "colour": generator.choice(["red", None], 400),
        "id": np.arange(400),
        "y": np.where(np.arange(400) < 10, np.nan, y),
    }
    settings = {"hyper": {"eta": 2}, "sigma": 1, "steps": 40, "seed": 0, "out": tmp_path / "run"}
    cert = pb.certify("gd", "linear", table, columns={"id": "ignore"}, **settings)
    assert (cert.m, cert.warnings) == (351, ())
    assert cert.bound < 0.25
    said = " ".join(str(cert).split())
    assert "about labelled rows" in said
    assert "an indicator for gaps in column size" in said
    rows = {"size": [None, 0.1], "colour": ["?", "red"]}
    assert pb.load(tmp_path / "run").predict(rows).tolist() == [1, 0]
    assert pb.recheck(tmp_path / "run")


@POSIX
def test_after_kill_9_the_same_command_finishes_the_same_attempt(run, tmp_path):
    np.savez("rows.npz", X=X, y=Y)
    words = "certify --data rows.npz --normalize none --set eta=1 --sigma 1 --steps 5,500 --out run"
    with subprocess.Popen([*PBVERIFY, *words.split()]) as process:
        while process.poll() is None and not list(tmp_path.glob("run/unfinished/*.npz")):
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    seed = json.loads((tmp_path / "run/unfinished/run.json").read_text())["seed"]
    assert run(words)[1]["seed"] == seed
    assert run("recheck run")[0] == 0


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_gives_a_message():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*PBVERIFY, "derive", "gd"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2
    assert done.stderr.decode() == "error: cannot use the output: No space left on device.\n"


@POSIX
def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*PBVERIFY, "derive", "gd"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_terminal_that_lacks_a_letter_gets_its_code():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    words = [*PBVERIFY, "derive", "h = h - η*grad(h)"]
    done = subprocess.run(words, capture_output=True, env=environment)
    assert (done.returncode, done.stderr) == (0, b"")
    assert rb"\u03b7" in done.stdout
