import sys
from concurrent.futures import ThreadPoolExecutor

from flint import ctx

from pbverify.bounds import kl_inverse
from pbverify.precision import working_precision


def test_threads_neither_see_nor_leave_one_anothers_precision():
    def work(bits):
        with working_precision(bits):
            return kl_inverse(0.1, 0.05), ctx.prec

    before, interval, wanted = ctx.prec, sys.getswitchinterval(), range(10, 210)
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            nested = list(pool.map(work, wanted))
            plain = set(pool.map(kl_inverse, [0.1] * 200, [0.05] * 200))
    finally:
        sys.setswitchinterval(interval)
    assert ctx.prec == before
    assert nested == [(kl_inverse(0.1, 0.05), bits) for bits in wanted]
    assert plain == {kl_inverse(0.1, 0.05)}
