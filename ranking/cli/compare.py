"""The words of `compare`, whose runs are bare paths, which Hydra does not take."""

import os
import re
from collections.abc import Sequence

from ranking.console import messages
from ranking.core.errors import ConfigError

_HELP = """\
Shows runs side by side: their results, the settings that differ, and each AUC less the first
run's, with a paired confidence interval. Runs that differ only in seed are grouped into mean and
standard deviation.

  ranking compare RUN RUN...              run folders, or a folder of runs such as a sweep's
    output=F.json                         also write the comparison
    output=F.csv, F.md or F.tex           or the table of groups"""


def run_compare(words: Sequence[str]) -> None:
    if {"-h", "--help"} & set(words):
        messages.say(_HELP)
        return
    paths, output = [], None
    for word in words:
        if word.startswith("output="):
            output = None if word == "output=null" else word.removeprefix("output=")
        elif re.match(r"-|\+*[\w.]+=", word) and not os.path.exists(word):
            raise ConfigError(f"cannot read '{word}'. compare takes run folders and output=F.json.")
        else:
            paths.append(word)
    from ranking.commands.compare import compare

    compare(paths, output)
