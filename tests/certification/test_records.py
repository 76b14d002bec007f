"""A run's folder can be loaded and replayed, and any change to it is named."""

import json
import shutil
from pathlib import Path

import numpy as np
import optax
import pytest

import pbverify as pb
from pbverify.certification.store.record import digest_of, digest_of_page
from pbverify.staged.jax_loop import _JaxLoop
from tests.certification.problems import X, Y, certify

VERSION_1 = Path(__file__).parents[1] / "cases" / "version_1"
VERSION_2 = VERSION_1.with_name("version_2")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return certify(seed=None, out=folder), folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[1], tmp_path / "run")


def edit(folder, path, change):
    record = part = json.loads((folder / "certificate.json").read_text())
    *way, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in way:
        part = part[key]
    part[last] = change(part[last])
    (folder / "certificate.json").write_text(json.dumps(record))


def test_a_run_is_loaded_and_reproduced(original, folder):
    cert, loaded = original[0], pb.load(folder)
    assert (loaded.to_dict(), loaded.history) == (cert.to_dict(), cert.history)
    np.testing.assert_array_equal(loaded.initial_params, cert.initial_params)
    assert np.mean(loaded.predict(X) != Y) == cert.empirical_risk
    assert pb.recheck(folder).reproduced
    assert not (folder / "unfinished").exists()


def test_a_version_1_certificate_opens_predicts_and_is_reproduced():
    cert = pb.load(VERSION_1 / "run")
    assert (cert.m, cert.seed, cert.injectivity) == (40, 1, "proved")
    rows = {"colour": ["red", "green", "blue"], "weight": [190, 110, 200]}
    assert cert.predict(rows).tolist() == ["ripe", "unripe", "ripe"]
    result = pb.recheck(VERSION_1 / "run")
    assert result.reproduced, result.reason


@pytest.mark.parametrize(("name", "m"), [("staged", 47), ("features", 47), ("split", 42)])
def test_a_version_2_certificate_opens_predicts_and_is_reproduced(name, m):
    cert = pb.load(VERSION_2 / name)
    assert (cert.m, cert.seed) == (m, 1)
    rows = {"colour": ["red", "green", None], "weight": [190, 110, 200]}
    assert cert.predict(rows).tolist() == ["ripe", "unripe", "ripe"]
    result = pb.recheck(VERSION_2 / name)
    assert result.reproduced, result.reason


@pytest.mark.parametrize(
    ("path", "change", "named"),
    [
        ("certificate.bound", lambda bound: bound - 1e-8, "bound is recorded as"),
        ("certificate.terms.volume", lambda nats: nats / 2, "terms.volume"),
        ("certificate.delta", lambda _: 0.01, "delta is recorded as 0.01"),
        ("certificate.assumptions.2.grade", lambda _: "proved", "assumptions.2.grade"),
        ("certificate.assumptions.0.evidence", lambda _: "Trust me.", "assumptions.0.evidence"),
        ("certificate.assumptions", lambda listed: listed[:-1], "assumptions"),
        ("run.seed", lambda seed: seed + 1, "weights differ"),
        ("run.settings.steps", lambda steps: steps + 1, "weights differ"),
        ("model.classes", lambda classes: classes[::-1], "model.classes"),
        ("history.risk.0", lambda _: 2.0, "history.risk"),
    ],
)
def test_a_changed_number_is_named(folder, path, change, named):
    edit(folder, path, change)
    result = pb.recheck(folder)
    assert not result.reproduced
    assert named in result.reason


def test_changed_weights_and_a_changed_report_are_named(folder):
    with (folder / "report.html").open("a") as report:
        report.write("<p>0.001</p>")
    assert "report.html has changed" in pb.recheck(folder).reason
    weights = dict(np.load(folder / "weights.npz"))
    np.savez(folder / "weights.npz", **weights | {"final": weights["final"] + 1e-12})
    assert "weights.npz has changed" in pb.recheck(folder).reason
    with pytest.raises(pb.InputError, match="has changed"):
        pb.load(folder)


def test_data_can_be_kept_back_and_changed_data_is_named(folder):
    (folder / "rows.npz").unlink()
    with pytest.raises(pb.InputError, match="data="):
        pb.recheck(folder)
    assert pb.recheck(folder, data=(X, Y)).reproduced
    assert "its targets do not" in pb.recheck(folder, data=(X, 1 - Y)).reason
    assert "399 rows, not 400" in pb.recheck(folder, data=(X[1:], Y[1:])).reason


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("version", 3, "Upgrade pbverify"),
        ("format", "other", "not a certificate"),
        ("run", {}, "damaged"),
        ("run.settings", {"stepz": 3}, "damaged"),
        ("run.data.normalize", "all", "one of none"),
        ("run.seed", "1", "whole number"),
        ("found.tuning.families", 0.01, "whole number"),
        ("certificate.settings.model", "mlp:2", "not among those"),
    ],
)
def test_a_damaged_record_is_bad_input(folder, path, value, message):
    edit(folder, path, lambda _: value)
    with pytest.raises(pb.InputError, match=message):
        pb.recheck(folder)


@pytest.mark.parametrize("path", ["run.models.0", "rule"])
def test_a_record_cannot_make_recheck_import_a_file(folder, path):
    (folder / "mine.py").write_text(f"open({str(folder / 'ran')!r}, 'w').close()")
    edit(folder, path, lambda _: f"{folder}/mine.py:model")
    with pytest.raises(pb.InputError):
        pb.recheck(folder)
    assert not (folder / "ran").exists()


def test_an_own_model_is_replayed_only_when_it_is_given_again(tmp_path):
    model = pb.Model(
        {"w": np.zeros(3)},
        lambda p, x, y: (x @ p["w"] - 2 * y + 1) ** 2,
        lambda p, x, y: (x @ p["w"] > 0) != y,
    )
    hyper = {"eta": lambda k: 0.1 / (1 + k), "mu": 0.9}
    cert = certify("heavy_ball", model, hyper=hyper, normalize="rows", out=tmp_path)
    with pytest.raises(pb.InputError, match=r"--model file\.py:name"):
        pb.recheck(tmp_path)
    assert pb.recheck(tmp_path, model=model).reproduced
    guesses = pb.load(tmp_path, model=model).predict(X, lambda p, x: x @ p["w"] > 0)
    assert np.mean(guesses != Y) == cert.empirical_risk


def test_a_traced_rule_and_a_list_of_seeds_are_replayed_from_the_record(tmp_path):
    rule = optax.sgd(0.002, momentum=0.9)
    cert = certify(rule, hyper=None, start="rest", seed=[3, 1], batch_size=100, out=tmp_path)
    assert "repeat the run with 3,1" in str(cert)
    assert pb.recheck(tmp_path).reproduced


def test_a_function_among_the_settings_must_be_given_again(tmp_path):
    tail = {"psi": lambda scale: scale**2 / 8, "limit": np.inf}
    certify(tail=tail, steps=np.array([2, 3]), out=tmp_path)
    with pytest.raises(pb.InputError, match=r"tail\.psi was a Python object"):
        pb.recheck(tmp_path)
    assert pb.recheck(tmp_path, tail=tail).reproduced


def test_the_history_holds_the_terms_of_shorter_runs_and_ends_at_the_certificate():
    cert = certify(steps=100)
    assert {len(column) for column in cert.history.values()} == {40}
    for index in (0, 17, -1):
        point = {name: column[index] for name, column in cert.history.items()}
        alone = certify(steps=point.pop("step"))
        terms = {name: alone.terms[name] for name in ("prior", "volume")}
        assert point == pytest.approx({"risk": alone.empirical_risk, "bound": alone.bound, **terms})
    assert cert.history["bound"][-1] == cert.bound
    assert all(figure.axes for figure in cert.figures().values())


def test_the_stop_is_not_chosen_by_the_history():
    cert = certify(steps=2000)
    assert min(cert.history["bound"]) < cert.bound
    assert cert.settings["steps"] == 2000


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("is at most <b>", "is at most <b>0.0"),
        ("<h1>", "<math><mtext>It is at most 0.01.</mtext></math><h1>"),
        ("<mrow>", "<mrow><style>.claim{display:none}</style>"),
        ("Diagnostics</h2>", "Diagnostics</h2><p>It is at most 0.01.</p>"),
    ],
)
def test_a_report_changed_together_with_its_digest_is_named(folder, old, new):
    page = (folder / "report.html").read_text().replace(old, new, 1)
    (folder / "report.html").write_text(page)
    record = json.loads((folder / "certificate.json").read_text())
    record["digests"]["report.html"] = digest_of_page(page.encode())
    (folder / "certificate.json").write_text(json.dumps(record))
    assert "does not say what the record says" in pb.recheck(folder).reason


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("story", lambda story: [["Model", "ResNet-50"], *story]),
        ("story", lambda story: [*story, ["Data", "New patients, too."]]),
        ("story.2.1", lambda _: "hospital.csv, 1,000,000 rows"),
    ],
)
def test_a_paragraph_slipped_into_the_story_is_named(folder, path, change):
    (folder / "report.html").unlink()
    edit(folder, path, change)
    assert "story" in pb.recheck(folder).reason


def test_a_changed_centre_of_a_column_in_tiny_units_is_named(tmp_path):
    certify(data=(X * 1e-14, Y), normalize="columns", out=tmp_path)
    edit(tmp_path, "model.preparation.centres.0", lambda _: 5e-13)
    assert "centres.0" in pb.recheck(tmp_path).reason


def test_a_solve_may_differ_by_rounding_and_no_more(tmp_path):
    cert = certify(model="mlp:2", volume="probe", out=tmp_path)
    assert cert.settings["volume"] == "solve"
    (tmp_path / "report.html").unlink()
    edit(tmp_path, "certificate.terms.volume", lambda nats: nats - 1e-5)
    assert pb.recheck(tmp_path).reproduced
    edit(tmp_path, "certificate.terms.volume", lambda nats: nats - 1e-2)
    assert "terms.volume" in pb.recheck(tmp_path).reason


def test_a_setting_that_the_record_holds_is_not_taken_again(folder):
    with pytest.raises(pb.InputError, match="holds all of delta"):
        pb.recheck(folder, delta=0.5)


def test_a_record_of_another_release_gets_this_ones_assumptions(folder):
    edit(folder, "versions.pbverify", lambda _: "0.0.1")
    edit(folder, "certificate.assumptions", lambda old: [a | {"statement": "None."} for a in old])
    assert "The rows are independent draws" in pb.recheck(folder).reason


def test_two_own_models_that_differ_on_one_row_are_not_one_attempt(tmp_path):
    def model(weight):
        def objective(p, x, y):
            return (1 + weight * (x[0] > 1e6)) * (x @ p - y) ** 2

        return pb.Model(np.zeros(X.shape[1]), objective, lambda p, x, y: 0.0)

    def run(weight):
        settings = {"hyper": {"eta": 0.01}, "steps": 1, "sigma": 1.0, "out": tmp_path}
        pb.certify("gd", model(weight), (X, Y), **settings)

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pbverify.certification.job.issue_certificate", interrupt)
        for _ in range(2):  # the same model again is let in
            with pytest.raises(KeyboardInterrupt):
                run(20.0)
        with pytest.raises(pb.InputError, match="model"):
            run(0.0)


@pytest.mark.parametrize("path", ["bound", "terms.prior", "delta", "comparisons.pinsker"])
def test_a_number_stored_as_text_is_refused_on_loading(folder, path):
    edit(folder, f"certificate.{path}", str)
    with pytest.raises(pb.InputError, match="not a number"):
        pb.load(folder)


def test_random_features_are_stored_and_not_drawn_again(tmp_path, monkeypatch):
    cert = certify(model="features:3", out=tmp_path)
    monkeypatch.setattr("pbverify.models.builtin.Architecture.draw", None)
    assert np.mean(pb.load(tmp_path).predict(X) != Y) == cert.empirical_risk


def test_where_a_replay_ends_elsewhere_the_stored_state_is_checked(folder):
    edit(folder, "run.settings.hyper.eta", lambda eta: eta * 1.001)
    assert "The stored state does give the recorded risk" in pb.recheck(folder).reason
    edit(folder, "certificate.terms.prior", lambda nats: nats - 1)
    assert "The checker finds that the prior term" in pb.recheck(folder).reason


def test_weights_within_rounding_of_a_huge_one_must_still_give_the_risk(tmp_path):
    data = np.column_stack([X[:, :2], np.zeros(400)]), Y
    certify(data=data, sigma={"h": np.array([1, 1, 1e12])}, start="staged", out=tmp_path)
    weights = dict(np.load(tmp_path / "weights.npz"))
    weights["final"] *= [-1, -1, 1]
    np.savez(tmp_path / "weights.npz", **weights)
    edit(tmp_path, "digests", lambda digests: digests | {"weights.npz": digest_of(weights)})
    assert "The checker finds that the training risk" in pb.recheck(tmp_path).reason


@pytest.mark.parametrize(("error", "stands"), [(1e-6, True), (1e-2, False)])
def test_a_staged_replay_may_differ_by_rounding_and_no_more(error, stands, tmp_path, monkeypatch):
    certify(start="staged", out=tmp_path / "run")
    advance = _JaxLoop.advance

    def on_other_hardware(self, weights, *rest):
        return advance(self, weights * (1 + error), *rest)

    monkeypatch.setattr(_JaxLoop, "advance", on_other_hardware)
    verdict = pb.recheck(tmp_path / "run")
    assert (verdict.reproduced, "only to within" in verdict.reason) == (stands, stands)
    edit(tmp_path / "run", "certificate.bound", lambda bound: bound - 1e-6)
    assert not pb.recheck(tmp_path / "run").reproduced
