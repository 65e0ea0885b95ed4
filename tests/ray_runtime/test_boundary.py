"""Nothing outside `ranking/ray_runtime/` uses what Ray does not offer in public."""

import ast
import pkgutil
from functools import cache

import pytest

from tests.support.paths import ROOT

PACKAGE = ROOT / "ranking"


def is_hidden(name):
    return name.startswith("_") and not name.endswith("__")


def is_internal(dotted):
    return dotted.startswith("ray.train.v2") or any(map(is_hidden, dotted.split(".")))


def imported_from_ray(tree):
    """Dotted names, by the name that the file knows each under."""
    names = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
    return {name: dotted for name, dotted in names.items() if dotted.split(".")[0] == "ray"}


@cache
def hidden_members_of_ray():
    """Of the classes whose objects Ray hands out, and so may reach a file that imports no Ray."""
    import ray.data
    import ray.train

    classes = (ray.data.Dataset, ray.data.DataIterator, ray.data.DataContext, ray.ObjectRef)
    return {name for cls in classes for name in dir(cls) if is_hidden(name)}


def internal_uses(source):
    tree = ast.parse(source)
    imported = imported_from_ray(tree)
    uses = {dotted for dotted in imported.values() if is_internal(dotted)}
    nodes = list(ast.walk(tree))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {n.attr for n in nodes if isinstance(n, ast.Attribute) and type(n.ctx) is ast.Store}
    of_ray = hidden_members_of_ray()
    for node in nodes:
        if isinstance(node, ast.Attribute):
            text = ast.unparse(node)
            is_own = node.attr in own and text.count(".") == 1
            is_rays = text.startswith("ray.") or (node.attr in of_ray and not is_own)
            if is_rays and is_internal(text):
                uses.add(text)
        elif isinstance(node, ast.ClassDef):
            members = {getattr(part, "name", getattr(part, "attr", "")) for part in ast.walk(node)}
            for base in map(ast.unparse, node.bases):
                if base in imported or base.startswith("ray."):
                    inherited = dir(pkgutil.resolve_name(imported.get(base, base)))
                    uses |= {f"{base}.{name}" for name in members & {*inherited} if is_hidden(name)}
    return uses


def test_only_ray_runtime_uses_rays_internals():
    files = [file for file in PACKAGE.rglob("*.py") if file.parent.name != "ray_runtime"]
    assert len(files) > 100
    uses = {str(file.relative_to(ROOT)): internal_uses(file.read_text()) for file in files}
    assert {file: names for file, names in uses.items() if names} == {}


@pytest.mark.parametrize(
    ("source", "use"),
    [
        ("from ray._private.state import state", "ray._private.state.state"),
        ("def late():\n import ray.data._internal", "ray.data._internal"),
        ("from ray.train.v2 import api", "ray.train.v2.api"),
        ("from ray.train.utils import _in_worker", "ray.train.utils._in_worker"),
        ("import ray\nray._raylet", "ray._raylet"),
        ("rows.iterator()._iter_batches()", "rows.iterator()._iter_batches"),
        (
            "from ray.data import DataIterator as It\nclass A(It):\n def _iter_batches(self): ...",
            "It._iter_batches",
        ),
    ],
)
def test_each_kind_of_use_is_found(source, use):
    assert use in internal_uses(source)
