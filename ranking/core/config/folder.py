"""Where the YAML files are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[2]


def config_dir() -> Path:
    """Inside the package where it is installed, and beside it in a checkout."""
    installed = _PACKAGE / "configs"
    return installed if installed.is_dir() else _PACKAGE.parent / "configs"
