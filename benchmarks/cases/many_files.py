"""`python train.py` on Ray, with the same rows in many files and in few."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import logs
from benchmarks.case import Case, Contender, Setting, Target, Timed, Work
from benchmarks.commands import train

# A small model, whose steps leave the reading little time.
_SETTINGS = (
    "data=tsv data.eval_fraction=0 model=mlp model.embedding_dim=8 model.top_mlp=[256,128] "
    "features.vocab_sizes=100000 trainer.global_batch_size=2048 trainer.checkpoint_every=0"
)
_COUNTS = (6000, 60)


def _folder(setting: Setting, files: int) -> Path:
    return logs.raw_tsv_parts(
        setting, *((6000, files // 30) if setting.quick else (3_000_000, files))
    )


def _start(files: int, setting: Setting) -> Iterator[Work]:
    overrides = [*_SETTINGS.split(), f"data.train={_folder(setting, files)}"]
    overrides.append(f"data.cache_dir={setting.folder / 'scans'}")

    def first_loss() -> dict[str, np.ndarray]:
        history = train(*overrides, "trainer.max_steps=1", "cluster.num_workers=0")[1]
        return {"the first loss": np.array(history[0]["loss"])}

    yield Work(lambda: Timed(train(*overrides)[0]["train"]["examples_per_second"], 1), first_loss)


CASES = [
    Case(
        "many_files",
        "Warm steps on Ray, with 3 million raw rows in 6,000 files",
        (
            Contender("ours", partial(_start, _COUNTS[0])),
            Contender("60 files", partial(_start, _COUNTS[1])),
        ),
        (Target(("60 files",), must=0.9, aim=1),),
        prepare=lambda setting: [_folder(setting, files) for files in _COUNTS],
        warm_ups=0,
        max_runs=3,
    )
]
