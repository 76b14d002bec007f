import copy
import pickle

import pytest

import pbverify as pb

RESULTS = {
    "derive": lambda: pb.derive("heavy_ball"),
    "traced": lambda: pb.derive("optax:adam"),
    "proved": lambda: pb.verify("gd", "logdet(I - eta*hess(h))"),
    "refuted": lambda: pb.verify("heavy_ball", "-d*log(mu)"),
    "property": lambda: pb.verify("leapfrog", property="symplectic"),
    "prove": lambda: pb.prove("x^2 >= 0"),
}


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("kind", RESULTS)
def test_a_result_can_be_copied_and_sent_to_another_process(kind, copied):
    result = RESULTS[kind]()
    early, text = copied(result), str(result)
    assert str(early) == str(copied(result)) == text
