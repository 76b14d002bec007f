import json
import os
import subprocess
import sys

import pytest

# Neither the rows nor a batch divide among three devices.
PROGRAM = """
import numpy as np, pbverify as pb
x = np.random.default_rng(0).normal(size=(103, 3))
data = x, x[:, 0] > 0
settings = dict(start="staged", steps=12, sigma=1.0, batch_size=25, seed=0, stages="quick")
found = [
    pb.certify("gd", "linear", data, {"eta": 0.5}, shuffle=how, **settings).terms["volume"]
    for how in ("once", "epoch")
]
print(found)
"""


def test_several_devices_give_the_terms_of_one():
    shared = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"},
        capture_output=True,
        text=True,
    )
    assert shared.returncode == 0, shared.stderr
    exec(PROGRAM, names := {})
    assert names["found"][0] != names["found"][1]
    assert json.loads(shared.stdout) == pytest.approx(names["found"], abs=1e-3)
