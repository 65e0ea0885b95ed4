import os
import pickle
import zipfile

import numpy as np
import pytest

from ranking.core.errors import DataError
from ranking.core.features import MLPERF_BAG_SIZES
from ranking.data.scan.paths import find_files
from tests.support import logs
from tests.support.runs import assert_same_batches, batches_of, job_of, source_of
from tests.support.tables import day_arrays, write_day


def read(path, settings=None):
    source = source_of(path, settings, "npy")
    return source.read(0, source.rows)


def assert_arrays(rows, labels, dense, sparse):
    np.testing.assert_array_equal(rows.label, labels.ravel())
    np.testing.assert_array_equal(rows.dense, dense)
    np.testing.assert_array_equal(rows.tokens, sparse.ravel())


def test_the_same_rows_give_the_same_batches_as_text(tmp_path):
    rows = logs.encoded_rows(900)
    (tmp_path / "npy").mkdir()
    for day, start in [(2, 0), (10, 500)]:
        write_day(tmp_path / "npy", day, *logs.parse_rows(rows[start : start + 500], encoded=True))
    assert_same_batches(
        batches_of({"data.format": "npy", "data.train": tmp_path / "npy"}),
        batches_of({"data.format": "tsv", "data.train": logs.write_tsv(tmp_path / "a", rows)}),
    )


@pytest.mark.parametrize("zip64", [False, True])
def test_any_range_of_multi_hot_rows(tmp_path, monkeypatch, zip64):
    labels, dense, bags = day_arrays(5000, bag_sizes=MLPERF_BAG_SIZES)
    if zip64:  # as archives beyond 4 GiB are written
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1000)
    write_day(tmp_path, 0, labels, dense, bags)
    source = pickle.loads(pickle.dumps(source_of(tmp_path, format="npy")))
    for rows in [slice(0, 1), slice(2000, 4048), slice(4999, 5000)]:
        decoded = source.read(rows.start, rows.stop)
        assert_arrays(decoded, labels[rows], dense[rows], np.hstack(bags)[rows])
        assert (decoded.lengths == MLPERF_BAG_SIZES).all()


def test_other_types_and_orders(tmp_path):
    labels, dense, sparse = day_arrays(1200)
    dense = dense.astype(np.float16)
    write_day(tmp_path, 0, labels[:, 0] > 0, np.asfortranarray(dense), sparse.astype(">u8"))
    rows = source_of(tmp_path, format="npy").read(600, 1100)
    assert_arrays(rows, labels[600:1100], dense[600:1100], sparse[600:1100])


@pytest.mark.parametrize(
    "names",
    [[""], ["*"], ["*_labels.npy"], ["day_9_dense.npy", "day_9_labels.npy", "day_10_sparse.npy"]],
)
def test_each_day_counts_once_however_it_is_named(tmp_path, names):
    for day in (9, 10):
        write_day(tmp_path, day, *day_arrays(3))
    found = find_files([tmp_path / name for name in names], "input")
    assert [file.name for file in found] == ["day_9_sparse.npy", "day_10_sparse.npy"]


@pytest.mark.parametrize(
    ("name", "ids"), [("", 52), ("day_0_dense.npy", 52), ("day_0_sparse.npy", 26), ("*.npy", 26)]
)
def test_multi_hot_is_preferred_unless_only_one_hot_is_named(tmp_path, name, ids):
    write_day(tmp_path, 0, *day_arrays(3))
    write_day(tmp_path, 0, *day_arrays(3, bag_sizes=[2] * 26))
    assert len(read(tmp_path / name).tokens) == 3 * ids


@pytest.mark.parametrize("part", ["labels", "dense", "sparse"])
def test_a_faulty_sibling_is_named(tmp_path, part):
    write_day(tmp_path, 0, *day_arrays(50))
    path = tmp_path / f"day_0_{part}.npy"
    array, whole = np.load(path), path.read_bytes()
    path.write_bytes(whole[:-4])
    with pytest.raises(DataError, match=f"{path} is cut short: it ends at byte {len(whole) - 4}"):
        read(tmp_path)
    path.write_bytes(whole[:20] + b"((" + whole[22:])
    with pytest.raises(DataError, match=f"{path}, byte 0: it has no NumPy header"):
        read(tmp_path)
    np.save(path, array[:49])
    with pytest.raises(DataError, match=f"{path} has 49"):
        read(tmp_path)
    np.save(path, np.hstack([array, array]))
    with pytest.raises(DataError, match=f"{path} has {2 * array.shape[1]} columns"):
        read(tmp_path)
    np.save(path, array.astype(object))
    with pytest.raises(DataError, match="Pickled objects are never loaded"):
        read(tmp_path)
    path.unlink()
    with pytest.raises(DataError, match=f"{path.name} is missing beside it"):
        read(tmp_path)


def test_faulty_archives(tmp_path):
    write_day(tmp_path, 0, *day_arrays(50, bag_sizes=[2] * 26))
    path = tmp_path / "day_0_sparse_multi_hot.npz"
    members, whole = dict(np.load(path)), path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(DataError, match=f"{path}: the archive is cut short"):
        read(tmp_path)
    flipped = bytearray(whole)
    flipped[whole.index(members["7"].tobytes())] ^= 1
    path.write_bytes(flipped)
    with pytest.raises(DataError, match=r"member 7\.npy: its checksum is wrong"):
        read(tmp_path)
    np.savez_compressed(path, **members)
    with pytest.raises(DataError, match=rf"{path} is compressed.*\n.*numpy\.savez"):
        read(tmp_path)
    np.savez(path, X_cat=members["0"])
    with pytest.raises(DataError, match=r"expected the members 0 to 25.*It has: X_cat"):
        read(tmp_path)


def test_an_array_of_another_name_and_a_named_column_are_refused(tmp_path):
    write_day(tmp_path, 0, *day_arrays(5))
    with pytest.raises(DataError, match="no named columns"):
        read(tmp_path, {"data.weight_column": "w"})
    np.save(tmp_path / "clicks.npy", np.zeros(3))
    with pytest.raises(DataError, match=r"clicks\.npy: its name .*\nA day is day_D_labels"):
        read(tmp_path)


def test_ids_beyond_their_table_are_wrapped_only_on_request(tmp_path):
    labels, dense, sparse = day_arrays(50)
    sparse[6, 3] = 1234
    write_day(tmp_path, 0, labels, dense, sparse)
    with pytest.raises(DataError, match=r"row 7: .* the id 1234, beyond its table of 100 .*modulo"):
        read(tmp_path, {"features.vocab_sizes": 100})
    sizes = tuple(range(5, 31))
    data = {"data.format": "npy", "data.train": tmp_path, "data.eval": tmp_path}
    job = job_of(data | {"features.vocab_sizes": sizes, "features.wrap_ids": True})
    for split in (job.train, job.eval):
        np.testing.assert_array_equal(split.take(np.arange(50))["ids"], sparse % sizes)


def test_a_changed_sibling_is_scanned_anew(tmp_path):
    labels, dense, sparse = day_arrays(50)
    write_day(tmp_path, 0, labels, dense, sparse)
    assert len(read(tmp_path)) == 50
    labels[9] = 2
    np.save(tmp_path / "day_0_labels.npy", labels)
    os.utime(tmp_path / "day_0_labels.npy", (1, 1))
    with pytest.raises(DataError, match=r"row 10: the label in day_0_labels\.npy is 2; expected"):
        read(tmp_path)
    kept = (np.delete(array, 9, axis=0) for array in (labels, dense, sparse))
    assert_arrays(read(tmp_path, {"data.on_bad_rows": "skip"}), *kept)
