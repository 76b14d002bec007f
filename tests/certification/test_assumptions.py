"""A certificate says what it takes on trust, and pays for labels that it read off the rows."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pbverify as pb
from pbverify.certification.dynamics import loop
from tests.certification.problems import X, Y, certify

THREE = np.where(np.arange(400) < 2, "rare", np.where(Y, "yes", "no"))


def test_labels_that_every_row_has_alone_are_refused():
    rng = np.random.default_rng(3)
    data = rng.normal(size=(8, 3)), rng.integers(10**6, size=8)
    cert = certify(data=data, hyper={"eta": 0.05}, sigma=0.3)
    assert cert.bound is None
    assert "Declare the labels with classes" in cert.reason


def test_a_rare_label_is_paid_for_unless_it_is_declared():
    read, declared = (certify(data=(X, THREE), classes=c) for c in (None, ["yes", "no", "rare"]))
    assert (read.m, read.settings["candidates"]) == (399, 400 * 2)
    assert (declared.m, declared.settings["candidates"]) == (400, 1)
    assert "read off the rows" in " ".join(str(read).split())
    assert "read off" not in " ".join(str(declared).split())
    np.testing.assert_array_equal(read.params, declared.params)


def test_a_declared_label_needs_no_row_and_a_stray_one_is_an_error():
    assert certify(classes=range(3)).params.shape == (3, 3)
    assert certify(classes=["0", "1"]).terms == certify().terms
    with pytest.raises(pb.InputError, match="label 0 is not among"):
        certify(classes=[1, 2])
    with pytest.raises(pb.InputError, match="two labels or more"):
        certify(classes=10)


def test_a_bound_that_rests_on_assume_injective_says_so_first():
    cert = certify("heavy_ball", hyper={"eta": 0.15}, start="rest", assume_injective=True)
    lines = str(cert).splitlines()
    assert "assume_injective" in lines[0]
    assert "Injectivity is assumed" in next(
        line for line in lines if line.startswith("Certificate")
    )
    assert cert.to_latex().startswith("Injectivity of training is assumed")


def test_terms_that_no_sound_run_reaches_are_refused(monkeypatch):
    ending_at = loop.ending_at

    def refunded(*arguments):
        ending = ending_at(*arguments)
        return type(ending)(**vars(ending) | {"volume": ending.volume - 20})

    monkeypatch.setattr(loop, "ending_at", refunded)
    assert "A sound run falls below" in certify().reason


def reading(constant):
    def output(w, x):
        return x @ w + 0 * jnp.sum(constant)

    return pb.Model(
        np.zeros(3),
        lambda w, x, y: (output(w, x) - y) ** 2,
        lambda w, x, y: (jax.jit(output)(w, x) > 0.5) != y,
    )


@pytest.mark.parametrize(
    ("constant", "held"),
    [
        (X[5:25].astype(np.float32), "some of the rows"),
        (3 * X.T + 1, "a column of the rows"),
        (2.0 * Y - 1, "the targets"),
        (np.random.default_rng(1).normal(size=(400, 3)), None),
    ],
)
def test_a_model_that_holds_the_certified_rows_is_warned_of(constant, held):
    warnings = certify(model=reading(constant), steps=0).warnings
    assert [held in warning for warning in warnings] == ([True] if held else [])


def test_given_weights_are_the_centre_only_on_request():
    trained = np.array([8.0, -4.0, 2.0])
    model = pb.Model(
        trained,
        lambda w, x, y: jnp.log1p(jnp.exp((1 - 2 * y) * (x @ w))),
        lambda w, x, y: (x @ w > 0) != y,
    )
    ignored, centred = (certify(model=model, steps=0, centre=c) for c in (None, "params"))
    assert 'centre="params"' in str(ignored)
    assert centred.params == pytest.approx(ignored.params + trained)
    assert "never saw these rows" in " ".join(str(centred).split())
    moved = certify(centre=trained)
    shift, draw = moved.params - trained, moved.initial_params - trained
    assert moved.terms["prior"] == pytest.approx((shift @ shift - draw @ draw) / 2)
    with pytest.raises(pb.InputError, match="no values"):
        certify(centre="params")


def test_each_class_gets_a_bound_from_its_own_rows():
    cert = certify(by_class=True)
    wrong = (X @ cert.params > 0) != Y
    for label in (0, 1):
        own = wrong[label == Y]
        xi = math.fsum(math.perm(len(own), k) / len(own) ** k for k in range(len(own) + 1))
        nats = cert.terms["prior"] + cert.terms["volume"] + math.log(2 * xi / 0.05)
        expected = pb.kl_inverse(own.mean(), nats / len(own))
        assert cert.class_bounds[str(label)] == pytest.approx(expected)
    assert "class_bounds" not in certify().to_dict()


@pytest.mark.parametrize(
    "settings",
    [
        {"tail": {"sub_gaussian": 0.5}},
        {"data": (X, X[:, 0])},
        {"model": reading(0), "data": (X, X[:, 0])},
    ],
)
def test_bounds_by_class_need_labels_and_a_bounded_loss(settings):
    with pytest.raises(pb.InputError, match="by_class needs"):
        certify(by_class=True, **settings)


def test_a_pytorch_buffer_that_holds_the_certified_rows_is_warned_of():
    torch = pytest.importorskip("torch")
    module = torch.nn.Linear(3, 2)
    module.register_buffer("landmarks", torch.tensor(X[:20], dtype=torch.float32))
    model = pb.Model.from_torch(module)
    cert = certify(torch.optim.SGD, model, start="staged", steps=2, stages="quick")
    assert "some of the rows" in cert.warnings[0]
