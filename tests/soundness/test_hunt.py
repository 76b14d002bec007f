"""A slice of the hunt for wrong certificates."""

from benchmarks.hunt import Group, attempt, hunt

STALLS = 14, 18  # under a guard that does nothing near 0, these certify 0.083 on 12 rows


def test_no_certificate_is_wrong():
    groups = [Group("nesterov", "rest", "auto"), Group("weight_decay", "random", "trace")]
    found = [*hunt(groups, 12), *hunt([Group("heavy_ball", "staged", "auto")], 2)]
    found += [attempt(Group("rmsprop", "random", "auto"), index) for index in STALLS]
    assert {run["outcome"] for run in found} == {"right", "refused"}
    # The floor on prior + volume is the last guard, and must not be the one that is needed.
    assert not any("terms sum to" in run.get("reason", "") for run in found)
