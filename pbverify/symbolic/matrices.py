"""A `Chain` as a matrix expression, nested as the chain rule would write it."""

from functools import reduce

from pbverify.algebra.ratio import Ratio
from pbverify.rules.expr import IDENTITY, Expr, as_vector, node
from pbverify.symbolic.display import Display, add
from pbverify.symbolic.elimination import Chain

_Product = tuple[Ratio, list[Expr]]  # a scalar times a product of matrices


def chain_matrix(display: Display, chain: Chain, scale: Ratio) -> Expr:
    """diag(`scale`) times the chain's matrix."""
    algebra, one = display.algebra, Ratio.of(1)
    # Each port's output, as a sum. A sum's output waits for the left half of its outer product,
    # and so keeps the right half beside each term.
    outputs: list[list[tuple[Ratio, _Product]]] = []

    def scaled(weight: Ratio, port: int | None) -> list[_Product]:
        if not weight:
            return []
        scalar, vector = algebra.split(weight)
        if port is not None and chain.letters[port] == algebra.ones:
            left = as_vector(display(vector))
            return [
                (scalar * s, [node("outer", left, as_vector(display(right))), *matrices])
                for right, (s, matrices) in outputs[port]
            ]
        diagonal = [] if vector == 1 else [node("diag", display.vector(vector))]
        products = [(one, [])] if port is None else [product for _, product in outputs[port]]
        return [(scalar * s, [*diagonal, *matrices]) for s, matrices in products]

    def plus(direct: Ratio, weights: tuple[Ratio, ...]) -> list[_Product]:
        onward = [product for j, weight in enumerate(weights) for product in scaled(weight, j)]
        plain, grouped = scaled(direct, None), _grouped(display, onward)
        options = ([*plain, *onward], [*plain, *grouped])
        return min(options, key=lambda products: display.length(_total(display, products)))

    for letter, entry, links in zip(chain.letters, chain.entries, chain.links, strict=True):
        if letter == algebra.ones:
            inputs = [(entry, None), *((link, j) for j, link in enumerate(links))]
            halves = [(algebra.split(weight), j) for weight, j in inputs if weight]
            outputs.append([(v, product) for (s, v), j in halves for product in scaled(s, j)])
        else:
            inner = plus(entry, links)
            scalar, matrices = inner[0] if len(inner) == 1 else (one, [_total(display, inner)])
            outputs.append([(one, (scalar, [display(letter), *matrices]))])
    return _total(display, plus(scale, tuple(-scale * out for out in chain.exits)))


def _grouped(display: Display, products: list[_Product]) -> list[_Product]:
    """The sum as one product, with the first scalar and any common last matrix taken out."""
    if len(products) < 2:
        return products
    scalar, first = products[0]
    shared = first[-1:] if all(matrices[-1:] == first[-1:] for _, matrices in products) else []
    rest = [(s / scalar, matrices[: len(matrices) - len(shared)]) for s, matrices in products]
    if any((s.numerator / scalar.numerator).denominator != 1 for s, _ in products):
        return products  # dividing by the first scalar would make a pole
    return [(scalar, [_total(display, rest), *shared])]


def _total(display: Display, products: list[_Product]) -> Expr:
    terms = []
    for scalar, matrices in products:
        first, *others = matrices or [IDENTITY]
        negative, head = display.term(scalar, first)
        terms.append((negative, reduce(Expr.__matmul__, others, head)))
    return add(terms)
