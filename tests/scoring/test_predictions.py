"""The file that `predict` writes."""

import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ranking import cli
from tests.support import logs
from tests.support.paths import ROOT
from tests.support.scored_rows import IDS, NEW, as_table, with_ids
from tests.support.scoring import close, command, predicted_cells, write_csv


def test_bad_rows_stop_it_or_leave_a_visible_gap(run, expected, tmp_path, refused):
    bad = {0, 1, 300, 511, 512, 699}
    rows = [[row[0], "oops", *row[2:]] if at in bad else row for at, row in enumerate(NEW)]
    good, output = sorted(set(range(len(NEW))) - bad), tmp_path / "out.csv"
    write_csv(tmp_path / "keyed.csv", with_ids(rows))
    refused(r"keyed.csv, line 2: ", "predict", run, input=tmp_path / "keyed.csv", output=output)
    assert not output.exists()

    pq.write_table(as_table(rows).append_column("id", pa.array(IDS)), tmp_path / "keyed.parquet")
    flood = [rows[0]] * 2500  # more than a decoder lists at once
    logs.write_tsv(tmp_path / "bare.tsv", [*rows[:600], [], *flood, *rows[600:]])
    for name, ids in {
        "keyed.csv": {"Id": [IDS[at] for at in good]},
        "keyed.parquet": {"id": [IDS[at] for at in good]},
        "bare.tsv": {"row": [str(at + 2500 if at >= 600 else at) for at in good]},
    }.items():
        cells = predicted_cells(run, tmp_path / name, tmp_path, "data.on_bad_rows=skip")
        close(np.array(cells.pop("probability"), float), expected[good])
        assert cells == ids


def test_ids_stay_in_step_over_many_writes(run, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("ranking.scoring.predictions._ROWS_PER_WRITE", 5000)
    ids = [f"r{number}" for number in range(len(NEW) * 50)]
    write_csv(tmp_path / "long.csv", with_ids(NEW * 50, ids))
    pq.write_table(as_table(NEW * 50).append_column("Id", pa.array(ids)), tmp_path / "long.parquet")
    for name in ("long.csv", "long.parquet"):
        cells = predicted_cells(run, tmp_path / name, tmp_path, "data.max_rows=34000")
        assert cells["Id"] == ids[:34000]
        close(np.array(cells["probability"], float), np.tile(expected, 50)[:34000])


def test_ids_cannot_act_as_formulas_in_csv_and_are_untouched_in_parquet(run, tmp_path):
    harmless = ["007", "a,b", 'say "hi"', "-5", "-1.5e3", "x=1", "é", "a;=1", ""]
    formulas = ["=1+1", "+1", "-1+2", "@SUM(A1)", "\t=1", '=HYPERLINK("a","b")', "-", "\r=1"]
    ids = harmless + formulas
    write_csv(tmp_path / "in.csv", with_ids(NEW, ids))
    table = as_table(NEW[: len(ids)]).append_column("Id", pa.array(ids))
    pq.write_table(table, tmp_path / "in.parquet")
    for data in (tmp_path / "in.csv", tmp_path / "in.parquet"):
        assert predicted_cells(run, data, tmp_path)["Id"] == harmless + [f"'{f}" for f in formulas]
        assert command("predict", run, input=data, output=tmp_path / "out.parquet") == 0
        assert pq.read_table(tmp_path / "out.parquet")["Id"].to_pylist() == ids


def test_no_output_replaces_what_cannot_be_made_again(run, tmp_path, refused):
    data = write_csv(tmp_path / "in.csv", with_ids(NEW))
    other = write_csv(tmp_path / "other.csv", [["my", "notes"]])
    (tmp_path / "link.csv").symlink_to(data)
    before = {path: path.read_bytes() for path in (data, other, run / "metrics.json")}
    for name, output, words in (
        ("predict", data, "also input"),
        ("predict", tmp_path / "link.csv", "also input"),
        ("predict", other, "not an earlier output"),
        ("predict", tmp_path / "out.txt", r"ending in \.csv"),
        ("predict", data / "out.csv", "in.csv"),
        ("evaluate", data, "also input"),
        ("evaluate", tmp_path, "is a folder"),
        ("evaluate", run / "metrics.json", "part of the run"),
    ):
        refused(words, name, run, input=data, output=output)
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.processes
def test_a_killed_predict_leaves_the_earlier_file(run, home, expected, tmp_path, monkeypatch):
    output = tmp_path / "out.csv.gz"
    keys = [f"model_dir={run}", f"input={home / 'new.tsv'}", f"output={output}", "batch_size=100"]
    assert cli.main(["predict", *keys, "data.max_rows=5"]) == 0
    earlier, dying = output.read_bytes(), "data.collate_fn=tests.support.scoring.dies_midway"

    monkeypatch.setenv("DIE_BY", str(int(signal.SIGTERM)))
    assert cli.main(["predict", *keys, dying]) == 130
    assert (list(tmp_path.iterdir()), output.read_bytes()) == ([output], earlier)

    monkeypatch.setenv("DIE_BY", str(int(signal.SIGKILL)))
    killed = subprocess.run([sys.executable, "-m", "ranking", "predict", *keys, dying], cwd=ROOT)
    assert (killed.returncode, output.read_bytes()) == (-signal.SIGKILL, earlier)
    assert cli.main(["predict", *keys]) == 0
    assert list(tmp_path.iterdir()) == [output]
    close(pd.read_csv(output)["probability"], expected)
