"""A loop's matrices as expressions, nested as the chain rule would write them."""

from pbverify.algebra.ratio import Ratio
from pbverify.rules.expr import ZERO, Expr, as_vector, node
from pbverify.symbolic.display import Display, add
from pbverify.symbolic.loops import Chain

_Product = tuple[Ratio, list[Expr]]  # a scalar times a product of matrices


def polynomial_matrix(display: Display, polynomial: Ratio, operator: Ratio) -> Expr:
    terms = polynomial.collect(operator.variables).items()
    degrees = {sum(power.terms[0][1].values()): coefficient for power, coefficient in terms}
    return _total(display, [(degrees[n], [display(operator)] * n) for n in sorted(degrees)])


def schur_complements(display: Display, blocks: list[list[Chain]]) -> list[Expr]:
    """Matrices whose determinants multiply to the block matrix's: A, then D - C @ inv(A) @ B."""
    one = Ratio.of(1)
    rows = [
        [chain_matrix(display, chain, one, identity=i == j) for j, chain in enumerate(row)]
        for i, row in enumerate(blocks)
    ]
    found = []
    while rows:
        (pivot, *top), *others = rows
        found.append(pivot)
        rows = [
            [_less(x, left, pivot, above) for x, above in zip(row, top, strict=True)]
            for left, *row in others
        ]
    return found


def _less(entry: Expr, left: Expr, pivot: Expr, above: Expr) -> Expr:
    if ZERO in (left, above):
        return entry
    is_added = left.op == "neg"
    through = (left.args[0] if is_added else left) @ node("inv", pivot) @ above
    return add([(False, entry)] * (entry is not ZERO) + [(not is_added, through)])


def chain_matrix(display: Display, chain: Chain, scale: Ratio, identity: bool = True) -> Expr:
    """diag(`scale`) times the chain's matrix, with or without its I."""
    algebra, one = display.algebra, Ratio.of(1)
    # Each Y_i of the chain, as a sum of products. Where Y_i is a sum over coordinates, it ends up
    # in outer(a, b), and only b is known yet: that is kept beside each product.
    outputs: list[list[tuple[Ratio, _Product]]] = []

    def scaled(weight: Ratio, aux: int | None) -> list[_Product]:
        if not weight:
            return []
        scalar, vector = algebra.split(weight)
        if aux is not None and chain.operators[aux] == algebra.ones:
            left = as_vector(display(vector))
            return [
                (scalar * s, [node("outer", left, as_vector(display(right))), *matrices])
                for right, (s, matrices) in outputs[aux]
            ]
        diagonal = [] if vector == 1 else [node("diag", display.vector(vector))]
        products = [(one, [])] if aux is None else [product for _, product in outputs[aux]]
        return [(scalar * s, [*diagonal, *matrices]) for s, matrices in products]

    def plus(direct: Ratio, weights: tuple[Ratio, ...]) -> list[_Product]:
        onward = [product for j, weight in enumerate(weights) for product in scaled(weight, j)]
        plain, grouped = scaled(direct, None), _grouped(display, onward)
        options = ([*plain, *onward], [*plain, *grouped])
        return min(options, key=lambda products: display.length(_total(display, products)))

    for operator, entry, links in zip(chain.operators, chain.entries, chain.links, strict=True):
        if operator == algebra.ones:
            inputs = [(entry, None), *((link, j) for j, link in enumerate(links))]
            halves = [(algebra.split(weight), j) for weight, j in inputs if weight]
            outputs.append([(v, product) for (s, v), j in halves for product in scaled(s, j)])
        elif not (inner := plus(entry, links)):
            outputs.append([])
        else:
            scalar, matrices = inner[0] if len(inner) == 1 else (one, [_total(display, inner)])
            outputs.append([(one, (scalar, [display(operator), *matrices]))])
    return _total(display, plus(scale * int(identity), tuple(-scale * out for out in chain.exits)))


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
    return add(display.matrix_product(*product) for product in products)
