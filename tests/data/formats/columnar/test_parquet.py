import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.s3_server import serving
from ranking.core.errors import DataError
from ranking.data.formats.columnar.parquet_file import Footer
from ranking.data.formats.columns.roles import ColumnChoice
from ranking.data.formats.reader import ReadSettings
from ranking.data.splits.splits import open_splits
from tests.support import logs
from tests.support.runs import assert_same_batches, batches_of, config_of, source_of
from tests.support.tables import assert_rows, bags_of, reader_of, table_of, write_parquet

SMALL = {"features.num_dense": 1, "features.num_sparse": 2}
SKIP = {"data.on_bad_rows": "skip"}


def read(path, settings=None):
    source = source_of(path, settings, "parquet")
    return source.read(0, source.rows)


def splits_of(path, settings=None):
    data = {"data.format": "parquet", "data.train": path, "data.eval_fraction": 0}
    return open_splits(config_of(data | (settings or {})))


def small_table(**columns):
    ids = {"C1": [1, 2, 3, 4], "C2": [[1], [2], [3], [4]]}
    return pa.table({"label": [0, 1, 0, 1], "I1": [1.0, 2, 3, 4], **ids} | columns)


@pytest.fixture(scope="module")
def many_rows():
    return logs.raw_rows(20_000, num_dense=1, num_sparse=2)


@pytest.mark.parametrize("encoded", [False, True])
def test_the_same_rows_give_the_same_batches_as_text(tmp_path, encoded):
    rows = logs.encoded_rows(1500) if encoded else logs.raw_rows(1500)
    rows[3][20] = "7" if encoded else "not hex"
    text = logs.write_tsv(tmp_path / "a.tsv", rows)
    parquet = write_parquet(tmp_path / "a.parquet", table_of(rows, encoded), row_group_size=400)
    assert_same_batches(
        batches_of({"data.format": "parquet", "data.train": parquet}),
        batches_of({"data.format": "tsv", "data.train": text}),
    )


@pytest.mark.parametrize(
    "kind",
    [pa.large_string(), pa.binary(), pa.string_view(), pa.dictionary(pa.int16(), pa.string())],
)
def test_tokens_of_any_text_type(tmp_path, kind):
    rows = logs.raw_rows(300, num_dense=1, num_sparse=2)
    table = table_of(rows, num_dense=1)
    for at in (2, 3):
        table = table.set_column(at, f"C{at - 1}", table[at].cast(kind))
    assert_rows(read(write_parquet(tmp_path / "a", table, row_group_size=70), SMALL), rows, 1)


def test_what_pandas_writes(tmp_path):
    frame = pd.DataFrame(
        {
            "clicked": [True, False, True],
            "I1": [None, None, None],
            "C1": [5, None, 2**40],
            "C2": pd.Categorical([3, 3, None]),
        },
        index=[7, 3, 9],
    )
    frame.to_parquet(tmp_path / "a")
    rows = read(tmp_path / "a", SMALL | {"data.encoded": False})
    assert rows.label.tolist() == [1, 0, 1]
    assert np.isnan(rows.dense).all()
    assert rows.tokens.tolist() == [5, 3, -1, 3, logs.parse_token(str(2**40), False), -1]


def test_large_and_signed_integer_tokens_stay_distinct_beside_nulls(tmp_path):
    table = small_table(C1=[2**62 + 1, None, 2**62 + 2, -5])
    rows = read(write_parquet(tmp_path / "a", table), SMALL | {"data.encoded": False})
    cells = map(str, (2**62 + 1, "", 2**62 + 2, -5))
    assert rows.tokens[::2].tolist() == [logs.parse_token(cell, False) for cell in cells]


def test_numbers_and_ids_stored_as_text(tmp_path):
    table = small_table(
        label=list("0110"), I1=["2.5", "NA", None, "1e2"], C1=["10", "", "3.0", "7"]
    )
    rows = read(write_parquet(tmp_path / "a", table), SMALL)
    assert rows.label.tolist() == [0, 1, 1, 0]
    np.testing.assert_array_equal(rows.dense[:, 0], [2.5, np.nan, np.nan, 100])
    assert rows.tokens[::2].tolist() == [10, -1, 3, 7]


def test_hugging_face_layout(tmp_path):
    rows = logs.raw_rows(300)
    names = [f"integer_feature_{n}" for n in range(1, 14)]
    names = ["label", *names, *(f"categorical_feature_{n}" for n in range(1, 27))]
    table = table_of(rows).rename_columns(names).select(sorted(names))
    (tmp_path / "README.md").write_text("Click logs")
    for part, day in enumerate(["2015-02-15", "2015-02-15", "2015-03-01"]):
        folder = tmp_path / "data" / f"day={day}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "_SUCCESS").touch()
        write_parquet(folder / f"part-{part:05}.snappy.parquet", table.slice(100 * part, 100))
    assert_rows(read(tmp_path), rows)


def test_columns_named_in_the_config(tmp_path):
    table = pa.table(
        {
            "when": pa.array([1, 2], pa.timestamp("s")),
            "site.name": ["a", "b"],
            "tags": [["c", "d"], None],
            "price": pa.array([3, 4]).cast(pa.decimal128(22, 2)),
            "bought": [1.0, 0.0],
            "w": [0.5, 2],
        }
    )
    settings = {
        "data.label_column": "bought",
        "data.weight_column": "w",
        "data.dense_columns": ["price"],
        "data.sparse_columns": ["tags", "site.name"],
    }
    path = write_parquet(tmp_path / "a", table)
    rows = read(path, settings | {"features.num_dense": 1})
    assert (rows.label.tolist(), rows.weight.tolist()) == ([1, 0], [0.5, 2])
    assert rows.dense.tolist() == [[3], [4]]
    assert bags_of(rows) == [[[12, 13], [10]], [[], [11]]]
    assert read(path, settings).dense.tolist() == [[3], [4]]
    with pytest.raises(DataError, match=r"Set features\.num_dense=1"):
        read(path, settings | {"features.num_dense": 2})
    with pytest.raises(DataError, match="when is of the type timestamp"):
        read(path, settings | {"features.num_dense": 1, "data.dense_columns": ["when"]})


@pytest.mark.parametrize("group_rows", [3000, 20_000])
def test_bags_of_any_length(tmp_path, group_rows):
    random = np.random.default_rng(0)
    bags = [[row % 9] for row in range(17_000)]  # so that no early batch shows that they vary
    bags += [random.integers(0, 50, size).tolist() for size in random.integers(0, 6, 3000)]
    stored = [None if not bag and row % 2 else bag for row, bag in enumerate(bags)]
    columns = {"label": [0, 1] * 10_000, "I1": [0] * 20_000, "C1": stored, "C2": range(20_000)}
    path = write_parquet(tmp_path / "a", pa.table(columns), row_group_size=group_rows)
    split = splits_of(path, SMALL).train
    assert split.encoding.bag_sizes is None
    assert "lengths" in split.take(np.arange(8))
    expected = [[bags[row], [row]] for row in range(16_001, 19_990)]
    assert bags_of(split.source.read(16_001, 19_990)) == expected


def test_a_null_among_lists_of_a_fixed_size_is_an_empty_bag(tmp_path):
    bags = pa.array([[1, 2], [3, 4], None, [5, 6]], pa.list_(pa.int32(), 2))
    rows = read(write_parquet(tmp_path / "a", small_table(C2=bags)), SMALL)
    assert [row[1] for row in bags_of(rows)] == [[1, 2], [3, 4], [], [5, 6]]


@pytest.mark.parametrize("kind", ["list", "fixed", "tensor"])
def test_all_features_of_a_kind_in_one_list(tmp_path, kind):
    rows = logs.encoded_rows(200)
    labels, dense, ids = logs.parse_rows(rows, encoded=True, marks_missing=False)

    def column(matrix):
        tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(matrix)
        return {"list": matrix.tolist(), "fixed": tensors.storage, "tensor": tensors}[kind]

    table = pa.table({"label": labels, "dense": column(dense), "ids": column(ids)})
    assert_rows(read(write_parquet(tmp_path / "a", table)), rows, encoded=True)


def test_one_list_is_cut_into_the_given_bags(tmp_path):
    ids = [[1, 2, 3], [4, 5], [6, 7, 8], [9, 10, 11]]
    table = pa.table({"label": [0, 1, 0, 1], "I1": [0] * 4, "ids": ids})
    settings = SMALL | SKIP | {"features.multi_hot_sizes": [2, 1], "features.vocab_sizes": [20, 10]}
    splits = splits_of(write_parquet(tmp_path / "a", table), settings)
    assert bags_of(splits.train.source.read(0, 2)) == [[[1, 2], [3]], [[6, 7], [8]]]
    short, beyond = splits.train_scan.faults()
    assert "row 2: ids has 2 values; expected 3" in short
    assert "row 4: ids has the id 11, beyond its table of 10 rows" in beyond


@pytest.mark.parametrize(("group_rows", "copies"), [(16_384, 0), (16_385, 1)])
def test_only_large_row_groups_are_copied_and_only_when_asked(
    tmp_path, many_rows, group_rows, copies
):
    path = write_parquet(
        tmp_path / "a", table_of(many_rows, num_dense=1), row_group_size=group_rows
    )
    in_place = source_of(path, SMALL | {"data.cache_dir": str(tmp_path / "cache")}, "parquet")
    scanned = set((tmp_path / "cache").iterdir())
    assert {file.suffix for file in scanned} == {".npz"}
    for source in (in_place, in_place.with_copies()):
        source = pickle.loads(pickle.dumps(source))
        for start, stop in [(0, 1), (1023, 1025), (15_000, 17_048), (19_999, 20_000), (5, 9)]:
            assert_rows(source.read(start, stop), many_rows[start:stop], 1)
    assert len(set((tmp_path / "cache").iterdir()) - scanned) == copies


def test_a_damaged_copy_is_refused_and_a_lost_one_is_made_again(tmp_path, many_rows):
    path = write_parquet(tmp_path / "a", table_of(many_rows, num_dense=1))
    settings = SMALL | {"data.cache_dir": str(tmp_path / "cache"), "data.max_rows": 9000}

    def read_copy():
        return source_of(path, settings, "parquet").with_copies().read(0, 9000)

    assert_rows(read_copy(), many_rows[:9000], 1)
    (copy,) = (tmp_path / "cache").glob("*.parquet")
    whole = copy.read_bytes()
    for damaged in (whole[:1000], whole[:500] + bytes([whole[500] ^ 1]) + whole[501:]):
        copy.write_bytes(damaged)
        with pytest.raises(DataError, match=r"unpacked copy of .* is damaged"):
            read_copy()
    copy.unlink()
    assert_rows(read_copy(), many_rows[:9000], 1)


def test_memory_does_not_follow_the_row_group(tmp_path):
    values = np.random.default_rng(0).integers(0, 2**62, 3_000_000)
    table = pa.table({"label": values % 2, "I1": values, "C1": values, "C2": values})
    path = write_parquet(tmp_path / "a", table, row_group_size=len(values))
    before = pa.total_allocated_bytes()
    reader = reader_of(path, ReadSettings(ColumnChoice(1, 2)))
    peak = max(pa.total_allocated_bytes() for _ in reader.pieces([], whole=True))
    assert peak - before < path.stat().st_size / 4


@pytest.mark.parametrize(
    ("columns", "settings", "cause"),
    [
        ({"label": [0, 1, -1, 1]}, {}, "the label is -1; expected 0 or 1"),
        ({"label": [0, 1, None, 1]}, {}, "the label is missing"),
        ({"label": [0, 1, 1 + 1e-9, 1]}, {}, "the label is 1.000000001"),
        ({"w": [1, 0, np.nan, 1]}, {"data.weight_column": "w"}, "the weight is nan"),
        ({"w": [1, 0, -2, 1]}, {"data.weight_column": "w"}, "the weight is -2"),
        ({"I1": ["1", "2", "x", "4"]}, {}, "I1 is 'x'; expected a number"),
        ({"I1": [[1], [], [1, 2], [4]]}, {}, "I1 has 2 values; expected 1"),
        ({"C1": [1, 2, -3, 4]}, {}, "C1 is -3; expected an id"),
        ({"C1": [1, 2, 2.5, 4]}, {}, "C1 is 2.5; expected an id"),
        ({"C2": [[], [1, 2], [3, 9], [4]]}, {"features.vocab_sizes": 9}, "C2 has the id 9, beyond"),
        ({"C2": [[1], [2], [0] * 65_537, [4]]}, {}, "C2 has 65537 values; the limit is 65536"),
        (
            {"C2": [[1, 1], [2, 2], [3], [4, 4]]},
            {"features.multi_hot_sizes": [1, 2]},
            "C2 has 1 values; expected 2",
        ),
    ],
)
def test_a_bad_row_is_named_or_skipped(tmp_path, columns, settings, cause):
    path = write_parquet(tmp_path / "a", small_table(**columns), row_group_size=2)
    with pytest.raises(DataError, match=f"{path}, row 3: {cause}"):
        read(path, SMALL | settings)
    assert [bags[0] for bags in bags_of(read(path, SMALL | SKIP | settings))] == [[1], [2], [4]]


@pytest.mark.parametrize("group_rows", [700, 20_000])
def test_ranges_are_right_among_many_skipped_rows(tmp_path, many_rows, group_rows):
    rows = [["2", *row[1:]] if at % 7 == 0 else row for at, row in enumerate(many_rows)]
    path = write_parquet(tmp_path / "a", table_of(rows, num_dense=1), row_group_size=group_rows)
    good = [row for row in rows if row[0] != "2"]
    splits = splits_of(path, SMALL | SKIP)
    assert splits.train_scan.skipped_rows == len(rows) - len(good)
    for start, stop in [(0, 600), (7000, 9048), (len(good) - 5, len(good))]:
        assert_rows(splits.train.source.read(start, stop), good[start:stop], 1)


@pytest.mark.parametrize("group_rows", [5000, 20_000])
def test_a_flipped_bit_fails_its_page_checksum(tmp_path, many_rows, group_rows):
    options = {"row_group_size": group_rows, "compression": None, "write_page_checksum": True}
    path = write_parquet(tmp_path / "a", table_of(many_rows, num_dense=1), **options)
    footer = pq.read_metadata(path)
    column = footer.row_group(footer.num_row_groups - 1).column(1)
    content = bytearray(path.read_bytes())
    content[column.data_page_offset + 500] ^= 1
    path.write_bytes(content)
    with pytest.raises(DataError, match=r"a, rows \d+ to 20000: .*damaged.*CRC"):
        read(path, SMALL | SKIP)


def test_a_cut_file_and_an_empty_one(tmp_path):
    path = write_parquet(tmp_path / "a", small_table())
    empty = write_parquet(tmp_path / "0", small_table().slice(0, 0))
    with pytest.raises(DataError, match=f"{empty}: the file is empty"):
        read(tmp_path, SMALL)
    assert len(read(tmp_path, SMALL | SKIP)) == 4
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(DataError, match=f"{path}, the footer .* cut short or damaged"):
        read(path, SMALL)


def test_damage_anywhere_is_a_data_error_or_leaves_rows(tmp_path):
    table = small_table(C1=["aa", None, "0b", "cc"])
    whole = write_parquet(tmp_path / "a", table, store_schema=False).read_bytes()
    refused = 0
    for position in range(0, len(whole), 5):
        path = tmp_path / str(position)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :])
        try:
            assert len(read(path, SMALL | {"data.encoded": False})) == 4
        except DataError as error:
            assert str(path) in str(error)
            refused += 1
    assert refused > 20


def test_a_file_that_spark_wrote(criteo):
    path = criteo / "as-saved" / "spark-ids.parquet"
    splits = splits_of(path)
    rows, frame = splits.train.source.read(0, 2200), pd.read_parquet(path)
    assert (splits.train.source.rows, rows.label.sum()) == (2200, 57)
    assert (splits.encoding.encoded, splits.encoding.dense_transform) == (True, "none")
    np.testing.assert_array_equal(rows.tokens.reshape(-1, 26), frame.iloc[:, 14:])


def test_a_copy_of_fewer_rows_is_not_taken_for_a_longer_one(tmp_path):
    ids = np.arange(40_000) % 100
    path = write_parquet(
        tmp_path / "a", pa.table({"label": ids % 2, "I1": ids, "C1": ids, "C2": ids})
    )
    settings = SMALL | SKIP | {"data.cache_dir": str(tmp_path / "cache"), "data.max_rows": 8000}
    for size in (100, 25):
        source = source_of(path, settings | {"features.vocab_sizes": size}, "parquet")
        assert source.with_copies().read(0, 8000).tokens[::2].tolist() == [*ids[ids < size][:8000]]


def test_text_whose_dictionary_falls_back_to_deltas_is_not_read_as_a_dictionary():
    def chunk(name, *encodings):
        sizes = {"dictionary_page_offset": 4, "data_page_offset": 90, "total_uncompressed_size": 99}
        kind = {"physical_type": "BYTE_ARRAY", "has_dictionary_page": True, "num_values": 999}
        return SimpleNamespace(path_in_schema=name, encodings=encodings, **sizes, **kind)

    # Arrow writes no such file, as Parquet's Java and Rust writers do.
    chunks = [chunk("a", "RLE_DICTIONARY"), chunk("b", "RLE_DICTIONARY", "DELTA_BYTE_ARRAY")]
    group = SimpleNamespace(column=chunks.__getitem__, num_columns=2)
    footer = Footer(None, SimpleNamespace(row_group=lambda at: group), None)
    assert footer.repetitive_texts(0) == ["a"]


def test_a_remote_file_that_is_replaced_is_said_to_have_changed(tmp_path, many_rows):
    table = table_of(many_rows, num_dense=1)
    write_parquet(tmp_path / "a.parquet", table)
    with serving(tmp_path) as server:
        source = source_of(server.uri("a.parquet"), SMALL, "parquet")
        write_parquet(tmp_path / "a.parquet", table.slice(9000), compression="zstd")
        with pytest.raises(DataError, match="has changed since it was scanned"):
            source.read(0, 20_000)
