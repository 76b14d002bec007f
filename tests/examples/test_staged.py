import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("loop", {"sigma": 4.0, "steps": 60}),
        ("flax", {"sigma": 0.5, "steps": 60, "hyper": {"eta": 0.01}}),
        ("torch", {"sigma": 0.5, "steps": 60}),
    ],
)
def test_a_staged_example_beats_a_guess(name, settings):
    if name == "torch":
        pytest.importorskip("torch")
    main = runpy.run_path(str(EXAMPLES / f"staged_{name}.py"))["main"]
    cert = main(stages="quick", seed=0, **settings)
    assert cert.empirical_risk < cert.bound < 0.9


def test_fine_tuning_trains_the_block_and_keeps_its_batch_norm():
    torch = pytest.importorskip("torch")
    example = runpy.run_path(str(EXAMPLES / "fine_tune.py"))
    torch.manual_seed(0)
    block, x = (
        example["Block"](4, 4).eval().requires_grad_(False),
        torch.randn(200, 4, 2, 2).numpy(),
    )
    cert = example["certify"](block, (x, (x[:, 0, 0, 0] > 0).astype(int)), steps=4, seed=0)
    assert cert.bound is not None
    assert (cert.params["0.bn1.weight"] == 1).all()
    assert (cert.params["0.conv1.weight"] != cert.initial_params["0.conv1.weight"]).any()
