import inspect
import re

import pytest

import ranking
from ranking.core.config.settings import Config, InspectConfig, PlanConfig, PrepareConfig
from ranking.core.config.typed import flatten, plain
from tests.support.manual import PAGES
from tests.support.paths import ROOT


def test_the_configuration_page_has_every_key_and_no_other():
    configs = (Config(), InspectConfig(), PlanConfig(), PrepareConfig())
    keys = {key for config in configs for key in flatten(plain(config))}
    keys = {re.sub(r"^optimizer\.\w+\.", "", key) for key in keys}
    text = (ROOT / "docs" / "configuration.md").read_text().split("## The run")[1]
    first_cells = re.findall(r"^\| (`[^|]+)\|", text, re.MULTILINE)
    assert {key for cell in first_cells for key in re.findall("`([^`]+)`", cell)} == keys


def test_the_python_page_has_every_public_name_and_argument():
    text = (ROOT / "docs" / "python.md").read_text()
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", text))))
    public = {
        name: getattr(package, name)
        for package in (ranking, ranking.data)
        for name in package.__all__
    }
    functions = filter(inspect.isfunction, [*public.values(), ranking.TrainedModel.predict])
    arguments = {name for function in functions for name in inspect.signature(function).parameters}
    assert (public.keys() | arguments) - words == {"self"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_source_files_that_the_manual_names_exist():
    text = " ".join(page.read_text() for page in PAGES)
    named = set(re.findall(r"`(\w+/[\w/]+\.py)\b", text))
    assert named
    folders = (ROOT, ROOT / "ranking")
    assert {name for name in named if not any((f / name).exists() for f in folders)} == set()
