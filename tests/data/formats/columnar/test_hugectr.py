import numpy as np
import pytest

from ranking.core.errors import DataError
from ranking.core.features import MLPERF_BAG_SIZES
from ranking.data.scan import scan
from ranking.data.splits.splits import open_splits
from tests.support.runs import assert_same_batches, batches_of, config_of, source_of
from tests.support.tables import day_arrays, write_day


def write_bin(path, labels, dense, bags):
    np.hstack([labels.view("<i4"), dense.view("<i4"), *bags]).tofile(path)
    return path


def layout(num_dense, bag_sizes):
    counts = {"features.num_dense": num_dense, "features.num_sparse": len(bag_sizes)}
    return counts | {"features.multi_hot_sizes": list(bag_sizes)}


@pytest.mark.parametrize("format", ["hugectr", "auto"])
def test_the_same_rows_give_the_same_batches_as_npy(tmp_path, format):
    arrays = day_arrays(3000, bag_sizes=MLPERF_BAG_SIZES)
    write_day(tmp_path, 0, *arrays)
    file = write_bin(tmp_path / "rows", *arrays)
    assert file.stat().st_size == 3000 * 912
    assert_same_batches(
        batches_of({"data.format": format, "data.train": file}),
        batches_of({"data.format": "npy", "data.train": tmp_path / "day_0_dense.npy"}),
    )


@pytest.mark.parametrize(
    ("num_dense", "bag_sizes", "settings"),
    [
        (2, [3, 1], layout(2, [3, 1])),
        (0, [2], layout(0, [2])),
        (13, [1] * 26, {"features.multi_hot_sizes": 1}),
        (1, [1, 1], {"features.num_dense": 1, "features.num_sparse": 2}),
    ],
)
@pytest.mark.parametrize("label_type", ["<i4", "<f4"])
def test_any_range_of_other_layouts(tmp_path, num_dense, bag_sizes, settings, label_type):
    labels, dense, bags = day_arrays(900, bag_sizes=bag_sizes)
    dense = dense[:, :num_dense].copy()
    file = write_bin(tmp_path / "rows", labels.astype(label_type), dense, bags)
    rows = source_of(file, settings, "auto").read(500, 800)
    np.testing.assert_array_equal(rows.label, labels[500:800, 0])
    np.testing.assert_array_equal(rows.dense, dense[500:800])
    np.testing.assert_array_equal(rows.tokens, np.hstack(bags)[500:800].ravel())
    assert (rows.lengths == bag_sizes).all()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "a dense feature would hold integers"),
        (layout(1, [1]), "labels would not be 0 or 1"),
        (layout(2, [3, 6]), "a sparse feature would hold floats"),  # two rows for one
        (layout(1, [2, 2]), "a sparse feature would hold floats"),
        (layout(3, [1, 1]), "a dense feature would hold integers"),
    ],
)
def test_another_layout_is_refused_even_where_the_size_fits(tmp_path, settings, cause):
    labels, dense, bags = day_arrays(38 * 50, bag_sizes=[2, 1])
    file = write_bin(tmp_path / "rows", labels, dense[:, :2].copy(), bags)
    with pytest.raises(DataError, match=f"{file}: .*{cause}.\nSet features.num_dense"):
        source_of(file, settings | {"data.on_bad_rows": "skip"}, "hugectr")


def test_hashes_are_not_taken_for_floats(tmp_path):
    labels, dense, (ids,) = day_arrays(100, bag_sizes=[2])
    ids[:, 0], ids[:, 1] = 2**30, ids[:, 1] * 21_000_000
    file = write_bin(tmp_path / "rows", labels, dense, [ids])
    source = source_of(file, {"features.num_sparse": 2, "data.encoded": False}, "hugectr")
    assert source.rows == 100


def test_a_cut_file_and_a_bad_row(tmp_path):
    labels, dense, bags = day_arrays(100, bag_sizes=MLPERF_BAG_SIZES)
    labels[41] = 7
    file = write_bin(tmp_path / "rows", labels, dense, bags)
    with pytest.raises(DataError, match="rows, row 42: the label is"):
        source_of(file, format="hugectr")
    assert source_of(file, {"data.on_bad_rows": "skip"}, "hugectr").rows == 99
    file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(DataError, match=r"91,196 bytes are no whole number.*\nIf it is cut short"):
        source_of(file, format="hugectr")


def test_the_published_folder_with_only_its_first_rows_scanned(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "_SAMPLE_ROWS", 1)
    for name, rows in {"train": 2000, "val": 300, "test": 200}.items():
        arrays = day_arrays(rows, seed=rows, bag_sizes=MLPERF_BAG_SIZES)
        write_bin(tmp_path / f"{name}_data.bin", *arrays)
    settings = {"data.format": "hugectr", "data.train": tmp_path, "features.vocab_sizes": 100}
    splits = open_splits(config_of(settings))
    assert [s.source.rows for s in (splits.train, splits.eval, splits.test)] == [2000, 300, 200]
    assert not splits.train_scan.statistics.is_complete
    last = np.hstack(day_arrays(2000, seed=2000, bag_sizes=MLPERF_BAG_SIZES)[2])[-1]
    np.testing.assert_array_equal(splits.train.source.read(1999, 2000).tokens, last)
