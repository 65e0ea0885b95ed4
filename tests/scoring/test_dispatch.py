"""Where scoring runs: in which framework, and in this process or on Ray."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ranking
from ranking.core.config.scoring import ScoringClusterConfig, ScoringConfig
from ranking.scoring import dispatch
from ranking.scoring.run import TrainedRun
from tests.support import runs
from tests.support.paths import ROOT
from tests.support.scored_rows import IDS, NEW, with_ids
from tests.support.scoring import (
    close,
    evaluated,
    predicted,
    predicted_cells,
    stored_scores,
    trained,
    write_csv,
)


@pytest.mark.processes
def test_each_framework_scores_alone_and_without_optimizer_state(run, home, expected, tmp_path):
    script = (
        "import sys; from ranking import cli; status = cli.main(sys.argv[2:]);"
        "sys.exit(status or sorted({'ray', sys.argv[1]} & set(sys.modules)) or 0)"
    )
    keys = [f"model_dir={run}", f"input={home / 'new.tsv'}", f"output={tmp_path / 'out.csv'}"]
    for framework, other in (("torch", "tensorflow"), ("keras", "torch")):
        arguments = [sys.executable, "-c", script, other, "predict", f"framework={framework}"]
        done = subprocess.run([*arguments, *keys], cwd=ROOT, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        close(pd.read_csv(tmp_path / "out.csv")["probability"], expected)
    assert any(":" in name for name in runs.saved_tensors(run))
    assert not any(":" in name for name in ranking.load(run)._learner.state())


def test_ray_is_chosen_for_many_rows_or_tables_that_do_not_fit(run):
    def workers(rows, **cluster):
        stored = TrainedRun.open(run)
        on_three = replace(stored.config, cluster=ranking.ClusterConfig(num_workers=3))
        config = ScoringConfig(cluster=ScoringClusterConfig(**cluster))
        return dispatch.settled_config(
            replace(stored, config=on_three), config, rows
        ).cluster.num_workers

    assert [workers(1000), workers(10**8), workers(1000, worker_memory_gib=1e-6)] == [0, 3, 3]
    assert [workers(10**8, num_workers=0), workers(1000, num_workers=2)] == [0, 2]


def test_sharded_tables_on_ray_keep_the_order(ray_cluster, home, tmp_path):
    run = trained(tmp_path / "run", home / "train.tsv", {"cluster.max_replicated_rows": 10})
    data = write_csv(tmp_path / "in.csv", with_ids(NEW))
    cells = predicted_cells(run, data, tmp_path, "cluster.num_workers=2", "batch_size=2")
    assert cells["Id"] == IDS
    close(np.array(cells["probability"], float), predicted(run, data, tmp_path))


def test_keras_workers_on_ray_evaluate_as_one_process_does(ray_cluster, run, tmp_path):
    scores = evaluated(run, tmp_path, "cluster.num_workers=2", "framework=keras", "batch_size=99")
    assert scores == pytest.approx(stored_scores(run), abs=1e-5)
