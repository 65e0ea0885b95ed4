import json
import subprocess
import sys

import pytest
import yaml

import ranking
from ranking import cli
from ranking.core.config.formats import FORMATS
from ranking.core.system.machine import gpu_count
from tests.support import logs
from tests.support.paths import ROOT

GROUPS = ("data", "features", "model", "cluster", "experiment")
MODELS = ", ".join(sorted(file.stem for file in (ROOT / "configs" / "model").glob("*.yaml")))
CHOICES = [
    f"{group}={file.stem}" for group in GROUPS for file in (ROOT / "configs" / group).glob("*.yaml")
]


@pytest.fixture
def composed(monkeypatch, tmp_path):
    """Gives the typed config that the command line would train with."""
    monkeypatch.chdir(tmp_path)
    configs = []
    monkeypatch.setitem(vars(ranking), "train", lambda c: configs.append(c) or {"eval": None})

    def compose(*overrides):
        assert cli.main(["train", *overrides]) == 0
        return configs.pop()

    return compose


def test_the_yaml_defaults_are_the_typed_defaults(composed, tmp_path):
    assert composed() == ranking.Config()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("choice", sorted(CHOICES))
def test_each_choice_of_each_group_composes(composed, choice):
    group, name = choice.split("=")
    path = ["data.train=somewhere"] if group == "data" and name != "synthetic" else []
    config = composed(choice, *path)
    is_default = name in ("synthetic", "criteo", "dcn_v2", "local")
    assert (config == ranking.Config()) == is_default


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_has_a_file_that_a_users_own_hydra_program_can_compose(name):
    file = ROOT / "configs" / "data" / f"{name}.yaml"
    assert yaml.safe_load(file.read_text()) == {"format": name}


def test_overrides_reach_the_typed_config(composed):
    config = composed(
        "data=tsv",
        "data.train=données/day=1/part_[0-9] (2).gz",
        "data.eval=[a,b]",
        "data.max_rows=1e6",
        "model.cross_rank=null",
        "optimizer.dense.schedule.warmup_steps=5",
        "run_dir=2024",
    )
    assert config.data.train == "données/day=1/part_[0-9] (2).gz"
    assert (config.data.eval, config.data.max_rows, config.run_dir) == (("a", "b"), 10**6, "2024")
    assert config.model.cross_rank is None
    assert config.optimizer.dense.schedule.warmup_steps == 5
    assert config.optimizer.embedding.schedule.warmup_steps == 0


no_gpu = pytest.mark.skipif(gpu_count() > 0, reason="this machine has a GPU")
MISTAKES = [
    ("trainer.epoch=2", "unknown key trainer.epoch. Did you mean trainer.epochs?"),
    ("epochs=2", "Did you mean trainer.epochs?"),
    ("+trainer.speed=2", "unknown key trainer.speed"),
    ("model=dlrm model.cross_layers=2", "model.cross_layers does not apply"),
    ("model=dcn", f"model is 'dcn'; expected one of: {MODELS}"),
    ("framework=jax", "framework is 'jax'; expected torch or keras"),
    ("trainer.epochs=0", "trainer.epochs is 0; expected a whole number (at least 1) or null"),
    ("trainer.global_batch_size=big", "trainer.global_batch_size is 'big'; expected auto or"),
    ("optimizer.embedding.name=lamb", "expected sgd or adagrad or rowwise_adagrad or adam"),
    ("data.shuffle=maybe", "data.shuffle is 'maybe'; expected true or false"),
    ("epochs", "cannot read 'epochs'"),
    ("model.top_mlp=[8", "cannot read 'model.top_mlp=[8'"),
    ("seed=${nothing}", "nothing"),
    ("seed=1,2", "Write a list as key=[a,b]"),
    ("data=tsv", "data=tsv needs data.train"),
    ("data=tsv data.train=day_*.gz", "data.train: no data file matches 'day_*.gz'"),
    ("data=tsv data.train=a.tsv data.eval=b.tsv", "data.eval: no data file matches 'b.tsv'"),
    ("data.train=a.tsv", "data.train is set, but data=synthetic reads no files. Add data=tsv"),
    (f"features.multi_hot_sizes=[{','.join('1' * 25)}]", "multi_hot_sizes has 25 sizes for 26"),
    (f"features.vocab_sizes=[{','.join('9' * 25)}]", "features.vocab_sizes has 25 sizes for 26"),
    ("features.vocab_sizes=2000000000", "the embeddings need"),
    ("data.class_weights=[1]", "expected two weights"),
    ("data.collate_fn=nowhere.f", "data.collate_fn: cannot import nowhere.f"),
    ("model=null", "model is null"),
    ("model.top_mlp=[1e9]", "at most 65536"),
    (f"run_dir={'x' * 300}", "name too long"),
    ("resume=true", "resume=true needs run_dir"),
    ("run_dir=a.tsv", "is a file"),
    ("cluster.num_workers=3 trainer.global_batch_size=2", "only 2 lanes"),
    pytest.param("cluster.use_gpu=true", "cluster.use_gpu=true needs 1 GPU", marks=no_gpu),
]


@pytest.mark.parametrize(("overrides", "message"), MISTAKES)
def test_a_mistake_exits_2_with_one_message(tmp_path, monkeypatch, capsys, overrides, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ranking.commands.train._run", lambda *_: pytest.fail("it started"))
    logs.write_tsv(tmp_path / "a.tsv", logs.raw_rows(5))
    assert cli.main(["train", *overrides.split()]) == 2
    error = capsys.readouterr().err
    assert error.startswith("error: ")
    assert message in error
    assert len(error.splitlines()) <= 3
    assert [file.name for file in tmp_path.iterdir()] == ["a.tsv"]


def modules_after(code, cwd):
    """The top-level modules of a new interpreter that has run the code, and what it printed."""
    report = "import sys; print(*{name.split('.')[0] for name in sys.modules})"
    script = f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{code}\n{report}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split()), done


@pytest.mark.processes
def test_a_mistake_is_refused_before_ray_or_a_framework_is_imported(tmp_path):
    code = "from ranking.cli import main; assert main('train data=tsv data.train=x'.split()) == 2"
    assert not modules_after(code, tmp_path)[0] & {"ray", "torch", "tensorflow"}


@pytest.mark.parametrize(("framework", "own"), [("torch", "torch"), ("keras", "tensorflow")])
@pytest.mark.processes
def test_a_run_in_process_is_quiet_and_imports_only_its_framework(tmp_path, framework, own):
    overrides = f"train experiment=smoke cluster.num_workers=0 framework={framework}".split()
    code = f"from ranking.cli import main; assert main({overrides}) == 0"
    modules, done = modules_after(code, tmp_path)
    assert modules & {"ray", "torch", "tensorflow"} == {own}
    assert done.stderr == ""
    (run,) = tmp_path.glob("*/*")
    assert run.parent.name == "runs"
    assert yaml.safe_load((run / "config.yaml").read_text())["framework"] == framework
    assert f"{json.loads((run / 'metrics.json').read_text())['eval']['auc']:.4f}" in done.stdout


@pytest.mark.processes
def test_the_torch_step_needs_only_torch_numba_numpy_and_arrow(tmp_path):
    modules, _ = modules_after("import ranking.torch_backend.learner", tmp_path)
    assert not modules & {
        "ray",
        "tensorflow",
        "hydra",
        "omegaconf",
        "safetensors",
        "rich",
        "psutil",
    }


@pytest.mark.parametrize("program", [[str(ROOT / "train.py")], ["-m", "ranking", "train"]])
@pytest.mark.processes
def test_help_is_short(program):
    done = subprocess.run(
        [sys.executable, *program, "--help"], capture_output=True, text=True, cwd=ROOT
    )
    assert done.returncode == 0
    assert f"model: {MODELS}" in done.stdout
    assert len(done.stdout.splitlines()) < 30
