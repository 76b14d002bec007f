"""An interrupted run goes on as the same attempt, and a finished one stays."""

import errno
import json
import os

import pytest
from filelock import FileLock

import pbverify as pb
from pbverify.certification.dynamics import loop
from pbverify.certification.store import journal
from pbverify.report import page
from tests.certification.problems import certify


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(page, "html_report", lambda record: "")
    monkeypatch.setattr(journal.Journal, "due", True)


@pytest.fixture
def chunks(monkeypatch):
    """The first step of each chunk that is run. Ctrl-C comes when there are `limit` of them."""

    class Chunks(list):
        limit = None

    seen, run_chunk = Chunks(), loop.run_chunk

    def watched(program, carry, *others):
        if len(seen) == seen.limit:
            seen.limit = None
            raise KeyboardInterrupt
        seen.append(int(carry.k))
        return run_chunk(program, carry, *others)

    monkeypatch.setattr(loop, "run_chunk", watched)
    return seen


def interrupt(chunks, folder, after, **settings):
    chunks.limit = after
    with pytest.raises(KeyboardInterrupt):
        certify(out=folder, **settings)
    return json.loads((folder / "unfinished" / "run.json").read_text())["seed"]


@pytest.mark.parametrize(
    ("settings", "after"),
    [
        ({}, 0),
        ({"volume": "probe", "steps": [4, 8, 12], "sigma": [1.0, 2.0]}, 18),
        ({"split": 0.25}, 5),
    ],
)
def test_the_same_call_resumes_without_a_seed_and_repeats_no_step(
    chunks, tmp_path, settings, after
):
    seed = interrupt(chunks, tmp_path, after, seed=None, **settings)
    with pytest.raises(pb.InputError, match="not finished"):
        pb.recheck(tmp_path)
    resumed, steps = certify(out=tmp_path, seed=None, **settings), chunks.copy()
    chunks.clear()
    whole = certify(seed=seed, **settings)
    assert steps == chunks
    assert (resumed.seed, resumed.terms, resumed.history) == (seed, whole.terms, whole.history)
    assert (resumed.bound, resumed.warnings) == (whole.bound, ())


def test_finished_trials_are_not_run_again(chunks, tmp_path):
    whole, count = certify(sigma=None), len(chunks)
    chunks.clear()
    interrupt(chunks, tmp_path, 2, sigma=None)
    assert certify(sigma=None, out=tmp_path).to_dict() == whole.to_dict()
    assert len(chunks) == count


def test_a_damaged_checkpoint_is_computed_again(chunks, tmp_path):
    interrupt(chunks, tmp_path, 5)
    (saved,) = (tmp_path / "unfinished").glob("*.npz")
    saved.write_bytes(saved.read_bytes()[:-40])
    assert certify(out=tmp_path).to_dict() == certify().to_dict()


def test_other_settings_cannot_take_over_an_interrupted_run(chunks, tmp_path):
    seed = interrupt(chunks, tmp_path, 5, seed=None)
    with pytest.raises(pb.InputError, match="interrupted run that differs from this one in its se"):
        certify(out=tmp_path, seed=None, steps=11)
    other = certify(out=tmp_path, seed=None, steps=11, overwrite=True)
    assert other.seed != seed
    assert "counted in candidates" in other.warnings[0]


def test_a_finished_run_stays_until_the_one_that_was_asked_to_replace_it_is_whole(chunks, tmp_path):
    refused = certify("sign_sgd", out=tmp_path)
    with pytest.raises(pb.InputError, match="already holds a finished run"):
        certify(out=tmp_path)
    seed = interrupt(chunks, tmp_path, 5, seed=None, overwrite=True)
    assert pb.load(tmp_path).reason == refused.reason
    assert certify(out=tmp_path, seed=None, overwrite=True).seed == pb.load(tmp_path).seed == seed
    assert pb.recheck(tmp_path).reproduced


def test_a_full_disk_loses_neither_the_seed_nor_the_work(chunks, tmp_path, monkeypatch):
    replace = os.replace

    def full(source, target):
        if target.name == "certificate.json":
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full)
        with pytest.raises(pb.InputError, match="No space left on device"):
            certify(out=tmp_path, seed=None)
    assert os.listdir(tmp_path) == ["unfinished"]
    chunks.clear()
    assert certify(out=tmp_path, seed=None).bound < 1
    assert not chunks


def test_bad_input_does_not_block_the_corrected_call(tmp_path):
    with pytest.raises(pb.InputError, match="no hyperparameter"):
        certify(out=tmp_path, hyper={"etta": 0.5})
    assert certify(out=tmp_path).warnings == ()


def test_a_folder_in_use_and_files_of_the_users_are_left_alone(tmp_path):
    (tmp_path / "unfinished").mkdir()
    with FileLock(tmp_path / "unfinished" / "lock"), pytest.raises(pb.InputError, match="another"):
        certify(out=tmp_path)
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(pb.InputError, match=r"already holds report\.html"):
        certify(out=tmp_path)
    with pytest.raises(pb.InputError, match="is a file"):
        certify(out=tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text() == "mine"
