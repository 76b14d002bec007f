"""What a record's own first and last state say, where a replay did not arrive at exactly them.

Training that amplifies rounding ends elsewhere on other hardware. All but the volume term can be
worked out again from the state alone.
"""

from contextlib import suppress

from pbverify.certification import second_opinion
from pbverify.certification.certificate import Refusal
from pbverify.certification.chooser import Chooser
from pbverify.certification.dynamics.base import Ending
from pbverify.certification.plan import Draw
from pbverify.certification.precision import own_jax_settings
from pbverify.certification.request import Request
from pbverify.certification.scoring import score
from pbverify.certification.setup import set_up
from pbverify.certification.store.freezing import Arrays
from pbverify.certification.store.journal import NO_JOURNAL
from pbverify.certification.store.record import Record
from pbverify.certification.task import no_progress
from pbverify.check import Opinion


def on_stored_state(request: Request, chooser: Chooser, record: Record, state: Arrays) -> Opinion:
    stated, seed = record["certificate"], record["run"]["seed"]
    with own_jax_settings(), suppress(Refusal, LookupError, ValueError):
        ledger = record["found"]["ledger"] if record.get("found") else {}
        (setup,) = set_up(request, chooser.models(request), seed, NO_JOURNAL, no_progress)
        setup = chooser.complete(setup)
        dynamics, plan, space = setup.dynamics, setup.plan(), setup.dynamics.space
        plan = plan.tuned(chooser.tuning(dynamics, plan)) if state else plan
        first, last = (
            {v: state[when if v == space.weights else f"{when}.{v}"] for v in space.shapes}
            for when in ("initial", "final")
        )
        ending = Ending(0, first, last, stated["terms"]["volume"], ledger=ledger)
        pair = {pair[0].given == stated["settings"]["sigma"]: pair for pair in plan.pairs}[True]
        best = score(dynamics, Draw(seed, 0, *pair), ending, plan.total)
        others = list(setup.other_choices.values())
        return second_opinion.on_bound(setup.task, plan, best, others, stated)
    return Opinion("unchecked", "The stored state could not be scored.")
