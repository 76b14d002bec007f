"""The README's commands, and the Python blocks of every page, run as they are written."""

import doctest
import re
import shlex
from pathlib import Path

import pytest

from pbverify.cli import main
from pbverify.rules.parse import parse_rule

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def pages_with(language):
    chosen = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


@pages_with("python")
def test_python_blocks(page, scratch):
    names = {"__name__": "page"}
    for block in blocks(page, "python"):
        if "import torch" in block:
            pytest.importorskip("torch")
        exec(compile(block, page.name, "exec"), names)
    for name, value in names.items():
        if name.startswith("test_"):
            value()


@pages_with("pycon")
def test_interactive_blocks(page):
    text = "\n".join(blocks(page, "pycon"))
    example = doctest.DocTestParser().get_doctest(text, {}, page.name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0


@pages_with("rule")
def test_rule_blocks(page):
    assert all(parse_rule(block).state for block in blocks(page, "rule"))


@pytest.mark.parametrize(
    "line",
    [
        line
        for block in blocks(ROOT / "README.md", "sh")
        for line in block.splitlines()
        if line.startswith("pbverify ")
    ],
)
def test_readme_commands(line, scratch):
    stated = re.search(r"# exits (\d)", line)
    assert main(shlex.split(line, comments=True)[1:]) == (int(stated[1]) if stated else 0)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
