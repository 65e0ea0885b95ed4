import re

import pytest

from ranking.core.config.settings import Config, InspectConfig, PlanConfig, PrepareConfig
from ranking.core.config.typed import flatten, plain
from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_configuration_page_has_every_key_and_no_other():
    configs = (Config(), InspectConfig(), PlanConfig(), PrepareConfig())
    keys = {key for config in configs for key in flatten(plain(config))}
    keys = {re.sub(r"^optimizer\.\w+\.", "", key) for key in keys}
    text = (ROOT / "docs" / "configuration.md").read_text().split("## The run")[1]
    first_cells = re.findall(r"^\| (`[^|]+)\|", text, re.MULTILINE)
    assert {key for cell in first_cells for key in re.findall("`([^`]+)`", cell)} == keys


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
