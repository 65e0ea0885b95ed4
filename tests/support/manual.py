"""The pages of the manual."""

from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
