"""The search runs in a process of its own.

Only that can be stopped in the middle of a long call into FLINT, from any thread. It also keeps
Arb's working precision, which is global, apart from the caller's.
"""

import faulthandler
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace

from pbverify.inequalities.result import Judgement
from pbverify.inequalities.statement import read

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


def decide_within(statement: str, given: Sequence[str], seconds: float) -> Judgement:
    try:
        child = subprocess.run(
            [sys.executable, "-c", _START, *(os.path.abspath(entry) for entry in sys.path)],
            input=json.dumps([statement, given, seconds]).encode(),
            capture_output=True,
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired as expired:
        last = _last_answer(expired.stdout or b"")
        if last.verdict != "unknown":
            return last
        return replace(last, reason=f"the time limit of {seconds:g} s ran out; {last.reason}")
    if child.returncode != 0:
        lines = child.stderr.decode(errors="replace").strip().splitlines()
        cause = lines[-1][:200] if lines else f"exit status {child.returncode}"
        return Judgement("unknown", f"the search stopped early ({cause}).")
    return _last_answer(child.stdout)


def _last_answer(output: bytes) -> Judgement:
    *lines, _unfinished = output.split(b"\n")
    if not lines:
        return Judgement("unknown", "no proof or counterexample was found.")
    return Judgement(**json.loads(lines[-1]))


def _answer(judgement: Judgement) -> None:
    print(json.dumps(judgement.to_dict()), flush=True)


def serve() -> None:
    """Answer the one request on standard input, with a line for each round of the search."""
    from pbverify.inequalities.decision import decide

    statement, given, seconds = json.load(sys.stdin)
    faulthandler.dump_traceback_later(seconds + 1, exit=True)  # in case the parent was killed
    sys.setrecursionlimit(5_000)
    _answer(decide(read(statement, given), progress=_answer))
