"""The columns of `by`, `group` and `keep`, in each format."""

import datetime
import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ranking.core.errors import ConfigError, DataError
from tests.support import logs, runs
from tests.support.commands import run_command
from tests.support.scored_rows import IDS, NEW, as_records, as_table, with_ids
from tests.support.scoring import (
    NAMES,
    close,
    encoded,
    evaluated,
    predicted_cells,
    trained,
    write_csv,
)
from tests.support.tables import write_day

BAD = (0, 300, 512)
GOOD = [at for at in range(len(NEW)) if at not in BAD]
SHOPS = [f"0{at % 7}" if at % 5 and at > 20 else "" for at in range(len(NEW))]


def kept(run, data, folder, columns, *overrides):
    cells = predicted_cells(run, data, folder, f"keep={json.dumps(columns)}", *overrides)
    return cells.pop("probability"), cells


def counts(run, folder, column, *overrides):
    scores = evaluated(run, folder, f"by={json.dumps([column])}", *overrides)
    return {value: own["rows"] for value, own in scores["segments"][str(column)].items()}


@pytest.mark.parametrize("format", ["csv", "parquet", "tfrecord"])
def test_any_column_stays_beside_its_row_where_bad_ones_are_skipped(
    run, expected, tmp_path, format
):
    rows = [["2", *row[1:]] if at in BAD else row for at, row in enumerate(NEW)]
    (folder := tmp_path / "day=05").mkdir()
    if format == "csv":
        cells = ([*row, shop] for row, shop in zip(rows, SHOPS, strict=True))
        write_csv(folder / "a", [[*NAMES, "shop"], *cells])
    elif format == "parquet":
        shops = pa.array([shop or None for shop in SHOPS]).dictionary_encode()
        pq.write_table(as_table(rows).append_column("shop", shops), folder / "a", row_group_size=99)
    else:
        shops = ({"shop": [shop.encode()]} if shop else {} for shop in SHOPS)
        logs.write_tfrecord(folder / "a", map(dict.__or__, as_records(rows), shops))
    skip = "data.on_bad_rows=skip"
    scores, cells = kept(run, folder, tmp_path, ["SHOP", "C2", "I1", "day"], skip)
    close(np.array(scores, float), expected[GOOD])
    assert cells == {
        "row": list(map(str, GOOD)),
        "shop": [SHOPS[at] for at in GOOD],
        "C2": [NEW[at][5] for at in GOOD],
        "I1": [NEW[at][1] for at in GOOD],
        "day": ["05"] * len(GOOD),
    }
    assert counts(run, tmp_path, "shop", f"input={folder}", skip) == Counter(cells["shop"])
    assert counts(run, tmp_path, "day", f"input={folder}", skip) == {"05": len(GOOD)}


def test_columns_without_headings(run, home, tmp_path):
    _, cells = kept(run, home / "new.tsv", tmp_path, ["C4", 2, "label", "i1", 7])
    columns = {"C4": 7, "column 2": 2, "label": 0, "I1": 1}
    assert cells == {name: [row[at] for row in NEW] for name, at in columns.items()}
    assert counts(run, tmp_path, 5) == Counter(row[5] for row in NEW)
    with pytest.raises(ConfigError, match=r"position from 0 to 7, or one of: label, I1, I2"):
        counts(run, tmp_path, "C5")


def test_criteos_names_hold_where_the_model_uses_some_of_its_columns(tmp_path):
    rows = logs.raw_rows(200)
    keys = {"data.dense_columns": [2, 3, 4], "data.sparse_columns": [16, 15, 30, 39]}
    keys["data.label_column"] = 0
    run = trained(tmp_path / "run", logs.write_tsv(tmp_path / "log.tsv", rows), keys)
    given = f"input={tmp_path / 'log.tsv'}"
    for name, at in (("C1", 14), ("C3", 16)):
        assert counts(run, tmp_path, name, given) == Counter(row[at] for row in rows)
    lost = evaluated(run, tmp_path, "importance=true")["importance"]
    assert list(lost) == ["I2", "I3", "I4", "C3", "C2", "C17", "C26"]


@pytest.mark.parametrize("format", ["npy", "npz", "hugectr", "lists", "records"])
def test_features_that_are_stored_together(run_on_ids, tmp_path, format):
    rows = np.array(encoded(300), np.float32).clip(0)
    labels, dense, ids = rows[:, :1].astype("<i4"), rows[:, 1:4].copy(), rows[:, 4:].astype("<i4")
    (folder := tmp_path / "data").mkdir()
    names, run = ["I2", "C3"], run_on_ids
    if format in ("npy", "npz"):
        write_day(folder, 0, labels, dense, ids if format == "npy" else np.hsplit(ids, 4))
    elif format == "hugectr":
        np.hstack([labels, dense.view("<i4"), ids]).tofile(folder / "a.bin")
    elif format == "lists":
        table = pa.table({"label": labels[:, 0], "dense": list(dense), "sparse": list(ids)})
        pq.write_table(table, folder / "a.parquet")
        names, run = ["dense[1]", "sparse[2]"], trained(tmp_path / "run", folder)
    else:  # of 100 rows each, with each id as eight bytes
        records = (
            {"label": labels[some, 0].tolist()}
            | {f"I{at + 1}": dense[some, at].tolist() for at in range(3)}
            | {f"C{at + 1}": [np.int64(n).tobytes() for n in ids[some, at]] for at in range(4)}
            for some in np.split(np.arange(300), 3)
        )
        logs.write_tfrecord(folder / "a.tfrecord", records)
    numbers, tokens = kept(run, folder, tmp_path, names)[1].values()
    np.testing.assert_array_equal(np.array(numbers, np.float32), dense[:, 1])
    assert tokens == list(map(str, ids[:, 2]))
    if format == "lists":
        with pytest.raises(DataError, match="the column sparse has several values in a row"):
            kept(run, folder, tmp_path, ["sparse"])


def test_prepared_rows_go_by_the_names_of_the_raw_ones(tmp_path, capsys):
    names = ["label", "age", "I2", "I3", "C2", "C1", "town", "C4", "shop"]
    rows = [[*row, shop] for row, shop in zip(NEW, SHOPS, strict=True)]
    data = write_csv(tmp_path / "log.csv", [names, *rows])
    keys = ["data.dense_columns=[age,I2,I3]", "data.sparse_columns=[C2,C1,town,C4]"]
    output = tmp_path / "prepared"
    keys += ["data.split=bars", "cluster.num_workers=0"]
    run_command("prepare", f"input={data}", f"output={output}", *keys)
    run = trained(tmp_path / "run", output, {"data.max_eval_rows": 50})
    shards = pq.read_table(output / "test")
    for column, own in (("C2", "C1"), ("town", "C3"), (5, "C2")):
        assert counts(run, tmp_path, column, "split=test") == Counter(
            map(str, shards[own].to_pylist())
        )
    assert "warning: the rows are prepared" in capsys.readouterr().out
    assert list(evaluated(run, tmp_path, "importance=true")["importance"]) == names[1:-1]
    with pytest.raises(
        ConfigError, match=r"no column 'shop'.\nPrepared data keeps only: label, age"
    ):
        counts(run, tmp_path, "shop")


def test_synthetic_rows(tmp_path):
    settings = {"data.max_rows": 900, "features.vocab_sizes": 9, "data.test_fraction": 0.3}
    run = trained(tmp_path / "run", None, settings | {"data.synthetic.missing_rate": 0.2})
    keys = {"features.num_dense": 3, "features.num_sparse": 4, "data.synthetic.missing_rate": 0.2}
    ids = runs.job_of(settings | keys).test.source.read(0, 270).tokens.reshape(-1, 4)[:, 1]
    texts = Counter("" if token < 0 else str(token) for token in ids)
    assert (
        counts(run, tmp_path, "C2", "split=test") == counts(run, tmp_path, 5, "split=test") == texts
    )
    assert texts[""]
    with pytest.raises(ConfigError, match="synthetic rows have no column 'user'"):
        counts(run, tmp_path, "user")


def test_kept_cells_stay_text_and_no_name_comes_twice(run, tmp_path):
    notes = ["007", "=1+1", "a,b", "-5", ""]
    rows = with_ids(NEW, IDS[: len(notes)])
    extras = [["note", "probability"], *([note, "0.5"] for note in notes)]
    data = write_csv(tmp_path / "in.csv", map(list.__add__, rows, extras))
    _, cells = kept(run, data, tmp_path, ["note", "id", "probability", "note"])
    assert cells == {
        "Id": IDS[:5],
        "note": ["007", "'=1+1", "a,b", "-5", ""],
        "input_probability": ["0.5"] * 5,
    }
    assert list(kept(run, data, tmp_path, [])[1]) == ["Id"]  # which replaces that file

    data = write_csv(tmp_path / "rows.csv", [["row", *NAMES], ["x", *NEW[0]]])
    assert kept(run, data, tmp_path, ["row"], "data.on_bad_rows=skip")[1] == {
        "row": ["0"],
        "input_row": ["x"],
    }


def test_parquet_keeps_its_types_unless_the_files_differ(run, tmp_path):
    days = pa.array([datetime.date(2024, 5, 1), None])
    (folder := tmp_path / "data").mkdir()
    for name, shops in (("a", pa.array([7, None])), ("b", pa.array(["007", "=1"]))):
        table = as_table(NEW[:2]).append_column("day", days).append_column("shop", shops)
        pq.write_table(table, folder / f"{name}.parquet")
    keys = (f"model_dir={run}", f"input={folder}", f"output={tmp_path / 'out.parquet'}")
    run_command("predict", *keys, "keep=[day,shop]")
    assert pq.read_table(tmp_path / "out.parquet", columns=["day", "shop"]).to_pydict() == {
        "day": days.to_pylist() * 2,
        "shop": ["7", None, "007", "=1"],
    }
    assert counts(run, tmp_path, "day", f"input={folder}") == {"": 2, "2024-05-01": 2}


@pytest.mark.parametrize("skipped", [0, 1])
def test_the_tail_of_parquet_files(tmp_path, monkeypatch, skipped):
    monkeypatch.setattr("ranking.data.scan.column_values._MARKS_AT_ONCE", 1)
    monkeypatch.setattr("ranking.data.scan.column_values._ROWS_AT_ONCE", 512)
    rows = [*[["2", *NEW[0][1:]]] * skipped, *NEW]
    for day in (1, 2):
        (folder := tmp_path / "data" / f"day={day}").mkdir(parents=True)
        table = as_table(rows).append_column("line", pa.array(range(-skipped, len(NEW))))
        pq.write_table(table, folder / "a.parquet", row_group_size=99)
    keys = {"data.eval_rows": 850, "data.on_bad_rows": "skip", "data.id_column": "line"}
    keys |= {"data.sparse_columns": ["C1", "C2", "C3", "day"]}
    run = trained(tmp_path / "run", tmp_path / "data", keys)
    assert counts(run, tmp_path, "line") == Counter(map(str, [*range(550, 700), *range(700)]))
    assert counts(run, tmp_path, "day") == {"1": 150, "2": 700}


def test_a_value_is_one_segment_however_parquet_stores_it(run, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for kind, words in ((pa.int64(), pa.string()), (pa.float64(), pa.string_view())):
        table = as_table(NEW[:2]).append_column("shop", pa.array([12345678901, 0], kind))
        pq.write_table(table.append_column("site", pa.array("ab", words)), folder / str(kind))
    assert counts(run, tmp_path, "shop", f"input={folder}") == {"0": 2, "12345678901": 2}
    assert kept(run, folder / "double", tmp_path, ["site"])[1] == {"site": ["a", "b"]}


def test_a_position_that_is_another_column_in_another_file_is_refused(run, tmp_path):
    (folder := tmp_path / "in").mkdir()
    write_csv(folder / "a", [NAMES, *NEW])
    write_csv(folder / "b", [row[::-1] for row in (NAMES, *NEW)])
    with pytest.raises(ConfigError, match=r"column 1 is 'I1' in .*a, and 'C3' in"):
        counts(run, tmp_path, 1, f"input={folder}")


def test_only_the_same_kept_columns_are_replaced(run, home, tmp_path):
    keys = [f"model_dir={run}", f"input={home / 'new.tsv'}", f"output={tmp_path / 'out.csv'}"]
    for _ in range(2):
        run_command("predict", *keys, "keep=[I1,C1]")
    with pytest.raises(ConfigError, match="exists"):
        run_command("predict", *keys)
