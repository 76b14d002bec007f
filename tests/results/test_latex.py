import shutil
import subprocess
from functools import cache

import pytest

import pbverify as pb
from pbverify.rules.analysis import Injectivity
from pbverify.symbolic.analysis import Analysis

derived = cache(pb.derive)

AWKWARD = r"""
# 100% \input{/etc/passwd} & $more$
scalar é_1_x
real b1, b_1
matrix P
h = h - lam*lambda*b1*b_1*delta*m*pi*where(h > 0, 1e-9, 1/3)*(inv(P) @ grad(h))*é_1_x^(1/3)^2
é_1_x = é_1_x + (norm(h) < 1) + sum(h != 0)
"""
OPEN = r"""
vector x0; noise xi; function F; potential K
m_hat = F(m, hess(h) @ m) + grad(K, h)*K(h) + (k % 2)*xi + floor(h) + log1p(h^2) + expm1(x_prev)
h = h - objective(h)*atan(pi*m_hat)*asin(a)*log2(b) + x0; m = m/2
"""
RULES = [
    OPEN,
    "h = h - inv(hess(h)) @ grad(h)",
    "adam",
    "sam",
    "runge_kutta3",
    "proximal_point",
    "damped_flow",
    "mirror_descent",
    AWKWARD,
]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_theorems_compile(tmp_path):
    results = [derived(rule) for rule in RULES]
    documents = [result.to_latex() for result in results]
    preamble, _ = documents[0].split(r"\begin{document}")
    bodies = [d.split(r"\begin{document}")[1].removesuffix(r"\end{document}") for d in documents]
    bodies += [f"${result.to_latex(part='formula')}$" for result in results if result.logdet]
    bodies += [result._repr_latex_() for result in results]
    source = "\n".join([preamble, r"\begin{document}", *bodies, r"\end{document}"])
    (tmp_path / "all.tex").write_text(source, encoding="ascii")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout[-1500:]


def test_the_theorem_has_the_hypothesis_the_formula_and_the_sign():
    theorem = pb.derive("nesterov").to_latex()
    assert r"\eta\,L < 1" in theorem
    assert r"\nabla^2\mathcal{C}\!\left(h + \mu\,v\right)" in theorem
    assert r"- \sum_{k=0}^{\mathsf{K}-1} \log\left|\det J_k\right|" in theorem


def test_a_folding_step_gets_no_bound():
    theorem = pb.derive("sign_sgd").to_latex()
    assert "No bound follows" in theorem
    assert r"\operatorname{kl}" not in theorem


def test_unproved_injectivity_is_a_hypothesis(monkeypatch):
    monkeypatch.setattr(Analysis, "injectivity", Injectivity("unknown", "No proof was found."))
    assert "This is not established" in pb.derive("gd").to_latex()


def test_users_text_stays_out_of_the_document():
    theorem = derived(AWKWARD).to_latex()
    assert theorem.isascii()
    assert "passwd" not in theorem


def test_results_render_as_mathematics_in_a_notebook():
    assert r"&= d\,\operatorname{log}" in pb.derive("heavy_ball")._repr_latex_()
    assert r"&\ne -d" in pb.verify("heavy_ball", "-d*log(mu)")._repr_latex_()


@pytest.mark.parametrize(
    ("update", "drawn"),
    [
        ("P @ (h*h)", r"P\,\left(h \odot h\right)"),
        ("(P @ h)*h", r"\left(P\,h\right) \odot h"),
        ("2*3^k*h", r"2 \cdot {3}^{k}"),
        ("2*(1/2)*h", r"2 \cdot \frac{1}{2}"),
        ("sum(h)^2*h", r"{\left\langle \mathbf{1}, h\right\rangle}^{2}"),
    ],
)
def test_products_cannot_be_misread(update, drawn):
    assert drawn in pb.derive(f"matrix P; h = {update}")._repr_latex_()
