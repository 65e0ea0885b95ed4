"""The manual's commands, in order, in one folder with small stand-ins for the files they name."""

import gzip
import re
import shlex
import shutil
from pathlib import Path

import keras  # noqa: F401  (on Torch, before a command in Keras makes it take TensorFlow)
import pytest

from ranking import cli
from tests.support import logs
from tests.support.manual import PAGES
from tests.support.paths import ROOT

PROGRAMS = {
    "ranking ": "",
    "python train.py": "train",
    "scripts/run": "train",
    "scripts/submit-job http://HEAD:8265": "train",
}
# A cluster, a download or tens of gigabytes. Only their keys and values are checked.
ELSEWHERE = re.compile(
    r"HEAD|s3:|downloads|/terabyte|train .*experiment=(mlperf|garden|bars|criteo_x4)\w*(?<!small)\b"
)


def commands():
    for page in PAGES:
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
            for line in block.replace("\\\n", " ").splitlines():
                if program := next(filter(line.startswith, PROGRAMS), None):
                    words = shlex.split(PROGRAMS[program] + line[len(program) :], comments=True)
                    yield words, bool(ELSEWHERE.search(f"{' '.join(words)} {program}"))


def shortened(words):
    """In this process, and for a few steps."""
    limits = {"cluster.num_workers": 0} if words[0] in ("train", "prepare") else {}
    if words[0] == "train":
        limits |= {"trainer.max_steps": 2, "data.max_rows": 1000}
    if "hydra/sweeper=optuna" in words:
        limits["hydra.sweeper.n_trials"] = 2
    words = [re.sub(r"^data.eval_rows=.*", "data.eval_rows=100", word) for word in words]
    kept = [word for word in words if word.partition("=")[0] not in limits]
    return [*kept, *(f"{key}={value}" for key, value in limits.items())]


@pytest.mark.slow
def test_the_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample = ROOT / "data" / "sample.tsv"
    Path("data").mkdir()
    for name in ("data/sample.tsv", "train.txt", "valid.tsv", "small.txt"):
        shutil.copy(sample, name)
    for name in ("day_0.gz", "day_1.gz"):
        Path(name).write_bytes(gzip.compress(sample.read_bytes()))
    unlabelled = [["Id", *logs.header()[1:]], *([f"{n}", *logs.raw_rows(1)[0][1:]] for n in (7, 8))]
    Path("test.csv").write_text(logs.as_text(unlabelled, ","))
    rows = "".join(f"{n % 2},{n},9.5,c{n % 7},s{n % 3}\n" for n in range(200))
    Path("log.csv").write_text(f"bought,age,price,city,site\n{rows}")
    preset = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/results.md").read_text(), re.DOTALL)[1]
    Path("presets/experiment").mkdir(parents=True)
    Path("presets/experiment/wide.yaml").write_text(preset)

    ran = set()
    for words, is_elsewhere in commands():
        assert cli.main([*words, "--cfg", "job"] if is_elsewhere else shortened(words)) == 0, words
        ran.update(() if is_elsewhere else words[:1])
    assert ran == {
        "train",
        "inspect",
        "prepare",
        "plan",
        "evaluate",
        "predict",
        "export",
        "compare",
    }
    assert Path("submission.csv").read_text().startswith(('"Id","probability"', "Id,probability"))
