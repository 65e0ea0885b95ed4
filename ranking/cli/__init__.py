"""The command line: words to a command, and errors to exit statuses."""

import os
import sys
from collections.abc import Sequence

import ranking
from ranking.console import messages
from ranking.core.errors import ConfigError, RankingError, StoppedError

_SUMMARIES = {
    "train": "train, evaluate, and leave a run folder",
    "inspect": "say what a data set is and whether it is sound",
    "prepare": "turn raw logs into encoded shards",
    "plan": "say what a run would hold on each worker",
    "evaluate": "measure a trained run on labelled rows",
    "predict": "write a run's click probability for each row",
    "export": "write a model that runs without this package",
    "compare": "show runs side by side",
}
_USAGE = "\n".join(
    [
        "usage: ranking COMMAND [key=value ...]\n",
        *(f"  {name:<10} {summary}" for name, summary in _SUMMARIES.items()),
        "\n`ranking COMMAND --help` shows a command's keys, and `ranking --version` the version.",
    ]
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    # Torch's idle threads spin for many milliseconds, which is ruinous once others want a core.
    # Much less than one, and they would fall asleep between the operations of a step.
    os.environ.setdefault("GOMP_SPINCOUNT", "60000")
    command, *words = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if command in ("-h", "--help"):
            messages.say(_USAGE)
        elif "--version" in (command, *words):
            messages.say(f"criteo-ranking {ranking.__version__}")
        elif command == "compare":
            from ranking.cli.compare import run_compare

            run_compare(words)
        elif command in _SUMMARIES:
            from ranking.cli.hydra_main import run_with_hydra

            run_with_hydra(command, words)
        else:
            raise ConfigError(f"unknown command '{command}'.\n{_USAGE}")
    except RankingError as error:
        messages.error(str(error))
        return error.exit_status
    except BrokenPipeError:
        messages.discard_output()
        return 1
    except KeyboardInterrupt:
        messages.error("interrupted.")
        return StoppedError.exit_status
    return 0
