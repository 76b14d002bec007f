"""Results in LaTeX: a rule's PAC-Bayes bound as a theorem, and a summary for notebooks."""

import textwrap
from collections.abc import Callable
from typing import NamedTuple

from pbverify.results.findings import Findings
from pbverify.results.prose import reading_lines
from pbverify.rules.analysis import Injectivity
from pbverify.rules.domain import requirements, switches
from pbverify.rules.expr import Expr, Kind, contains, nodes
from pbverify.rules.latex import escape, escape_in_mathematics
from pbverify.rules.typesetting import Typesetter, quantity
from pbverify.symbolic.assumptions import stated

_LINE = 100  # characters of prose in a notebook
_QUADRATIC = "the objective is quadratic"
_PREAMBLE = r"""\documentclass{article}
\usepackage{amsmath,amssymb,amsthm}
\newtheorem{theorem}{Theorem}
\allowdisplaybreaks
\begin{document}
% The theorem needs only amsmath, amssymb and a theorem environment."""


class _Words(NamedTuple):
    """Where the theorem for a flow differs from that for steps."""

    motion: str  # introduces the rule
    subject: str  # what the formula is about
    end: str  # the stopping time
    total: str  # of the formula over the run, which is minus the volume term


_STEPS = _Words(
    motion=r"Step $k = 0, \dots, \mathsf{K} - 1$ takes $\mathbf{x}_k$ to $\mathbf{x}_{k+1}$ by "
    r"these assignments in turn, where $\mathcal{C}$ may be that step's batch objective and a "
    r"superscript $+$ marks a value after the step:",
    subject=r"the Jacobian $J_k$ of step $k$ at $\mathbf{x}_k$",
    end=r"\mathsf{K}",
    total=r"\sum_{k=0}^{\mathsf{K}-1} \log\left|\det J_k\right|",
)
_FLOW = _Words(
    motion=r"The state follows, for $0 \le t \le \mathsf{T}$, the flow",
    subject=r"the field's divergence at $\mathbf{x}_t$",
    end=r"\mathsf{T}",
    total=r"\int_0^{\mathsf{T}} \operatorname{div} \, \mathrm{d}t",
)


def _aligned(lines: list[str], environment: str = "align*") -> str:
    return "\n".join(
        [rf"\begin{{{environment}}}", " \\\\\n".join(lines), rf"\end{{{environment}}}"]
    )


def notebook_summary(
    found: Findings, statement: Callable[[Typesetter], str], assumptions: list[str]
) -> str:
    """The rule, the line that `statement` sets, injectivity, and every caveat."""
    typeset, injectivity = Typesetter(found.rule), found.injectivity
    lines = [*typeset.statements(), statement(typeset), *typeset.take_definitions()]
    conditions = "".join(rf",\ {typeset(condition)}" for condition in injectivity.conditions)
    lines.append(rf"\text{{injective}} &: \text{{{injectivity.verdict}}}{conditions}")
    lines += typeset.take_definitions()
    remarks = {
        "where": [injectivity.proviso or ""],
        "remark": [injectivity.remark or "", found.mistraced or ""],
        "read as": reading_lines(found.rule),
        "assuming": assumptions,
        "warning": found.warnings,
    }
    for label, sentences in remarks.items():
        wrapped = [line for sentence in sentences for line in textwrap.wrap(sentence, _LINE)]
        starts = [rf"\text{{{label}}} &:", *[r"&\phantom{:}\ "] * len(wrapped)]
        lines += [
            f"{start} {escape_in_mathematics(x)}" for start, x in zip(starts, wrapped, strict=False)
        ]
    return f"$\\displaystyle {_aligned(lines, 'aligned')}$"


def formula_alone(found: Findings, formula: Expr) -> str:
    """For mathematics mode. What limits the formula beyond the rule's own text is a comment."""
    limits = found.with_caveats((_QUADRATIC,) * found.analysis.quadratic)
    comments = [f"% Assuming: {escape(x)}" for x in limits]
    comments += [f"% Warning: {escape(x)}" for x in found.warnings]
    return "\n".join([*comments, Typesetter(found.rule).in_one_line(formula)])


def theorem_document(found: Findings) -> str:
    typeset, injectivity = Typesetter(found.rule), found.injectivity
    words = _FLOW if found.rule.flow else _STEPS
    setting = f"{_setting(typeset)} {words.motion}"
    parts = [_PREAMBLE, r"\begin{theorem}", setting, _aligned(typeset.statements())]
    own = stated(found.rule, found.analysis.quadratic)  # which _hypotheses sets as mathematics
    further = [a for a in found.assumptions if a not in own]
    items = [_objective(found), *_constants(typeset), *_hypotheses(typeset, injectivity)]
    items += [f"Further: {escape(sentence.rstrip('.'))}." for sentence in further]
    listed = "\n".join(rf"\item {item}" for item in items)
    parts += ["Assume the following.", r"\begin{enumerate}", listed, r"\end{enumerate}"]
    parts.append(_density(typeset, words.subject, found.formula))
    remarks = [("Remark", injectivity.remark), ("Remark", found.obstacle)]
    if injectivity.verdict == "never":
        heading = "The step is not injective" if found.folds_only_in_places else "No bound follows"
        remarks.insert(0, (heading, injectivity.reason))
    else:
        parts.append(_bound(typeset, words.end, words.total))
    parts.append(r"\end{theorem}")
    remarks += [("Warning", warning) for warning in found.warnings]
    parts += [
        rf"\par\noindent\textbf{{{label}.}} {escape(text)}" for label, text in remarks if text
    ]
    return "\n".join([*parts, r"\end{document}"])


def _objective(found: Findings) -> str:
    if found.analysis.quadratic:
        return r"The objective $\mathcal{C}$ is quadratic."
    uses_hessian = any(contains(update, "hess") for update in found.rule.updates.values())
    times = "three times" if uses_hessian else "twice"
    return rf"The objective $\mathcal{{C}}$ is {times} continuously differentiable."


def _constants(typeset: Typesetter) -> list[str]:
    rule = typeset.rule
    meanings = {
        rule.vectors: "is a vector that does not depend on the state",
        rule.noises: "is drawn afresh at each step, independently of the sample and the start",
        tuple(rule.functions): r"is continuously differentiable, with Jacobian $\mathrm{D}$",
        rule.potentials: "is real and twice continuously differentiable",
    }
    return [
        f"${typeset.drawn[x]}$ {meaning}." for names, meaning in meanings.items() for x in names
    ]


def _setting(typeset: Typesetter) -> str:
    rule = typeset.rule
    state = ", ".join(typeset.drawn[variable] for variable in rule.state)
    scalars = [f"${typeset.drawn[v]}$" for v, kind in rule.state.items() if kind is Kind.SCALAR]
    spaces = r"in $\mathbb{R}^d$" + (f" but for the scalar {', '.join(scalars)}" if scalars else "")
    return (
        rf"Let the state $\mathbf{{x}} = ({state})$ have its components {spaces}, and let "
        rf"$\mathcal{{C}}$ be the training objective. Elementary functions act element-wise."
    )


def _hypotheses(typeset: Typesetter, found: Injectivity) -> list[str]:
    rule = typeset.rule

    def listed(comparisons: list[Expr]) -> str:
        texts = [f"${typeset(comparison)}$" for comparison in comparisons]
        names = [f"${line.replace('&', '', 1)}$" for line in typeset.take_definitions()]
        return ", ".join(texts) + (f", where {', '.join(names)}" if names else "")

    positive = ", ".join(typeset.drawn[h] for h in rule.hyperparameters if h not in rule.real)
    fixed = [a for a in rule.assumptions if not rule.reads_state(a)]
    along = [a for a in rule.assumptions if rule.reads_state(a)]
    items = []
    settings = [f"${positive} > 0$"] * bool(positive) + [listed(fixed)] * bool(fixed)
    settings += [f"${typeset.drawn[m]}$ is symmetric positive definite" for m in rule.matrices]
    if settings:
        items.append(f"The hyperparameters satisfy {'; '.join(settings)}.")
    if found.conditions:
        bounds = "".join(
            f", where ${typeset(part)}$ bounds the spectral norm of "
            + _hessian(typeset.drawn.get(part.value))
            for part in nodes(*found.conditions)
            if part.op == "smoothness"
        )
        items.append(f"At every step, {listed(list(found.conditions))}{bounds}.")
    if found.proviso:
        items.append(f"Further, {escape(found.proviso)}.")
    if found.verdict == "unknown":
        items.append(r"Each step is injective. \emph{This is not established for this rule.}")
    if (
        along
        or rule.implicit
        or requirements(*rule.updates.values())
        or switches(*rule.updates.values())
    ):
        region = f"satisfies {listed(along)} in every coordinate, and " if along else ""
        items.append(f"The run {region}stays where the rule is defined and differentiable.")
    return items


def _hessian(matrix: str | None) -> str:
    root = f"{{{matrix}}}^{{1/2}}" if matrix else ""
    return rf"${root}\nabla^2\mathcal{{C}}\,{root}$ everywhere"


def _density(typeset: Typesetter, subject: str, formula: Expr | None) -> str:
    rule = typeset.rule
    if formula is None:
        return rf"Write ${quantity(rule)}$ for the value given by {subject}."
    lines = [f"{quantity(rule)} &= {typeset(formula)}", *typeset.take_definitions()]
    scope = "" if rule.origin and rule.origin.dimension else ", in every dimension $d$,"
    return f"Then{scope} {subject} satisfies\n{_aligned(lines)}"


def _bound(typeset: Typesetter, end: str, volume: str) -> str:
    m, delta, start, prior = map(typeset.own, ("m", r"\delta", r"\rho", r"\pi"))
    start = rf"{{{start}}}_0" if start != r"\rho" else r"\rho_0"
    last = rf"\mathbf{{x}}_{{{end}}}"
    sample, risk = r"\mathcal{S}", r"\mathcal{L}"
    return rf"""Let the sample ${sample}$ consist of ${m}$ independent, identically distributed
examples. Let the loss lie in $[0, 1]$, and write ${risk}_{{{sample}}}$ and ${risk}$ for the
empirical and true risk of a state's weights. Let ${prior}$ be a density on the state that does
not depend on ${sample}$, and draw $\mathbf{{x}}_0$ from a density ${start}$. The objective, the
hyperparameters, ${end}$ and ${start}$ may depend on ${sample}$, but not on $\mathbf{{x}}_0$.
For any ${delta} \in (0, 1)$, the probability over ${sample}$ and $\mathbf{{x}}_0$ that the
assumptions hold and the following fails is at most ${delta}$:
\begin{{multline*}}
\operatorname{{kl}}\bigl({risk}_{{{sample}}}({last}) \,\big\|\, {risk}({last})\bigr) \\
\le \frac{{1}}{{{m}}} \left( \log\frac{{{start}(\mathbf{{x}}_0)}}{{{prior}({last})}}
- {volume} + \log\frac{{2\sqrt{{{m}}}}}{{{delta}}} \right).
\end{{multline*}}"""
