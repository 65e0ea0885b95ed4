"""The command line: Hydra to a typed config, then a command."""

import errno
import os
import re
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import ranking
from ranking.core.checks import checked_config, checked_with_input
from ranking.core.config import Config, InspectConfig, PlanConfig, PrepareConfig
from ranking.core.errors import ConfigError, RankingError, StoppedError
from ranking.core.scoring_config import ExportConfig, ScoringConfig
from ranking.core.typed import build, flatten, plain, unknown_key

_PATH_KEYS = (
    "input",
    "output",
    "schema_output",
    "run_dir",
    "model_dir",
    "data.train",
    "data.eval",
    "data.schema",
    "data.cache_dir",
)
_USAGE = """\
usage: ranking COMMAND [key=value ...]

  train      train, evaluate, and leave a run folder
  inspect    say what a data set is and whether it is sound
  prepare    turn raw logs into encoded shards
  plan       say what a run would hold on each worker
  evaluate   measure a trained run on labelled rows
  predict    write a run's click probability for each row
  export     write a model that runs without this package

`ranking COMMAND --help` shows a command's keys, and `ranking --version` the version."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    # Torch's idle threads spin for milliseconds, which is ruinous once anything else wants a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    command, *overrides = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if command in ("-h", "--help"):
            print(_USAGE)
        elif "--version" in (command, *overrides):
            print(f"criteo-ranking {ranking.__version__}")
        elif command in _COMMANDS:
            _run_hydra(command, overrides)
        else:
            raise ConfigError(f"unknown command '{command}'.\n{_USAGE}")
    except RankingError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("error: interrupted.", file=sys.stderr)
        return StoppedError.exit_status
    return 0


def config_dir() -> Path:
    """Inside the package where it is installed, and beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def _train(values: Any) -> float | None:
    metrics = ranking.train(checked_config(values))
    return metrics["eval"]["auc"] if metrics["eval"] else None


def _inspect(values: Any) -> None:
    config = checked_with_input(InspectConfig, values)
    from ranking.commands.inspect import inspect

    inspect(config)


def _prepare(values: Any) -> None:
    config = checked_with_input(PrepareConfig, values)
    from ranking.commands.prepare import prepare

    prepare(config)


def _plan(values: Any) -> None:
    config = build(PlanConfig, values)
    from ranking.commands.plan import plan

    plan(config)


def _evaluate(values: Any) -> None:
    config = build(ScoringConfig, values)
    from ranking.commands.evaluate import evaluate

    evaluate(config)


def _predict(values: Any) -> None:
    config = build(ScoringConfig, values)
    from ranking.commands.predict import predict

    predict(config)


def _export(values: Any) -> None:
    config = build(ExportConfig, values)
    from ranking.commands.export import export

    export(config)


# Each with its file in configs/ and its typed config.
_COMMANDS: dict[str, tuple[Callable[[Any], Any], str, type]] = {
    "train": (_train, "config", Config),
    "inspect": (_inspect, "inspect", InspectConfig),
    "prepare": (_prepare, "prepare", PrepareConfig),
    "plan": (_plan, "plan", PlanConfig),
    "evaluate": (_evaluate, "evaluate", ScoringConfig),
    "predict": (_predict, "predict", ScoringConfig),
    "export": (_export, "export", ExportConfig),
}


class _PastHydra(BaseException):
    """Carries an error through Hydra, which prints a line of its own for any `Exception`."""


def _run_hydra(command: str, overrides: Sequence[str]) -> None:
    run, config_name, config_type = _COMMANDS[command]

    def task(settings: DictConfig) -> Any:
        try:
            return run(OmegaConf.to_container(settings, resolve=True, throw_on_missing=True))
        except (RankingError, OmegaConfBaseException) as error:
            raise _PastHydra(error) from None
        except OSError as error:
            is_mistake = error.errno in (errno.EACCES, errno.ENAMETOOLONG, errno.ENOTDIR)
            kind = ConfigError if is_mistake else RankingError
            raise _PastHydra(kind(f"{error}\nCheck the path and its permissions.")) from None

    for group in ("data", "features", "model", "cluster"):
        if f"{group}=null" in overrides:
            raise ConfigError(f"{group} is null; expected one of the choices that --help lists.")
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that it raises, and does not print and exit
    argv, sys.argv = sys.argv, [sys.argv[0], *map(_quote_path, overrides)]
    try:
        hydra.main(str(config_dir()), config_name, version_base="1.3")(task)()
    except (HydraException, OmegaConfBaseException, _PastHydra) as caught:
        error = caught.args[0] if isinstance(caught, _PastHydra) else caught
        if isinstance(error, RankingError):
            raise error from None
        raise _explained(error, overrides, flatten(plain(config_type()))) from None
    finally:
        sys.argv = argv


def _quote_path(override: str) -> str:
    """Lets a path hold what Hydra's grammar forbids: `day=1/`, `day_[0-9]`, any letter."""
    key, equals, value = override.partition("=")
    if (
        not (equals and key in _PATH_KEYS)
        or value == "null"
        or re.search(r"""^\[|['",]|\$\{""", value)
    ):
        return override
    return f"{key}='{value}'"


def _explained(error: Exception, overrides: Sequence[str], known: Collection[str]) -> ConfigError:
    text = str(error).split("Config search path:")[0].strip()
    if match := re.match(r"Could not override '([^']+)'", text):
        if match[1] in known:
            return ConfigError(f"{match[1]} does not apply to this command, model or data.")
        return unknown_key(match[1], known)
    if match := re.search(r"Could not find '(\w+)/([^']*)'", text):
        options = ", ".join(getattr(error, "options", None) or ())
        return ConfigError(f"{match[1]} is '{match[2]}'; expected one of: {options}.")
    if override := getattr(error, "override", None) or next(
        (word for word in overrides if "=" not in word and not word.startswith(("-", "~"))), None
    ):
        return ConfigError(
            f"cannot read '{override}'. Write key=value, a list as key=[a,b], and put quotes "
            "inside the shell's around unusual characters: \"key='a (b)'\"."
        )
    if text.startswith("Ambiguous value"):
        return ConfigError(f"{text.splitlines()[0]}. Write a list as key=[a,b].")
    return ConfigError(" ".join(text.split()))
