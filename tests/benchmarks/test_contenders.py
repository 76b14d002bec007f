"""A comparison of times means something only if both sides compute the same thing."""

import jax
import numpy as np
import pytest

from benchmarks.contenders import certified, make_setup, plain


def test_the_plain_loop_trains_as_the_certified_run_does():
    rows = np.random.default_rng(0).normal(size=(40, 3)) / 3, np.arange(40) % 10
    with jax.enable_x64(True):
        setup = make_setup(rows, "linear", "gd", batch_size=20)
        final = certified(setup, 3, "trace")[0]()["h"].reshape(3, 10)
        for by_output in (False, True):
            (layer,) = plain(setup, "gd", 3, by_output)[0]()
            assert (layer["h"].T if by_output else layer["h"]) == pytest.approx(final, abs=1e-12)
