"""Writes a model that runs without this package."""

import importlib.util
import math
import traceback
from pathlib import Path

from ranking.console.logs import new_log, redirected_to
from ranking.console.signals import sigterm_as_ctrl_c
from ranking.console.terminal import open_terminal
from ranking.core.config.scoring import ExportConfig
from ranking.core.errors import ConfigError, RankingError
from ranking.core.system.machine import memory_bytes
from ranking.core.system.storage import Location
from ranking.export.description import write_description
from ranking.export.folder import check_replaceable, drafting
from ranking.scoring.dispatch import open_run
from ranking.scoring.run import TrainedRun
from ranking.training.memory import GIB

_FRAMEWORKS = {"savedmodel": "keras", "onnx": "torch", "torch": "torch"}
_MODULES = {
    "savedmodel": ("tensorflow", "tf_keras"),
    "onnx": ("torch", "onnx", "onnxscript"),
    "torch": ("torch",),
}


def export(config: ExportConfig) -> None:
    with open_terminal() as terminal:
        run = open_run(config, terminal)
        if config.format is None:
            raise ConfigError("export needs format: savedmodel, onnx or torch.")
        if not config.output:
            raise ConfigError("export needs output, a folder for the model.")
        _check_possible(run, config.format)
        target = Location.of(config.output)
        check_replaceable(target)
        terminal.say(f"Model      {run.describe()}")
        terminal.status(f"Exporting as {config.format}")
        log = new_log("export")
        with redirected_to(log, with_stdout=True), sigterm_as_ctrl_c(), drafting(target) as draft:
            _write_model(run, config.format, config.precision, draft, log)
            write_description(run, config.format, draft, config.precision)
        if name := run.config.data.collate_fn:
            terminal.warn(f"data.collate_fn is not exported. Apply {name} to the model's inputs.")
        terminal.say(f"Wrote      {target}. Its README.md says how to encode rows and call it")


def _check_possible(run: TrainedRun, format: str) -> None:
    config = run.config
    if config.model._target_ and _FRAMEWORKS[format] != config.framework:
        own = " or ".join(name for name in _FRAMEWORKS if _FRAMEWORKS[name] == config.framework)
        raise ConfigError(
            f"format={format} needs the model in {_FRAMEWORKS[format]}, and "
            f"{config.model._target_} is written in {config.framework}. Use format={own}."
        )
    for module in _MODULES[format]:
        if importlib.util.find_spec(module) is None:
            package = "onnx and onnxscript" if module.startswith("onnx") else "it"
            raise ConfigError(f"format={format} needs {module}. Install {package}.")
    shapes = run.checkpoint.manifest["shapes"]
    size = 4 * sum(math.prod(shape) for name, shape in shapes.items() if ":" not in name)
    if size > memory_bytes():
        raise ConfigError(
            f"an export holds the whole model in one process: {size / GIB:,.1f} GiB, and this "
            f"machine has {memory_bytes() / GIB:,.1f} GiB. Export it on a larger one."
        )


def _write_model(run: TrainedRun, format: str, precision: str, folder: Path, log: Path) -> None:
    try:
        if format == "savedmodel":
            from ranking.export.saved_model import write_saved_model

            write_saved_model(run, folder, precision)
        else:
            from ranking.export.torch_formats import write_onnx, write_torch

            (write_onnx if format == "onnx" else write_torch)(run, folder, precision)
    except (RankingError, OSError):
        raise
    except Exception as error:  # a user's model may not be traceable, and a disk may be full
        traceback.print_exception(error)  # to the log
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise RankingError(
            f"cannot export {run.config.model.title} as {format}: {cause}\n"
            f"The details are in {log}."
        ) from None
