"""Text as people save it gives the batches of the clean file."""

import gzip

import numpy as np
import pytest

from ranking import DataError
from ranking.core.system.storage import Location
from ranking.data.formats.columns.roles import ColumnChoice
from ranking.data.formats.reader import ReadSettings
from ranking.data.scan.findings import scan_warnings
from ranking.data.scan.scan import scan_files
from ranking.data.splits.splits import open_splits
from tests.support import logs
from tests.support.runs import assert_same_batches, batches_of, config_of, job_of

ROWS = logs.raw_rows(60)
NAMED = [logs.header(), *ROWS]
LONG_NAMES = [
    "Clicked",
    *(f"integer_feature_{number}" for number in range(1, 14)),
    *(f"Categorical Feature {number}" for number in range(1, 27)),
]


def csv(rows, delimiter=",", end="\n"):
    return logs.as_text(rows, delimiter, end)


def cells(change, columns=range(40), rows=ROWS):
    return [[change(c) if at in columns else c for at, c in enumerate(row)] for row in rows]


def indexed(name):
    return [[name, *NAMED[0]], *([str(1000 + n), *row] for n, row in enumerate(ROWS))]


SAVED = {
    "commas": csv(ROWS),
    "semicolons": csv(NAMED, ";"),
    "header": csv(NAMED, "\t"),
    "upper-case header": csv([[name.upper() for name in NAMED[0]], *ROWS]),
    "long names": csv([LONG_NAMES, *ROWS]),
    "unknown names": csv([["label", *(f"field {chr(65 + n)}{n}" for n in range(39))], *ROWS]),
    "names sorted as text": csv([[row[at] for at in np.argsort(NAMED[0])] for row in NAMED]),
    "numbered columns": csv([list(map(str, range(40))), *ROWS]),
    "id column": csv(indexed("Id")),
    "unnamed index": csv(indexed("")),
    "index without header": csv(indexed("")[1:]),
    "index and numbered columns": csv([["", *map(str, range(40))], *indexed("")[1:]]),
    "another column": csv([[*NAMED[0], "note"], *([*row, '"a, b"'] for row in ROWS)]),
    "R's row names": csv([NAMED[0], *indexed("")[1:]]),
    "a delimiter after each row": csv(ROWS, end=",\n"),
    "a delimiter after each row but the header": csv(NAMED[:1]) + csv(ROWS, end=",\n"),
    "Spark's names": csv([[f"_c{n}" for n in range(40)], *ROWS]),
    "True and False": csv(cells(lambda cell: str(cell == "1"), [0])),
    "a title of column names": "Criteo clicks, label, target\n" + csv(NAMED),
    "title": "Criteo sample, 2014\n\n" + csv(NAMED),
    "padded title": csv([["Criteo", *[""] * 39], [""] * 40, *NAMED]),
    "title without header": "# day 0\n" + csv(ROWS, "\t"),
    "blank lines": "\n" + csv(ROWS[:9]) + "\n" + "," * 39 + "\n" + csv(ROWS[9:]) + "\n\n",
    "no final newline": csv(ROWS)[:-1],
    "CRLF": csv(NAMED, end="\r\n"),
    "CR": csv(NAMED, end="\r"),
    "BOM": csv(ROWS).encode("utf-8-sig"),
    "UTF-16": csv(NAMED, "\t", "\r\n").encode("utf-16"),
    "UTF-16 without BOM": csv(NAMED).encode("utf-16-be"),
    "gzipped UTF-16": gzip.compress(csv(NAMED).encode("utf-16")),
    "quotes": csv(cells(lambda cell: f'"{cell}"', rows=NAMED)),
    "spaces": csv(NAMED, ", "),
    "floats": csv(cells(lambda cell: cell and f"{cell}.0", range(14))),
    "decimal commas": csv(cells(lambda cell: cell and f"{cell},0", range(1, 14)), ";"),
    "NA": csv(cells(lambda cell: cell or "NA")),
    "NULL": csv(cells(lambda cell: cell or "NULL"), "\t"),
    "upper-case tokens": csv(cells(str.upper)),
    "lost leading zeros": csv(cells(lambda cell: cell.lstrip("0") or cell[:1], range(14, 40))),
}


def batches(path, content, **settings):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return batches_of({"data.format": "tsv", "data.train": path, **settings})


@pytest.mark.parametrize("form", SAVED)
def test_gives_the_batches_of_the_clean_file(tmp_path, form):
    clean = batches(tmp_path / "clean.tsv", csv(ROWS, "\t"))
    assert_same_batches(batches(tmp_path / "saved.txt", SAVED[form]), clean)


def test_encoded_ids_may_be_written_as_floats(tmp_path):
    rows = logs.encoded_rows(60)
    floats = cells(lambda cell: f"{cell}.0", range(14, 40), rows)
    assert_same_batches(batches(tmp_path / "a", csv(floats)), batches(tmp_path / "b", csv(rows)))


@pytest.mark.parametrize("label", [[], ["0.0"], ["7001", "1"]])
def test_a_sparse_first_row_is_not_taken_for_a_title(tmp_path, label):
    starts = [[str(n), row[0]][2 - len(label) :] for n, row in enumerate(ROWS)]
    rows = [
        [*label, "", "5", *[""] * 36, "0a1b2c3d"],
        *([*s, *r[1:]] for s, r in zip(starts, ROWS, strict=True)),
    ]
    (tmp_path / "a").write_text(csv(rows))
    settings = ReadSettings(ColumnChoice(13, 26), needs_label=False)
    assert (
        scan_files(
            [Location.of(tmp_path / "a")], settings, Location.of(tmp_path / "c")
        ).statistics.rows
        == 61
    )


@pytest.mark.parametrize(
    "first", [csv(ROWS[:1])[-40:], csv(ROWS[:9], "\t"), csv([["7", *ROWS[0]]])]
)
def test_damaged_first_rows_are_not_taken_for_titles(tmp_path, first):
    with pytest.raises(DataError, match=r"line 1: the row has \d+ columns"):
        batches(tmp_path / "a", first + csv(ROWS))


def test_a_file_cut_inside_its_last_token_is_found(tmp_path):
    text = csv([*ROWS, [*ROWS[0][:-1], "0a1b2c3d"]])[:-4]
    with pytest.raises(DataError, match="line 61: the row's last token is cut short"):
        batches(tmp_path / "a", text)
    rest = batches(tmp_path / "a", text, **{"data.on_bad_rows": "skip"})
    assert_same_batches(rest, batches(tmp_path / "b", csv(ROWS)))


def test_unknown_names_are_matched_between_files(tmp_path):
    named = [["label", *(f"field {chr(65 + n)}{n}" for n in range(39))], *ROWS]
    (tmp_path / "b").write_text(csv([[row[0], *row[:0:-1]] for row in named]))
    (tmp_path / "a").write_text(csv(named))
    job = job_of({"data.format": "tsv", "data.train": tmp_path / "a", "data.eval": tmp_path / "b"})
    assert_same_batches([job.eval.take(np.arange(60))], [job.train.take(np.arange(60))])


def test_a_label_in_the_last_column_is_never_misread(tmp_path):
    moved = csv([[*row[1:], row[0]] for row in ROWS])
    with pytest.raises(DataError, match=r"data\.label_column=39"):
        batches(tmp_path / "a", moved)
    told = batches(tmp_path / "a", moved, **{"data.label_column": 39})
    assert_same_batches(told, batches(tmp_path / "b", csv(ROWS)))


@pytest.mark.parametrize("rows", [ROWS, NAMED])
def test_rows_without_a_label_cannot_be_trained_on(tmp_path, rows):
    with pytest.raises(DataError, match=r"no label.*data\.label_column"):
        batches(tmp_path / "a", csv([row[1:] for row in rows]))


def test_another_click_log_trains_with_its_columns_named(tmp_path):
    text = "site,bought,age,city,w\nnews,1,31,Oslo,2\nshop,0,,Lima,0.5\nnews,0,7,Lima,1\n"
    settings = {
        "data.label_column": "bought",
        "data.weight_column": "w",
        "data.dense_columns": ["age"],
        "data.sparse_columns": ["city", "site"],
        "data.eval_fraction": 0,
        "data.shuffle": False,
    }
    (batch,) = batches(tmp_path / "log.csv", text, **settings)
    assert batch["label"][:3].tolist() == [1, 0, 0]
    assert batch["weight"][:3].tolist() == [2, 0.5, 1]
    np.testing.assert_allclose(batch["dense"][:3, 0], np.log([32, 1, 8]), rtol=1e-6)
    (oslo, news), (lima, shop), again = batch["ids"][:3].tolist()
    assert again == [lima, news]
    assert oslo != lima
    assert news != shop
    with pytest.raises(DataError, match=r"data\.weight_column is 'wt'.*site, bought"):
        batches(tmp_path / "log.csv", text, **settings | {"data.weight_column": "wt"})


def scan_of(path, **settings):
    data = {"data.format": "tsv", "data.train": path, **settings}
    return open_splits(config_of(data)).train_scan


def test_tokens_that_a_spreadsheet_rewrote_get_one_warning(tmp_path):
    rows = [list(row) for row in NAMED]
    rows[11][20], rows[30][25], rows[31][25] = "2.42E+05", "1.00E+300", "1234e567"
    (tmp_path / "a.csv").write_text(csv(rows))
    (warning,) = scan_warnings(scan_of(tmp_path / "a.csv"))
    assert warning.startswith("2 tokens")
    assert "line 12" in warning
    assert "spreadsheet" in warning


def test_points_that_may_group_thousands_are_not_guessed_at(tmp_path):
    grouped = cells(lambda cell: cell and f"{int(cell) % 10**6:,}".replace(",", "."), range(1, 14))
    (tmp_path / "a.csv").write_text(csv(grouped, ";"))
    with pytest.raises(DataError, match=r"thousands or fractions.*data\.decimal_mark=','"):
        scan_of(tmp_path / "a.csv")
    (tmp_path / "b.csv").write_text(csv(cells(lambda c: c and f"{int(c) / 7:.3f}", range(1, 14))))
    assert scan_warnings(scan_of(tmp_path / "b.csv")) == []


@pytest.mark.parametrize(
    ("name", "settings", "rows", "clicks"),
    [
        ("header-and-floats.txt", {}, 200, 49),
        ("pandas-index.csv", {}, 200, 49),
        ("id-column-crlf.csv", {}, 1999, 418),
        ("tabs-named.csv", {}, 1000, 21),
        ("terabyte.gz", {}, 1000, 21),
        ("spreadsheet-damaged.csv", {}, 3000, 638),
        ("imputed-part-00000", {}, 2500, 556),
        ("label-last-ids.txt", {"data.label_column": 39}, 900, 176),
        ("minus-one-labels.csv", {"data.on_bad_rows": "skip"}, 1599, 334),
    ],
)
def test_published_files_give_their_counts(criteo, name, settings, rows, clicks):
    statistics = scan_of(criteo / "as-saved" / name, **settings).statistics
    assert (statistics.rows, statistics.clicks) == (rows, clicks)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("unlabelled.csv", "no label"),
        ("label-last-ids.txt", r"data\.label_column=39"),
        ("minus-one-labels.csv", "line 1601: the label is '-1'"),
    ],
)
def test_published_files_are_refused_with_the_cause(criteo, name, message):
    with pytest.raises(DataError, match=message):
        scan_of(criteo / "as-saved" / name)


def test_published_copies_hold_the_same_rows(criteo):
    def digest(name):
        return scan_of(criteo / "as-saved" / name).statistics.digest

    assert digest("header-and-floats.txt") == digest("pandas-index.csv")
    assert digest("tabs-named.csv") == digest("terabyte.gz") != digest("pandas-index.csv")
    (warning,) = scan_warnings(scan_of(criteo / "as-saved" / "spreadsheet-damaged.csv"))
    assert "line 12" in warning
