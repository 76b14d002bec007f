import numpy as np
import pytest

import pbverify as pb
from tests.certification.problems import X, Y, certify


def whitened(matrix, **settings):
    return certify("preconditioned_gd", hyper={"eta": 0.5, "P": matrix}, **settings)


def test_whitening_is_the_inverse_of_the_features_second_moments_with_a_ridge():
    features = np.column_stack([X, np.ones(len(X))])
    matrix = np.linalg.inv(features.T @ features / len(X) + 0.25 * np.eye(4))
    by_name, by_value = (whitened(given, intercept=True) for given in ("whitening:0.25", matrix))
    np.testing.assert_allclose(by_name.params, by_value.params, rtol=1e-12)
    assert by_name.bound == pytest.approx(by_value.bound, rel=1e-12)
    assert by_name.injectivity == "proved"


@pytest.mark.parametrize(
    ("matrix", "settings", "message"),
    [
        ("whitening", {}, "Write whitening:0.01"),
        ("whitening:0", {}, "positive ridge"),
        ("whitening:inf", {}, "positive ridge"),
        ("newton:0.1", {}, "cannot read 'newton:0.1'"),
        ("whitening:0.1", {"model": "mlp:2"}, "built-in linear model"),
        ("whitening:0.1", {"data": (X * 1e200, Y)}, "lost in rounding"),
        ("whitening:0.1", {"data": (np.ones((2, 9000)), [0, 1])}, "up to 8,192 features"),
    ],
)
def test_whitening_that_cannot_be_done(matrix, settings, message):
    with pytest.raises(pb.InputError, match=message):
        whitened(matrix, **settings)


def test_a_matrix_made_from_all_the_rows_plays_no_part_in_a_trained_centre():
    one, other = (whitened(f"whitening:{ridge}", split=0.25) for ridge in (0.25, 25))
    np.testing.assert_array_equal(one.initial_params, other.initial_params)
    assert not np.allclose(one.params, other.params)
