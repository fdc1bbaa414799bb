"""The manual agrees with the code."""

import re

import pytest
import yaml

from agent.keeper import pauses
from lobesctl.cli import COMMANDS
from lobesctl.planner.registry import Budget, Card, ModelEntry, Shape, shipped
from lobesctl.planner.settings import LaneSettings, Settings
from lobesctl.project import DOCS, ROOT
from tests.support.planning import plan

PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
REFERENCE = (DOCS / "inventory.md").read_text()


def rows(heading, page=REFERENCE):
    """The table under a heading, by its first cell."""
    section = page.split(f"## {heading}\n")[1].split("\n## ")[0]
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


def test_every_command_is_described():
    page = (DOCS / "commands.md").read_text()
    assert [name for name in COMMANDS if not re.search(rf"(`|lobesctl ){name}\b", page)] == []


def test_the_readme_leads_to_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(re.findall(r"\((docs/[\w-]+\.md)", PAGES[0].read_text()))


def test_the_stored_formats_are_listed_with_their_newest_versions():
    listed = rows("What stays compatible", (DOCS / "architecture.md").read_text())
    names = {path: "secrets.json" if path.startswith(".secrets") else path.rpartition("/")[2] for path in listed}
    stored = (path for path in ROOT.glob("tests/formats/v*/*") if path.suffix in (".json", ".db", ".lock"))
    samples = sorted(stored, key=lambda path: int(path.parent.name[1:]))
    assert {names[path]: f"v{row[1]}" for path, row in listed.items()} == {
        sample.name: sample.parent.name for sample in samples
    }


def test_the_architecture_names_only_modules_that_exist():
    named = set(re.findall(r"`([\w/]+\.py)`", (DOCS / "architecture.md").read_text()))
    assert named
    assert [name for name in named if not any(ROOT.glob(name)) and not any(ROOT.glob(f"[!.]*/**/{name}"))] == []


def test_the_keepers_pauses_are_as_described():
    sentence = re.search(r"the pauses are (.*?), and its health", (DOCS / "fleet.md").read_text(), re.DOTALL)[1]
    told = [int(count) * {"s": 1, "min": 60}[unit] for count, unit in re.findall(r"(\d+)\s(s|min)", sentence)]
    assert (0, *told) == pauses.PAUSES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
