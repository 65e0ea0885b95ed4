"""A TorchRec that is missing or mismatched gets a command, after which it is accepted."""

import re
import shlex
import sys

import pytest

from ranking import cli
from ranking.core.errors import ConfigError
from ranking.training import torchrec_install
from ranking.training.torchrec_install import RELEASE, TORCH, check_torchrec
from tests.support.paths import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="TorchRec runs only on Linux")

CPU = {"torch": "2.13.0+cpu", "torchrec": "1.8.0", "fbgemm-gpu-cpu": "1.8.0"}
GPU = {"torch": "2.13.1", "torchrec": "1.8.0", "fbgemm-gpu": "1.8.0"}


def pretend(patch, installed, gpus):
    patch.setattr(torchrec_install, "_version", installed.get)
    patch.setattr(torchrec_install, "gpu_count", lambda: gpus)


def run_pip(commands, installed):
    for command in commands.split(" && "):
        python, _, _, action, *words = shlex.split(command)
        assert python == sys.executable
        build = f"+{words[-1].rpartition('/')[2]}" if "--index-url" in words else ""
        for name, _, version in (word.partition("==") for word in words):
            if action == "uninstall":
                installed.pop(name, None)
            elif name in CPU | GPU:
                installed.setdefault(name, version + build)
                if name == "torch":
                    installed[name] = version + build
                if name == "torchrec" and "--no-deps" not in words:
                    installed["fbgemm-gpu"] = version


@pytest.mark.parametrize(
    ("installed", "gpus", "fault", "mended"),
    [
        ({"torch": "2.13.0+cpu"}, 0, "torchrec is not installed", CPU),
        ({"torch": "2.13.1"}, 1, "torchrec is not installed", GPU),
        ({"torch": "2.13.1"}, 0, "torchrec is not installed", CPU | {"torch": "2.13.1"}),
        (CPU | {"torchrec": "1.7.0"}, 0, "needs torchrec 1.8, and 1.7.0 is", CPU),
        (CPU | {"fbgemm-gpu-cpu": "1.9.0"}, 0, "needs fbgemm-gpu-cpu 1.8, and 1.9.0 is", CPU),
        (CPU | {"torch": "2.11.0+cpu"}, 0, "needs torch 2.13, and 2.11.0+cpu is", CPU),
        (GPU | {"torch": "2.13.0+cpu"}, 0, "built for a GPU, and torch for a CPU", CPU),
        (CPU | GPU, 1, "have overwritten each other", GPU),
        (
            CPU | {"torch": "2.13.0+cu126"},
            1,
            "built for a CPU, and cluster.use_gpu is true",
            GPU | {"torch": "2.13.0+cu126", "fbgemm-gpu": "1.8.0+cu126"},
        ),
    ],
)
def test_the_command_mends_the_install(monkeypatch, installed, gpus, fault, mended):
    installed = dict(installed)
    pretend(monkeypatch, installed, gpus)
    with pytest.raises(ConfigError, match=re.escape(fault)) as refusal:
        check_torchrec(use_gpu=bool(gpus))
    run_pip(str(refusal.value).partition("run: ")[2], installed)
    assert installed == mended
    check_torchrec(use_gpu=bool(gpus))


def test_train_refuses_it_before_it_starts_ray_or_makes_a_folder(tmp_path, monkeypatch, capsys):
    pretend(monkeypatch, {"torch": "2.13.0+cpu"}, 0)
    assert cli.main(["train", "trainer.embedding_kernels=torchrec", f"run_dir={tmp_path}/run"]) == 2
    assert "-m pip install --no-deps torchrec==" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_extra_and_the_tested_versions_are_those_that_it_asks_for():
    tested = (ROOT / "constraints.txt").read_text().splitlines()
    assert {f"torchrec=={RELEASE}", f"fbgemm-gpu-cpu=={RELEASE}", f"torch=={TORCH}"} <= {*tested}
    extra = (ROOT / "pyproject.toml").read_text()
    for name, version in (("torchrec", RELEASE), ("fbgemm-gpu", RELEASE), ("torch", TORCH)):
        assert f'"{name}=={version.removesuffix("0")}*;' in extra
