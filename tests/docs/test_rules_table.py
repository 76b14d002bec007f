"""docs/rules.md is generated: python -m tests.docs.test_rules_table > docs/rules.md"""

from pathlib import Path

import pbverify as pb
from pbverify.loading import builtin_names

HEAD = """# Built-in rules

Each is a text file in [the notation](notation.md), and `pbverify derive NAME` prints it with its
inverse. This table is generated from them. For a flow, the formula is the divergence. The last
column has the [properties](properties.md) that are proved.

| Name | Rule | log\\|det J\\| | Injective | Properties |
|---|---|---|---|---|"""


def page():
    rows = [HEAD]
    for name in builtin_names():
        result = pb.derive(name)
        lines = result.rule.splitlines()
        rule = "<br>".join(line[2:] if line[0] == "#" else f"`{line}`" for line in lines)
        properties = ", ".join(result.properties).replace("_", "-")
        verdict = f"if `{result.condition}`" if result.condition else result.injective
        rows.append(f"| `{name}` | {rule} | `{result.logdet}` | {verdict} | {properties} |")
    return "\n".join(rows) + "\n"


def test_the_page_shows_what_is_derived_today():
    assert (Path(__file__).parents[2] / "docs" / "rules.md").read_text(encoding="utf-8") == page()


if __name__ == "__main__":
    print(page(), end="")
