import json
import math
import re
import runpy
import tomllib
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import pbverify as pb
from pbverify.cli import main
from pbverify.models.image_features import ImageMap, image_features, parse_image_maps

RECORDS = Path(__file__).parents[2] / "examples" / "records"
FAMILY = runpy.run_path(str(RECORDS / "family.py"))
ORIENTED = runpy.run_path(str(RECORDS / "oriented_family.py"))
NETWORKS = runpy.run_path(str(RECORDS / "oriented.py"))


def test_the_family_has_the_size_that_was_registered():
    assert FAMILY["size"]() == 200_317_711_941_120
    assert ORIENTED["size"]() == 378_639_720_906_240


def test_selections_are_counted_as_they_would_be_listed():
    kinds = [{"cells": (1, 2, 3), "weight": (1, 2)}, {"cells": (4, 5)}]
    maps = [values for options in kinds for values in product(*options.values())]
    listed = [chosen for count in (1, 2, 3) for chosen in combinations(maps, count)]
    assert FAMILY["selections"](kinds, 3) == len(listed)


def in_family(maps):
    listed = [
        ImageMap(kind, **dict(zip(options, values, strict=True)))
        for kind, options in FAMILY["MAPS"].items()
        for values in product(*options.values())
    ]
    shared = {name: getattr(maps[0], name) for name in FAMILY["SHARED"]}
    members = [replace(one, **shared) for one in listed]
    return (
        len(maps) <= FAMILY["MOST_MAPS"]
        and all(value in FAMILY["SHARED"][name] for name, value in shared.items())
        and list(maps) == [one for one in members if one in maps]
    )


@pytest.mark.parametrize("path", sorted(RECORDS.glob("*.toml")), ids=lambda path: path.stem)
def test_a_record_chooses_from_the_family_and_pays_for_all_of_it(path):
    run = tomllib.loads(path.read_text())
    assert run["normalize"] == "none"
    assert not {"seed", "prior", "intercept", "split", "delta"} & set(run)
    if run["model"].startswith("oriented.py:"):
        assert run["candidates"] == ORIENTED["size"]()
        options = NETWORKS[run["model"].partition(":")[2].upper()]
        assert all(value in ORIENTED["OPTIONS"][name] for name, value in options.items())
        assert set(run["sigma"].values()) <= set(FAMILY["WIDTHS"])
    else:
        assert run["candidates"] == FAMILY["size"]()
        assert in_family(parse_image_maps(run["model"]))
        assert not in_family(parse_image_maps(run["model"].replace("angles=12", "angles=13")))
        assert run["sigma"] in FAMILY["WIDTHS"]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("pixels", 0.15230455387),
        ("gradients", 0.04446367619),
        ("corners", 0.14192344508),
        ("wavelets", -0.51804890930),
        ("scattering", -0.04728417276),
    ],
)
def test_the_registered_maps_still_compute_what_they_did(kind, expected):
    """Changing a member after the data were seen would be a choice that nobody paid for."""
    image = np.sin(np.arange(784.0) ** 1.3)[None] ** 2
    maps = parse_image_maps(f"{kind}(cells=3, gamma=0.5, deskew=1, stretch=0.5, contrast=0.5)")
    found = image_features(maps, image)[0]
    assert found @ np.cos(np.arange(len(found))) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist"])
def test_a_record_in_small_mode(name, capsys):
    """On digits, with coarser maps than the record's, which an 8 x 8 image could not fill."""
    path = RECORDS / f"{name}.toml"
    model = tomllib.loads(path.read_text())["model"]
    maps = re.sub(r"corners\(cells=3, angles=12", "corners(cells=1, angles=4", model)
    maps = re.sub(r"cells=[79], angles=\d+", "cells=4, angles=8", maps)
    small = ["--data", "digits", "--model", maps, "--steps", "60", "--set", "K=60"]
    small += ["--batch-size", "600", "--seed", "0", "--json"]
    assert main(["certify", str(path), *small]) == 0
    cert = json.loads(capsys.readouterr().out)
    assert cert["injectivity"] == "proved"
    assert cert["terms"]["confidence"] > math.log(FAMILY["size"]())
    assert cert["empirical_risk"] < cert["bound"] < 0.7


def test_the_smooth_network_in_small_mode_trains_both_layers():
    run = {"rule": "h = h - eta*(1 - 0.7*k/K)*grad(h)", "sigma": {"filters": 6, "readout": 2}}
    model = runpy.run_path(str(RECORDS / "network.py"))["convolutional"](
        channels=4, kernel=3, cells=2, gain=4, gamma=0.5, even=True, side=8
    )
    images, labels = load_digits(return_X_y=True)
    data, hyper = (images[:100] / 16, labels[:100]), {"eta": 1, "K": 3}
    cert = pb.certify(run["rule"], model, data, hyper, 3, run["sigma"], volume="probe", seed=0)
    assert cert.injectivity == "checked" and cert.bound is not None
    for layer, weights in cert.params.items():
        assert abs(weights - cert.initial_params[layer]).max() > 1e-3


def test_the_record_network_in_small_mode_trains_both_layers():
    run = tomllib.loads((RECORDS / "mnist-network.toml").read_text())
    small = {"channels": 4, "scales": (1,), "cells": 3, "side": 8}
    model = NETWORKS["network"](**NETWORKS["MNIST"] | small)
    images, labels = load_digits(return_X_y=True)
    settings = {name: run[name] for name in ("start", "sigma", "stages", "batch_size")}
    hyper = run["hyper"] | {"K": 30, "eta": 3}
    cert = pb.certify(run["rule"], model, (images / 16, labels), hyper, 30, seed=0, **settings)
    assert cert.empirical_risk < cert.bound < 0.9
    for layer, weights in cert.params.items():
        assert abs(weights - cert.initial_params[layer]).max() > 1e-2
