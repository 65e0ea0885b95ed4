"""Builds the wheel, installs it in a new environment, and trains with it from another folder.

Run it with the checkout's Python. The new environment borrows that one's libraries, which would
take minutes to install, so a missing requirement is found by reading the wheel's imports instead.
"""

import ast
import email
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PRESET = """\
# @package _global_
defaults:
  - override /data: tsv
data:
  train: clicks.tsv
"""


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="ranking-wheel-") as name:
        scratch = Path(name)
        for variable in ("PYTHONPATH", "RAY_ADDRESS", "NUMBA_CACHE_DIR"):
            os.environ.pop(variable, None)
        source = scratch / "source"
        copy_source(source)
        wanted = package_files(source)
        wheel = build(source)
        with zipfile.ZipFile(wheel) as archive:
            check_contents(archive, wanted)
            check_requirements(archive)
        environment = scratch / "environment"
        install(wheel, environment)
        os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
        installed = files_in(environment)
        check_use(environment / "bin" / "ranking", scratch / "work")
        written = files_in(environment).items() ^ installed.items()
        require(not written, f"training wrote into the environment: {sorted(written)[:5]}")
    print("The wheel installs and trains.")


def copy_source(source: Path) -> None:
    """A build leaves files beside its source, and trusts those it finds."""
    for folder in ("ranking", "configs"):
        shutil.copytree(ROOT / folder, source / folder, ignore=lambda *_: ["__pycache__"])
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)


def package_files(source: Path) -> set[str]:
    return {
        f"{prefix}{file}"
        for folder, prefix in (("ranking", "ranking/"), ("configs", "ranking/configs/"))
        for file in files_in(source / folder)
        if not re.search(r"(^|/)\.", file)
    }


def build(source: Path) -> Path:
    run([sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", "."], source)
    return next(source.glob("dist/*.whl"))


def check_contents(wheel: zipfile.ZipFile, wanted: set[str]) -> None:
    shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    require(shipped == wanted, f"the wheel and the checkout differ in {sorted(shipped ^ wanted)}")


def check_requirements(wheel: zipfile.ZipFile) -> None:
    """Each import is of a requirement, or of an extra's."""
    metadata = next(name for name in wheel.namelist() if name.endswith("/METADATA"))
    requirements = email.message_from_bytes(wheel.read(metadata)).get_all("Requires-Dist", [])
    declared = {canonical(line) for line in requirements if 'extra == "dev"' not in line}
    # These come in the one version that fits the requirement that brings them.
    declared |= {"llvmlite", "triton"}
    owners = packages_distributions()
    for name in wheel.namelist():
        for module in imports_of(wheel.read(name)) if name.endswith(".py") else ():
            providers = set(map(canonical, owners.get(module, [module])))
            require(bool(providers & declared), f"{name} imports {module}, which is not required")


def imports_of(source: bytes) -> set[str]:
    modules: set[str] = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules.add(node.module)
    return {module.partition(".")[0] for module in modules} - {"ranking", *sys.stdlib_module_names}


def canonical(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-")


def install(wheel: Path, environment: Path) -> None:
    venv.create(environment, symlinks=True)
    python = environment / "bin" / "python"
    # A folder that is added this way has its own .pth files ignored, the editable install's too.
    packages = next(environment.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib") + "\n")
    found = run(
        [python, "-c", "import importlib.util as u; print(u.find_spec('ranking'))"], packages
    )
    require(found.strip() == "None", f"the new environment already has the package: {found}")
    run([python, "-m", "pip", "install", "--no-deps", "--ignore-installed", wheel], environment)


def check_use(program: Path, work: Path) -> None:
    (work / "presets" / "experiment").mkdir(parents=True)
    (work / "presets" / "experiment" / "mine.yaml").write_text(PRESET)
    shutil.copy(ROOT / "data" / "sample.tsv", work / "clicks.tsv")
    before = set(work.iterdir())
    require(run([program, "--version"], work).startswith("criteo-ranking "), "no version")

    run([program, "train", "--multirun", "experiment=smoke,mine", "--config-dir", "presets"], work)
    left = set(work.iterdir()) - before
    require(left == {work / "runs"}, f"training left {sorted(left)}")
    (sweep,) = (work / "runs").iterdir()
    jobs = [sweep / "0", sweep / "1"]
    for job, is_synthetic in zip(jobs, (True, False), strict=True):
        metrics = json.loads((job / "metrics.json").read_text())
        is_sound = metrics["synthetic"] == is_synthetic and 0 < metrics["eval"]["auc"] < 1
        require(is_sound, f"job {job.name} gave {metrics}")
        require((job / "report.html").exists(), f"job {job.name} has no report")
    starts = [(job / "run.log").read_text().count("Started a local Ray") for job in jobs]
    require(starts == [1, 0], f"the jobs started Ray {starts} times; expected once in all")
    require("different rows" in run([program, "compare", sweep], work), "no comparison")


def files_in(folder: Path) -> dict[str, int]:
    """With the time of each one's last change."""
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.stat().st_mtime_ns for file in files}


def run(command: list[str | Path], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    words = " ".join(map(str, command))
    require(done.returncode == 0, f"`{words}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def require(condition: bool, complaint: str) -> None:
    if not condition:
        sys.exit(f"error: {complaint}")


if __name__ == "__main__":
    main()
