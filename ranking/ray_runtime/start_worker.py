"""Starts a process of the private Ray, in place of Ray's own script.

That one imports all of Ray to set a few variables, and then starts Python anew. Anything but
variables of Ray's and HOME is still left to it.
"""

import argparse
import gc
import json
import os
import runpy
import sys
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--serialized-runtime-env-context", dest="context", default="{}")
    parser.add_argument("--language")
    options, command = parser.parse_known_args()
    context = json.loads(options.context)
    variables = context.pop("env_vars", None) or {}
    is_plain = (
        options.language == "PYTHON"
        and context.pop("py_executable", sys.executable) == sys.executable
        and not any(context.values())
        and all(name == "HOME" or name.startswith("RAY_") for name in variables)
        and not command[0].startswith("-")  # an option of Python's, such as -s
        and "$" not in "".join(variables.values())
    )
    folder = Path(next(word for word in command if not word.startswith("-"))).parent
    if not is_plain:
        os.execv(sys.executable, [sys.executable, f"{folder}/setup_worker.py", *sys.argv[1:]])
    os.environ.update(variables)
    gc.set_threshold(50_000)  # imports make little garbage, and would be searched for it often
    sys.argv, sys.path[0] = command, str(folder)
    runpy.run_path(command[0], run_name="__main__")


if __name__ == "__main__":
    main()
