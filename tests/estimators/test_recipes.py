"""The recipes in the docs print what the docs say."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text(encoding="utf-8")
RECIPES = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])


@pytest.mark.parametrize("title", RECIPES)
def test_recipe_prints_the_output_shown(title, capsys):
    code, displayed = re.findall(r"```\w+\n(.*?)```", RECIPES[title], re.DOTALL)
    exec(code, {})
    assert capsys.readouterr().out == displayed


@pytest.mark.parametrize(
    ("known", "typed", "expected"),
    [
        (["Hill Farm Road", "Farm Hill Road"], "Farm Hill Road", 1),
        (["Anna Alma Smith", "Alma Anna Smith"], "alma  anna smith", 1),
        (["Cafe Nord", "Café Noël"], "Cafe\u0301 Noe\u0308l", 1),
        (["Strasser", "Straße"], "STRASSE", 1),
        (["Valve DN 25", "Valve DN 50"], "Valve DN 50", 1),
        (["QX 7", "QX"], "QX", 1),
        (["Мост Банк", "北山商店"], "北山商店", 1),
        (["", "QX"], "", None),
    ],
)
def test_the_name_recipe_prefers_the_equal_name(known, typed, expected, capsys):
    code = re.findall(r"```python\n(.*?)```", RECIPES["Match names"], re.DOTALL)[0]
    exec(re.sub(r"(?m)^(known|typed) = .*$", "", code), {"known": known, "typed": [typed]})
    assert capsys.readouterr().out == f"{typed} -> {expected and known[expected]}\n"
