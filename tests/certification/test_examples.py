import runpy
from pathlib import Path

import numpy as np
import pytest

import pbverify as pb

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("library", ["flax", "equinox"])
def test_a_library_network_is_certified_with_no_matrix(library):
    cert = runpy.run_path(str(EXAMPLES / f"{library}_network.py"))["main"](steps=2, seed=0)
    assert (cert.injectivity, cert.settings["volume"]) == ("checked", "solve")
    assert cert.empirical_risk < cert.bound < 1


def test_the_own_network_example_takes_images():
    model = runpy.run_path(str(EXAMPLES / "own_network.py"))["model"]
    data = np.random.default_rng(0).normal(size=(20, 784)), np.arange(20) % 10
    cert = pb.certify("gd", model, data, {"eta": 1}, 0, {"hidden": 0.1, "output": 2.0}, seed=0)
    assert cert.params["hidden"].std() == pytest.approx(0.1, rel=0.02)
    assert cert.params["output"].std() == pytest.approx(2, rel=0.1)
