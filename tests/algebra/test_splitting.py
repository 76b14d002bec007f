"""The walk, on sets of whole numbers that are split at given points."""

from pbverify.algebra.splitting import Splitter

WHOLE = frozenset(range(-3, 4))


def splitter(**more):
    def read(part, cuts):
        return cuts[1:], cuts[0] if cuts else None

    def assume(part, cut, sign):
        return frozenset(n for n in part if (n > cut) - (n < cut) == sign)

    return Splitter(read, lambda *_: (-1, 0, 1), assume, lambda part: not part, **more)


def test_the_leaves_cover_the_whole_in_order_and_none_is_empty():
    leaves = [sorted(part) for part, _ in splitter().leaves((WHOLE, (0, 2)))]
    assert leaves == [[-3, -2, -1], [0], [1], [2], [3]]


def test_solved_ties_come_last():
    walk = splitter(solve=lambda part, cut: [part & {cut}])
    leaves = [sorted(part) for part, _ in walk.leaves((WHOLE, (0,)))]
    assert leaves == [[-3, -2, -1], [1, 2, 3], [0]]


def test_a_walk_that_is_left_resumes_with_what_was_added():
    walk = splitter()
    first, _ = next(walk.leaves((WHOLE, (0,))))
    walk.add([frozenset({9})], ())
    assert first.union(*(part for part, _ in walk.leaves())) == WHOLE | {9}
    assert not walk.pending
