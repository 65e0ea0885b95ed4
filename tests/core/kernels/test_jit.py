import pytest

from ranking.core.kernels import jit


@pytest.mark.parametrize(
    "statement",
    [
        "from pack.inner.used import step",
        "from pack.inner import used",
        "from pack.inner import (\n    other,\n    used as renamed,\n)",
        "from pack.inner import (  # noqa (a comment)\n    used,\n)",
        "from .inner import used",
        "import os, pack.inner.used as renamed",
        "import pack.inner.used",
        "from pack.inner import step",
        "if True:\n    from pack import between",
    ],
)
def test_kernels_are_compiled_anew_when_a_module_that_they_use_changes(
    tmp_path, monkeypatch, statement
):
    files = {
        "kernels.py": statement,
        "between.py": "from pack import kernels\nfrom pack.inner import used",
        "inner/__init__.py": "from .used import step",
        "inner/used.py": "step = 1",
        "unused.py": "",
    }
    monkeypatch.setattr(jit, "_ROOT", tmp_path)

    def cache_after(changes):
        for name, text in changes.items():
            (tmp_path / "pack" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "pack" / name).write_text(text)
        jit._read_module.cache_clear()
        return jit._cache_dir("pack.kernels")

    before = cache_after(files)
    assert cache_after({"unused.py": "step = 2"}) == before
    assert cache_after({"inner/used.py": "step = 2"}) != before
