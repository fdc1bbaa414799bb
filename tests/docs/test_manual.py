"""The manual agrees with the code."""

import re

import pytest
import yaml

from lobesctl.planner.registry import Budget, Card, ModelEntry, Shape, shipped
from lobesctl.planner.settings import LaneSettings, Settings
from lobesctl.project import DOCS, ROOT
from tests.support.planning import plan

PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
REFERENCE = (DOCS / "inventory.md").read_text()


def rows(heading):
    """The table under a heading, by its first cell."""
    section = REFERENCE.split(f"## {heading}\n")[1].split("\n## ")[0]
    cells = ([cell.strip().strip("`") for cell in line.split("|")[1:-1]] for line in section.splitlines())
    return {row[0]: row[1:] for row in [row for row in cells if row][2:]}


def test_every_variable_is_listed_with_its_default():
    listed = rows("Variables")
    assert set(listed) == {f"lobes_{name}" for name in Settings.__struct_fields__}
    defaults = Settings(**shipped().defaults)
    for name in Settings.__struct_fields__:
        if (value := getattr(defaults, name)) not in (None, (), {}):
            assert yaml.safe_load(listed[f"lobes_{name}"][0]) == value


def test_every_field_is_listed():
    assert set(rows("Lanes")) == set(LaneSettings.__struct_fields__)
    listed = rows("Your own models, cards and shapes").values()
    for (fields,), kind in zip(listed, (ModelEntry, Card, Shape, Budget), strict=True):
        assert set(re.findall(r"(\w+)`", f"{fields}`")) == set(kind.__struct_fields__) - {
            "name",
            "family",
            "measured_on",
        }


def test_cards_and_shapes_are_as_shipped():
    data = shipped()
    assert {name: row[1:] for name, row in rows("Cards").items()} == {
        name: [f"{card.ceiling:.2f}" if card.ceiling else "", card.shape, ", ".join(card.cannot_run)]
        for name, card in data.cards.items()
    }
    assert rows("Shapes") == {
        name: [", ".join(lane for lane in shape.lanes if data.slots[lane].task == "generate")]
        for name, shape in data.shapes.items()
    }


@pytest.mark.parametrize("example", re.findall(r"```yaml\n(.*?)```", REFERENCE, re.DOTALL), ids=["lanes", "additions"])
def test_the_examples_can_be_planned(example):
    group = yaml.safe_load(example)["lobes"]
    assert plan({name: group.get("vars", {}) | given for name, given in group["hosts"].items()}).hosts


def test_the_readme_shows_the_shipped_inventory():
    shown = re.search(r"```yaml\n(.*?)```", PAGES[0].read_text(), re.DOTALL)[1]
    assert shown in (ROOT / "inventory/hosts.yml").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
