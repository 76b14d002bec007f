"""What a staged run says of itself in a certificate."""

from pbverify.certification.certificate import Assumption
from pbverify.staged.instalments import Instalments

_HANDED = "Each is handed only copies of the run before its kick, and the certified weights."

NOT_NEEDED = Assumption(
    "Training is one-to-one.", "not needed", "The staged start asks nothing of the training."
)
KICKED = Assumption(
    "The certified weights are those of the training with its kicks.",
    "proved",
    "Gaussian noise is added to the weights between stages and after the last step, and the "
    "optimiser starts at rest. The bound does not cover the same run without that noise.",
)
BY_CONSTRUCTION: tuple[Assumption, ...] = (
    Assumption("No guess saw a later kick.", "proved", _HANDED),
)
OF_USERS_CODE = (
    Assumption(
        "The training keeps no hidden state, so no guess saw a later kick.",
        "assumed",
        f"{_HANDED} Two stretches of the run were replayed and agreed, which cannot catch all.",
    ),
    Assumption(
        "The loss reads nothing that was learned, but the weights.",
        "assumed",
        "A table, a statistic or a tensor that is trained outside params would void the bound.",
    ),
)
FROZEN = Assumption(
    "The frozen parameters and the buffers never saw these rows.",
    "assumed",
    "They keep the values that you gave, and are part of the model.",
)
LEARNED_OUTSIDE = (
    "The loss of fixed weights changed during training, so it reads something that is learned "
    "outside them. All that the model learns must be among the floats of params."
)
REMEDIES = {
    "volume": "Training forgets too much of its start, or is too erratic to rehearse: try a larger "
    "sigma, a smaller step size or fewer steps, or leave them out to have them tuned."
}


def stages(plan: Instalments, unit: float) -> str:
    """`unit` is the length of a step: 1, or a flow's time."""
    times = ", ".join(f"{time * unit:.7g}" for time in plan.times)
    if not plan.stages:
        return "the whole start is one kick, and nothing is trained"
    return (
        f"the start is handed out in {len(plan.times)} kicks, at {times}\n"
        f"with its rehearsals, it makes {plan.steps_in_all / plan.times[-1]:.1f} times its steps"
    )
