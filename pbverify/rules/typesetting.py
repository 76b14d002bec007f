"""A rule and its formulas as lines of LaTeX that fit a page."""

from pbverify.rules.expr import COMPARISONS, PI, Expr, Kind, fold, nodes
from pbverify.rules.latex import symbols, to_latex
from pbverify.rules.printing import abbreviations, next_names, spelled_call
from pbverify.rules.rule import Rule

_LINE = 38  # the width of a page, in the units below
_WIDTHS = {"*": 0, "@": 0, "/": 0, "^": 0, "grad": 3, "hess": 3, "logdet": 6, "diag": 4, "log": 3}


class Typesetter:
    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.drawn = symbols(rule.names)
        self.definitions: list[str] = []
        self._parts: dict[Expr, str] = {}

    def own(self, symbol: str) -> str:
        """A symbol of the theorem's, marked if the rule has the same one."""
        constants = [r"\pi"] * (PI in nodes(*self.rule.updates.values()))
        return rf"{symbol}_{{\ast}}" if symbol in (*self.drawn.values(), *constants) else symbol

    def _short(self, expr: Expr, before_step: bool) -> dict[Expr, str]:
        """The parts that have a symbol of their own."""
        short = {
            part: f"{{{self.drawn[text[5:-1]]}}}^{{+}}"
            for part, text in (next_names(self.rule) if before_step else {}).items()
        }
        for part in nodes(expr):
            if part.op == "smoothness":
                text = abbreviations(self.rule, part)[part]
                short[part] = symbols([text])[text]
        return short

    def in_one_line(self, expr: Expr) -> str:
        return to_latex(expr, self.drawn, self._short(expr, before_step=True))

    def __call__(self, expr: Expr, before_step: bool = True) -> str:
        """`expr`, with any part too long for a line named in `definitions`."""
        short = self._short(expr, before_step)
        widths = dict.fromkeys(short, 1)

        def width(part: Expr, _: object) -> int:
            args = [a for a in spelled_call(part)[1] if a in widths] or list(part.args)
            while (total := _WIDTHS.get(part.op, 1) + sum(widths[a] for a in args)) > _LINE:
                longest = max(args, key=widths.__getitem__)
                if longest not in self._parts:
                    letter = {Kind.MATRIX: "A", Kind.VECTOR: "w", Kind.SCALAR: "c"}[longest.kind]
                    self._parts[longest] = rf"\mathsf{{{letter}}}_{{{len(self._parts) + 1}}}"
                    tex = to_latex(longest, self.drawn, short)
                    tex = rf"\mathbf{{1}}\!\left[{tex}\right]" if longest.op in COMPARISONS else tex
                    self.definitions.append(f"{self._parts[longest]} &= {tex}")
                short[longest], widths[longest] = self._parts[longest], 1
            return total

        fold(expr, width, widths)
        return to_latex(expr, self.drawn, short)

    def take_definitions(self) -> list[str]:
        taken, self.definitions, self._parts = self.definitions, [], {}
        return taken

    def statements(self) -> list[str]:
        lines = []
        for target, value in self.rule.statements:
            tex, symbol = self(value, before_step=False), self.drawn[target]
            is_rate = self.rule.flow and target in self.rule.state
            left = (
                rf"\frac{{\mathrm{{d}}{symbol}}}{{\mathrm{{d}}t}} &="
                if is_rate
                else rf"{symbol} &\leftarrow"
            )
            lines += [*self.take_definitions(), f"{left} {tex}"]
        return lines


def quantity(rule: Rule) -> str:
    return r"\operatorname{div}" if rule.flow else r"\log\left|\det J_k\right|"
