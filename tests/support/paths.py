"""Where the checkout and its stored fixtures are."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests" / "stored"
FORKED_WORKERS = ROOT / "tests" / "support" / "forked_workers"
