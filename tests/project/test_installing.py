"""The extras, and what tells a user to install them."""

import re
import tomllib

import yaml
from packaging.requirements import Requirement

from tests.support.paths import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def test_tensorflows_cuda_comes_only_with_the_tested_torch_for_a_cpu():
    assert "gpu" in EXTRAS
    assert [name for name, lines in EXTRAS.items() if "and-cuda" in str(lines)] == ["gpu-keras"]
    tested = re.search(r"^torch==(.+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[1]
    (torch,) = (one for one in map(Requirement, EXTRAS["gpu-keras"]) if one.name == "torch")
    assert f"{tested}+cpu" in torch.specifier
    assert tested not in torch.specifier  # PyPI's, with CUDA 13


def test_nothing_names_an_extra_that_is_unknown_or_one_on_pypi_which_lacks_this_project():
    named = set()
    for file in [*ROOT.glob("ranking/**/*.py"), *ROOT.glob("docs/*.md"), ROOT / "README.md"]:
        text = file.read_text()
        assert not re.search(r"criteo-ranking\[|install criteo-ranking", text, re.IGNORECASE), file
        for names in re.findall(r'(?:"\.\[|`scripts/setup )([\w,-]+)', text):
            named.update(names.split(","))
    assert {"gpu-keras", "cluster"} <= named <= EXTRAS.keys()


def test_the_rayjob_has_its_presets_extra_and_gives_each_pod_the_time_to_save():
    text = (ROOT / "scripts/rayjob.yaml").read_text()
    assert '".[cluster,mlperf]"' in text
    job = yaml.safe_load(text)["spec"]
    seconds = int(yaml.safe_load(job["runtimeEnvYAML"])["env_vars"]["RAY_JOB_STOP_WAIT_TIME_S"])
    cluster = job["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        assert pod["terminationGracePeriodSeconds"] >= seconds
        assert pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
