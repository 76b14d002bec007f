"""A step as a composition of simpler steps, so that a long splitting method needs no long proof."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

from pbverify.rules.domain import requirements
from pbverify.rules.expr import Expr, names_in, nodes, substitute
from pbverify.rules.rule import Rule


def stages(rule: Rule) -> list[Rule]:
    """Rules on the same state that, run in order, make the step.

    What `rule` assumes of the state need not hold between stages, so they do not assume it.
    """
    if rule.flow or rule.implicit or _has_guard(rule):
        return [rule]
    leaves = [rule.before(v) for v in rule.state]
    kept = tuple(a for a in rule.assumptions if rule.state.keys().isdisjoint(names_in(a)))
    found = []
    for outputs, inputs in pairwise([*_cuts(rule), leaves]):
        renamed = dict(zip(inputs, leaves, strict=True))
        updates = {v: substitute(x, renamed) for v, x in zip(rule.state, outputs, strict=True)}
        found.append(replace(rule, updates=updates, temporaries={}, assumptions=kept))
    return found[::-1] if len(found) > 1 else [rule]


def composed(rule: Rule, updates: Mapping[str, Expr]) -> dict[str, Expr]:
    """`updates`, applied after the explicit step `rule`."""
    images = {rule.before(v): update for v, update in rule.updates.items()}
    return {v: substitute(update, images) for v, update in updates.items()}


def _has_guard(rule: Rule) -> bool:
    """Whether a part of the step may be undefined at states where the whole is defined."""
    parts = nodes(*rule.updates.values())
    return any(part.op == "where" and requirements(*part.args[1:]) for part in parts)


def _cuts(rule: Rule) -> Iterator[list[Expr]]:
    """From the end backwards, values through which alone the state reaches the rest of the step.

    Each list has one value for each state variable, and of its kind.
    """
    cut = [rule.updates[v] for v in rule.state]
    yield cut
    depth = {rule.before(v): 0 for v in rule.state}  # of the parts that depend on the state
    for part in nodes(*cut):
        if below := [depth[arg] for arg in part.args if arg in depth]:
            depth[part] = 1 + max(below)
    frontier = dict.fromkeys(cut)
    if len(frontier) < len(cut) or not frontier.keys() <= depth.keys():
        return
    while (deepest := max(frontier, key=depth.__getitem__)).args:
        del frontier[deepest]
        frontier |= dict.fromkeys(arg for arg in deepest.args if arg in depth)
        if len(frontier) == len(cut) and any(part.args for part in frontier):
            fresh = (part for part in frontier if part not in cut)
            earlier = [part if part in frontier else next(fresh) for part in cut]
            if [part.kind for part in earlier] == [part.kind for part in cut]:
                yield (cut := earlier)
