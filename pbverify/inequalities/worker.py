"""The search runs in a process of its own.

Only that can be stopped in the middle of a long call into FLINT, from any thread. It also keeps
Arb's working precision, which is global, apart from the caller's.
"""

import faulthandler
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace

from pbverify.inequalities.result import Conclusion
from pbverify.inequalities.statement import read

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
# The limit is on processor time where the system has such a timer, so that a busy machine gives
# the same verdicts. The clock then only stops a search that gets almost no share of a processor.
_HAS_TIMER = hasattr(signal, "setitimer")
_CLOCK_FACTOR = 20 if _HAS_TIMER else 1
_ANSWER = "answer "
ROUND_COUNT = 7


def decide_within(
    statement: str, given: Sequence[str], seconds: float, progress: Callable[[int], None]
) -> Conclusion:
    """`progress` is told the number of each round that ends without a verdict."""
    last, complaint = Conclusion("unknown", "no proof or counterexample was found."), ""
    rounds, start = 0, time.monotonic()
    command = [sys.executable, "-c", _START, *(os.path.abspath(entry) for entry in sys.path)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT) as child:
        assert child.stdin and child.stdout
        try:
            with suppress(BrokenPipeError), child.stdin:  # its exit status will tell
                child.stdin.write(json.dumps([statement, given, seconds]).encode())
            for line in (raw.decode(errors="replace") for raw in child.stdout):
                if not (line.startswith(_ANSWER) and line.endswith("}\n")):
                    complaint = line.strip()[:200] or complaint
                    continue
                is_final, fields = line.removeprefix(_ANSWER).split(" ", 1)
                last = Conclusion(**json.loads(fields))
                if is_final == "True":
                    return last
                progress(rounds := rounds + 1)
            status = child.wait()
        finally:
            child.kill()
    timed_out = _HAS_TIMER and status == -signal.SIGPROF
    if timed_out or time.monotonic() - start >= seconds * _CLOCK_FACTOR:
        return replace(last, reason=f"the time limit of {seconds:g} s ran out; {last.reason}")
    cause = complaint or f"exit status {status}"
    return Conclusion("unknown", f"the search stopped early ({cause}).")


def _answer(judgement: Conclusion, is_final: bool = False) -> None:
    sys.stdout.buffer.write(f"{_ANSWER}{is_final} {json.dumps(asdict(judgement))}\n".encode())
    sys.stdout.buffer.flush()


def serve() -> None:
    """Answer the one request on standard input, with a line for each round of the search."""
    statement, given, seconds = json.load(sys.stdin)
    # Both limits end the process from outside the interpreter, and hold if the caller is killed.
    faulthandler.dump_traceback_later(seconds * _CLOCK_FACTOR, exit=True)
    if _HAS_TIMER:
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
        signal.setitimer(signal.ITIMER_PROF, max(seconds - time.process_time(), 1e-3))
    from pbverify.inequalities.decision import decide

    sys.setrecursionlimit(5_000)
    _answer(decide(read(statement, given), ROUND_COUNT, _answer), is_final=True)
