import re
from html.parser import HTMLParser

import pytest

from pbverify.loading import builtin_names, load_rule
from pbverify.report.latex import latex_summary
from pbverify.report.page import html_report
from pbverify.report.plots import figures

HOSTILE = '<script>alert("x")</script> & <img src=//example.org>'
HISTORY = {
    "step": [0, 5, 10],
    "risk": [0.9, 0.4, 0.2],
    "bound": [None, 0.6, 0.41],
    "prior": [0.0, 4.0, 9.0],
    "volume": [0.0, 2.0, 3.0],
}


def record(text="a note", **changes):
    certificate = {
        "bound": 0.40001,
        "empirical_risk": 0.2,
        "m": 1000,
        "delta": 0.05,
        "terms": {"prior": 9.0, "volume": 3.0, "confidence": 6.0},
        "assumptions": [{"statement": text, "grade": "proved", "evidence": text}],
        "advice": text,
        "warnings": [text],
    }
    return {
        "certificate": certificate,
        "rule": "h = h - eta*grad(h)",
        "formula": "logdet(I - eta*hess(h))",
        "story": [["Data", text], [text, text]],
        "risk_name": "error",
        "history": None,
        "versions": {text: text},
    } | changes


def tags(page):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(page)
    return found


def test_the_guarantee_is_a_sentence_with_the_bound_rounded_up():
    sentence = "With probability 0.95, the true error of the trained model is at most <b>0.401</b>."
    assert sentence in html_report(record())


def test_the_page_needs_nothing_from_outside():
    found = tags(html_report(record(history=HISTORY)))
    sources = [
        value for _, given in found for key, value in given.items() if key in ("src", "href")
    ]
    assert [source[:5] for source in sources] == ["data:", "data:"]
    assert "math" in dict(found)


@pytest.mark.parametrize("rule", [f"h = h/2  # {HOSTILE}", HOSTILE])
def test_users_text_stays_text(rule):
    page = html_report(record(HOSTILE, rule=rule, formula=None))
    assert not {"script", "img"} & set(dict(tags(page)))
    assert "&lt;script&gt;" in page


def test_a_refusal_shows_its_reason_and_no_bound():
    refused = {"bound": None, "reason": "Step 3 <folds>.", "assumptions": []}
    page = html_report(record(certificate=refused))
    assert "Step 3 &lt;folds&gt;." in page
    assert "With probability" not in page


def test_no_latex_command_is_left_untypeset():
    from pbverify import derive

    rules = [*builtin_names(), "h_é = where(h_é > 0, h_é, tanh(h_é)) - sum(abs(h_é))/d"]
    for rule in rules:
        page = html_report(record(rule=load_rule(rule).text, formula=derive(rule).logdet))
        assert not re.findall(r"\\[a-z_]+", page), rule


def test_the_figures_hold_the_history():
    drawn = figures(HISTORY)
    assert list(drawn["terms"].axes[0].lines[1].get_ydata()) == HISTORY["volume"]
    assert "Diagnostic" in drawn["risk"].axes[0].get_title(loc="left")


def test_the_page_has_what_a_paper_needs():
    run = {"data": {"digests": {"features": "abc123"}}, "models": None, "code": None}
    page = html_report(record(run=run))
    for part in ("abc123", "pbverify recheck FOLDER --model", "arXiv:2209.02525", "inequality"):
        assert part in page


def test_latex_keeps_the_users_text_as_text():
    text = r"50% \input{x} & a_b é"
    latex = latex_summary(
        record(text, certificate=record(text)["certificate"] | {"injectivity": "proved"})
    )
    assert r"50\% \textbackslash{}input\{x\} \& a\_b" in latex
    assert latex.isascii() and r"\input" not in latex
    assert "at most $0.401$" in latex and r"\begin{tabular}" in latex
