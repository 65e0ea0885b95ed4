"""The ways in which other click logs are written as text."""

import gzip

import numpy as np
import pytest

from ranking import ConfigError, DataError
from ranking.data.scan.findings import scan_report
from ranking.data.splits.splits import open_splits
from tests.support.runs import assert_same_batches, batches_of, config_of, source_of
from tests.support.shop_log import COUNTS, assert_read_as, read, saved, shop_frame, with_bags

FRAME = shop_frame()
SKIP = {"data.on_bad_rows": "skip"}


def report(path, settings=COUNTS):
    config = config_of({"data.format": "auto", "data.train": path, **settings})
    return scan_report(open_splits(config).train_scan)


def joined(frame, separator):
    return frame.assign(C2=frame.C2.map(separator.join))


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(("delimiter", "key"), [("\x01", "auto"), ("\x01", r"\001"), (":", ":")])
def test_other_delimiters(tmp_path, delimiter, key, header):
    path = saved(FRAME, tmp_path / "a", sep=delimiter, header=header)
    assert_read_as(read(path, COUNTS | {"data.delimiter": key}), FRAME)


@pytest.mark.parametrize("key", ["delimiter", "bag_separator"])
@pytest.mark.parametrize("value", ["::", "", "§", '"', "\\x"])
def test_a_separator_is_one_character(tmp_path, key, value):
    with pytest.raises(ConfigError, match=f"data.{key} is .*one ASCII character"):
        read(saved(FRAME, tmp_path / "a"), COUNTS | {f"data.{key}": value})


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(("delimiter", "separator"), [",|", "\t,", ",;", ";,", ",,", "\t ", "|^"])
def test_bags_of_one_size_do_not_hide_the_delimiter(tmp_path, delimiter, separator, header):
    random = np.random.default_rng(0)
    frame = FRAME.assign(C2=[[f"g{n}" for n in random.integers(0, 99, 10)] for _ in FRAME.C2])
    path = saved(joined(frame, separator), tmp_path / "a", sep=delimiter, header=header)
    assert_read_as(read(path), joined(frame, separator))
    assert f"data.bag_separator={separator!r}" in report(path)["warnings"][0]
    assert_read_as(read(path, COUNTS | {"data.bag_separator": separator}), frame)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("separator", "|^,")
def test_bags_in_a_cell_equal_lists(tmp_path, name, separator):
    frame = with_bags(FRAME)
    frame.loc[3, "C1"], frame.at[4, "C2"] = None, []
    lists = saved(frame, tmp_path / "lists.parquet")
    text = saved(joined(frame, separator), tmp_path / name)
    keys = COUNTS | {"data.format": "auto", "data.bag_separator": separator}
    expected = batches_of(COUNTS | {"data.format": "auto", "data.train": lists})
    assert_same_batches(batches_of(keys | {"data.train": text}), expected)
    assert report(text, keys)["sparse"] == report(lists)["sparse"]
    assert report(text, keys)["warnings"] == []
    (warning,) = report(text)["warnings"]
    assert "each cell of C2" in warning


def test_bags_of_ids_and_of_given_sizes(tmp_path):
    frame = FRAME.assign(C1=FRAME.I1, C2=[[str(n), str(n + 10)] for n in FRAME.I1])
    frame.at[7, "C2"] = ["1", "2", "3"]
    path, keys = saved(joined(frame, "^"), tmp_path / "a"), COUNTS | {"data.bag_separator": "^"}
    assert_read_as(read(path, keys), frame, encoded=True)
    with pytest.raises(DataError, match="line 9: C2 has 3 values; expected 2"):
        read(path, keys | {"features.multi_hot_sizes": [1, 2]})


def test_words_and_prices_are_not_taken_for_bags(tmp_path):
    towns = ["New York", "San Jose", "Paris, Texas", "Rome", "Las Vegas", "St. Louis, MO"]
    frame = FRAME.assign(C1=np.resize(towns, 200), C2=[f"{n},5" for n in FRAME.I1])
    assert report(saved(frame, tmp_path / "a"))["warnings"] == []


def test_a_header_of_numbers(tmp_path):
    frame = FRAME.assign(C1=FRAME.I1 + 1, C2=FRAME.I1 + 2)
    path = saved(frame.set_axis(["click", "10", "11", "12"], axis=1), tmp_path / "a")
    keys = {"data.dense_columns": ["10"], "data.sparse_columns": ["11", "12"]}
    for settings in (keys, COUNTS):
        assert_read_as(read(path, settings), frame, encoded=True)
    saved(frame.set_axis(["1", "10", "11", "12"], axis=1), path)
    assert len(read(path)) == 201
    keys = COUNTS | {"data.header": True, "data.label_column": 0}
    assert_read_as(read(path, keys), frame, encoded=True)


def test_rows_of_words_alone_are_not_a_header(tmp_path):
    frame = FRAME.drop(columns="I1")
    path = saved(frame.replace({"label": {0: "no", 1: "yes"}}), tmp_path / "a", header=False)
    counts = {"features.num_dense": 0, "features.num_sparse": 2}
    assert_read_as(read(path, counts), frame, dense=())
    saved(frame[:2].replace({"label": {0: "no", 1: "yes"}}), path, header=False)
    assert_read_as(read(path, counts | {"data.header": False}), frame[:2], dense=())


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_line_breaks_in_quotes(tmp_path, end):
    """Over several pieces of the scan, of which one ends inside quotes."""
    frame = shop_frame(3000)
    frame.loc[::2, "C2"] = 'red,"x"\n\n' + "shoes\n1,2,3,4\n" * 200 + "end"
    path = tmp_path / "a.gz"
    text = frame.to_csv(index=False).replace("\n", end)
    path.write_bytes(gzip.compress(text.encode(), 1))
    source = source_of(path, COUNTS)
    assert source.rows == 3000
    for start, stop in ((0, 3000), (513, 700), (2999, 3000)):
        assert_read_as(source.read(start, stop), frame[start:stop])
    path.write_text(text + "7,1,a,b\n", newline="")
    with pytest.raises(DataError, match=f"line {text.count(chr(10)) + 1}: the label is '7'"):
        read(path)


def test_a_stray_quote_spoils_only_its_line(tmp_path):
    lines = FRAME.to_csv(index=False).splitlines()
    lines[5], lines[9] = '1,2,"s1,tv', '1,2,"s2,tv'
    (tmp_path / "a").write_text("\n".join(lines))
    assert_read_as(read(tmp_path / "a", COUNTS | SKIP), FRAME.drop([4, 8]))


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize(
    ("no", "yes", "key"),
    [
        *((no, yes, None) for no, yes in (("no", "YES"), (-1, 1), ("N", "Y"), ("f", "t"))),
        *(("view", "click", "Click"), (1, 2, 2), (1, 0, 0), (-1.0, 1.0, 1)),
    ],
)
def test_labels_of_two_other_values(tmp_path, name, no, yes, key):
    path = saved(FRAME.assign(label=np.where(FRAME.label, yes, no)), tmp_path / name)
    assert_read_as(read(path, COUNTS | {"data.positive_label": key}), FRAME)


@pytest.mark.parametrize("settings", [{}, SKIP, {"data.positive_label": "bought"}])
def test_labels_that_need_the_key_are_never_skipped(tmp_path, settings):
    path = saved(FRAME.assign(label=np.where(FRAME.label, "click", "view")), tmp_path / "a")
    with pytest.raises(DataError, match=r"'view' and 'click'.*data\.positive_label") as refusal:
        read(path, COUNTS | settings)
    assert "skip" not in str(refusal.value).removeprefix(str(path))


def test_labels_sorted_by_class(tmp_path):
    frame = shop_frame(3000).sort_values("label", ascending=False)
    path = saved(frame.assign(label=2 * frame.label - 1), tmp_path / "a")
    with pytest.raises(DataError, match=r"the label is '-1'.*\n.*data\.positive_label\.$"):
        read(path)
    assert_read_as(read(path, COUNTS | {"data.positive_label": 1}), frame)


def test_a_third_label_is_a_bad_row(tmp_path):
    labels = np.where(FRAME.label, "click", "view")
    labels[7] = "vie"
    path = saved(FRAME.assign(label=labels), tmp_path / "a")
    with pytest.raises(DataError, match="line 9: the label is 'vie'; expected view or click"):
        read(path, COUNTS | {"data.positive_label": "click"})


def test_a_fault_of_the_whole_file_gets_no_advice_to_skip(tmp_path):
    path = saved(FRAME.assign(I1=FRAME.C1), tmp_path / "a")
    with pytest.raises(DataError, match="200 are bad") as refusal:
        read(path)
    assert "on_bad_rows" not in str(refusal.value)


@pytest.mark.parametrize(
    ("scale", "decimals", "marks", "delimiter", "key"),
    [
        (170, 0, ",.", ",", "auto"),
        (170, 0, ",.", "\t", "auto"),
        (170, 0, ",.", ";", "."),
        (170, 0, ".,", ";", ","),
        (170, 0, " ,", ";", "auto"),
        (170, 0, "\u202f,", ";", "auto"),
        (170, 0, "'.", ";", "auto"),
        (170.25, 2, ".,", ";", "auto"),
        (170.25, 2, ",.", ",", "auto"),
        (170_000, 0, ".,", ";", "auto"),
    ],
)
def test_grouped_thousands(tmp_path, scale, decimals, marks, delimiter, key):
    frame, table = FRAME.assign(I1=(FRAME.I1 - 9) * scale), str.maketrans(",.", marks)
    cells = [f"{value:,.{decimals}f}".translate(table) for value in frame.I1]
    path = saved(frame.assign(I1=cells), tmp_path / "a", sep=delimiter)
    assert_read_as(read(path, COUNTS | {"data.decimal_mark": key}), frame)
    if key != "auto":
        with pytest.raises(DataError, match="could be thousands or fractions"):
            read(path)


@pytest.mark.parametrize(("cell", "delimiter"), [("3.455", ";"), ("3,455", ";"), ("3,455", ",")])
def test_thousands_that_come_only_after_the_first_lines(tmp_path, cell, delimiter):
    frame = shop_frame(900).astype({"I1": str})
    frame.loc[800, "I1"] = cell
    path = saved(frame, tmp_path / "a", sep=delimiter)
    with pytest.raises(DataError, match=r"line 802: I1 .*\n.*data\.decimal_mark"):
        read(path)
    point = "," if "." in cell else "."
    assert read(path, COUNTS | {"data.decimal_mark": point}).dense[800] == 3455


def test_ids_as_spark_writes_doubles(tmp_path):
    frame = FRAME.assign(C1=10_047_882 + FRAME.I1, C2=FRAME.I1)
    written = frame.assign(C1=[f"{n / 1e7}E7" for n in frame.C1], C2=frame.C2.astype(float))
    assert_read_as(read(saved(written, tmp_path / "a")), frame, encoded=True)


def test_billions_of_blank_lines_are_refused_after_the_first_millions(tmp_path):
    blank = gzip.compress(b"\n" * 2**24, 9)
    (tmp_path / "a.gz").write_bytes(gzip.compress(FRAME.to_csv(index=False).encode()) + blank * 200)
    with pytest.raises(DataError, match="the limit is 2,097,152 blank lines"):
        read(tmp_path / "a.gz")


def test_too_many_columns(tmp_path):
    (tmp_path / "a").write_text(("1," * 60_000 + "\n") * 3)
    with pytest.raises(DataError, match="it has 60,001 columns; the limit is 50,000"):
        read(tmp_path / "a")


def test_two_stray_quotes_swallow_no_rows(tmp_path):
    lines = FRAME.to_csv(index=False, sep="\t").splitlines()
    lines[10], lines[150] = '1\t2\t"abc\ttv', '1\t2\ttv 32"\ttv'
    (tmp_path / "a").write_text("\n".join(lines))
    with pytest.raises(DataError, match="line 11: the row has 3 columns"):
        read(tmp_path / "a")
    assert len(read(tmp_path / "a", COUNTS | SKIP)) == 199


def test_a_quote_after_a_backslash_is_named(tmp_path):
    frame = FRAME.copy()
    frame.loc[7, "C1"] = '5", or more'
    path = saved(frame, tmp_path / "a", doublequote=False, escapechar="\\")
    with pytest.raises(DataError, match=r"line 9: .*\n.*backslash.*as Parquet\.$"):
        read(path)


def test_lists_as_pandas_writes_them(tmp_path):
    frame = with_bags(FRAME)
    frame.at[4, "C2"] = []
    path = saved(frame, tmp_path / "a")
    assert "data.bag_separator=','" in report(path)["warnings"][0]
    assert_read_as(read(path, COUNTS | {"data.bag_separator": ","}), frame)


def test_bags_with_a_second_separator_get_a_warning(tmp_path):
    frame = joined(with_bags(FRAME), "|").assign(C1=[f"{n}^{n + 1}" for n in FRAME.I1])
    keys = COUNTS | {"data.bag_separator": "|"}
    assert "each cell of C1" in report(saved(frame, tmp_path / "a"), keys)["warnings"][0]


def test_a_decimal_mark_holds_only_for_files_that_are_saved_alike(tmp_path):
    frame = FRAME.assign(I1=FRAME.I1 + 1.125)
    german = saved(frame, tmp_path / "a", sep=";", decimal=",")
    for other in (german, saved(frame, tmp_path / "b")):
        keys = {"data.train": german, "data.eval": other, "data.decimal_mark": ","}
        source = open_splits(config_of(COUNTS | keys | {"data.format": "tsv"})).eval.source
        assert_read_as(source.read(0, 200), frame)
    assert "are read as fractions" in report(tmp_path / "b")["warnings"][0]


def test_first_rows_without_a_header_that_could_mislead(tmp_path):
    frame = FRAME.assign(C1=[f"{n};6;10;28" for n in FRAME.I1])
    assert_read_as(read(saved(frame, tmp_path / "a", header=False)), frame)
    frame = FRAME.assign(C1=FRAME.I1.astype(str), C2=(FRAME.I1 + 1).astype(str))
    frame.loc[0] = 0, 5, "unknown", "other"
    path = saved(frame, tmp_path / "b", header=False)
    assert_read_as(read(path, COUNTS | {"data.encoded": False}), frame)
