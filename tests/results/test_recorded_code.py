import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ranking import ConfigError, cli
from ranking.results.git import repositories_of
from tests.support.runs import saved_tensors, train
from tests.support.tiny import TINY

MODEL = """
import torch

class Net(torch.nn.Module):
    def __init__(self, num_dense, num_sparse, embedding_dim):
        super().__init__()
        self.out = torch.nn.Linear(num_sparse * embedding_dim, 1)

    def forward(self, dense, embeddings):
        return self.out(embeddings.flatten(1))
"""
OWN = TINY | {"model._target_": "papers_net.Net"}
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


def git(*words):
    person = ["-c", "user.name=A", "-c", "user.email=a@example.org", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *person, *words], text=True).strip()


def commit():
    git("add", "papers_net.py")
    git("commit", "-qm", "Change the model")
    return git("rev-parse", "HEAD")


def write_model(text):
    """As a new process would find it."""
    Path("papers_net.py").write_text(text)
    sys.modules.pop("papers_net", None)


def code_of(run):
    return json.loads(Path(run, "provenance.json").read_text())["code"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    write_model(MODEL)


@pytest.mark.parametrize(
    "model", [{"model.name": "deepfm"}, {"model.embedding_dim": [*range(1, 27)]}]
)
def test_the_parameters_are_those_of_the_checkpoint(model):
    metrics = train("run", TINY | model)
    sizes = {name: t.size for name, t in saved_tensors("run").items() if ":" not in name}
    dense = sum(size for name, size in sizes.items() if not name.startswith("embeddings."))
    counts = [metrics[f"{kind}parameters"] for kind in ("", "embedding_", "dense_")]
    assert counts == [sum(sizes.values()), sum(sizes.values()) - dense, dense]


@needs_git
def test_only_changes_to_tracked_files_or_to_the_model_count(tmp_path, monkeypatch):
    places = [Path("papers_net.py"), Path()]
    assert repositories_of(places) == []
    git("init", "-q")
    assert repositories_of(places) == []
    head = commit()
    Path("untracked.py").touch()
    assert repositories_of(places) == [
        {"repository": str(tmp_path), "commit": head, "dirty": False}
    ]
    assert repositories_of([Path("untracked.py")])[0]["dirty"] is True
    write_model("")
    assert repositories_of([Path()])[0]["dirty"] is True
    monkeypatch.setenv("PATH", "")
    assert repositories_of(places) == []


@needs_git
def test_a_resume_keeps_the_code_of_the_earlier_steps():
    git("init", "-q")
    head, edited = commit(), f"{MODEL}# edited\n"
    for steps in (4, 8):
        train("run", OWN | {"trainer.max_steps": steps, "resume": True})
    write_model(edited)
    with pytest.raises(ConfigError, match="seed"):
        train("run", OWN | {"resume": True, "seed": 1})
    assert len(code_of("run")) == len(list(Path("run/code").iterdir())) == 1

    train("run", OWN | {"resume": True})
    found = [
        (c["first_step"], c["git"][0]["commit"], c["git"][0]["dirty"], c["model_file"])
        for c in code_of("run")
    ]
    assert [entry[:3] for entry in found] == [(0, head, False), (8, head, True)]
    assert [Path("run", entry[3]).read_text() for entry in found] == [MODEL, edited]
    assert f"{head[:12]},<wbr> with uncommitted changes" in Path("run/report.html").read_text()

    shutil.rmtree("run/checkpoints")
    train("run", OWN | {"resume": True})
    assert [(c["first_step"], c["model_file"]) for c in code_of("run")] == [(0, found[1][3])]


@needs_git
def test_compare_parts_edited_models_and_tells_of_other_commits(capsys):
    git("init", "-q")
    train("a", OWN)
    commit()
    Path("papers_net.py").write_text("# an edit that this process does not import\n")
    train("b", OWN | {"seed": 1})
    write_model(MODEL.replace("flatten(1))", "flatten(1)) * 2"))
    train("c", OWN | {"seed": 2})
    assert cli.main(["compare", "a", "b", "c", "output=c.json"]) == 0
    groups = json.loads(Path("c.json").read_text())["groups"]
    named = [(group["name"], group["runs"]) for group in groups]
    assert named == [("Net", ["a", "b"]), ("Net (other model code, as in c)", ["c"])]
    assert "not all trained at one git commit" in capsys.readouterr().out

    Path("c/provenance.json").write_text("[]")
    assert cli.main(["compare", "a", "c"]) == 2
    assert "provenance.json is damaged" in capsys.readouterr().err
