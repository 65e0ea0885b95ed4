import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ranking.data.loading.order import Order
from ranking.training.job import Worker
from tests.support import logs
from tests.support.runs import assert_same_batches, batches_of


@st.composite
def orders(draw):
    batch_size = draw(st.integers(1, 300))
    lanes = draw(st.integers(1, min(batch_size, 7)))
    rows = draw(st.one_of(st.integers(1, 50), st.integers(1, 40_000)))
    seed = draw(st.one_of(st.none(), st.integers(0, 9)))
    return Order(rows, batch_size, lanes, seed, draw(st.sampled_from([0, 1, 5000, 2**23])))


def epoch_of(order, epoch):
    steps = range(epoch * order.steps_per_epoch, (epoch + 1) * order.steps_per_epoch)
    return order.row_numbers(steps, range(order.lanes))


@settings(max_examples=150)
@given(orders(), st.integers(0, 2))
def test_every_row_comes_once_an_epoch_and_padding_comes_last(order, epoch):
    numbers = epoch_of(order, epoch).ravel()
    np.testing.assert_array_equal(np.sort(numbers[: order.rows]), np.arange(order.rows))
    assert (numbers[order.rows :] == -1).all()
    assert len(numbers) - order.rows < order.batch_size


@settings(max_examples=150)
@given(orders(), st.data())
def test_a_step_depends_neither_on_the_workers_nor_on_where_reading_starts(order, data):
    workers = data.draw(st.integers(1, order.lanes))
    start = data.draw(st.integers(0, 2 * order.steps_per_epoch - 1))
    stop = data.draw(st.integers(start + 1, 2 * order.steps_per_epoch))
    shares = [
        order.row_numbers(range(start, stop), order.lanes_of(rank, workers))
        for rank in range(workers)
    ]
    whole = np.vstack([epoch_of(order, 0), epoch_of(order, 1)])[start:stop]
    np.testing.assert_array_equal(np.hstack(shares), whole)
    assert (whole[0] >= 0).sum() == order.rows_in(start)


def test_the_shuffle_is_new_for_each_epoch_and_seed():
    def companions(seed, epoch):
        steps = epoch_of(Order(50_000, 500, 64, seed), epoch)
        return set(steps[(steps == 123).any(axis=1)].ravel())

    assert companions(0, 0) == companions(0, 0)
    assert len(companions(0, 0) & companions(0, 1)) < 25
    assert len(companions(0, 0) & companions(1, 0)) < 25


def test_unshuffled_rows_keep_the_order_of_the_data():
    np.testing.assert_array_equal(epoch_of(Order(10, 4, 2, None), 1).ravel(), [*range(10), -1, -1])


@pytest.mark.parametrize(("rows", "block_rows"), [(5_000, 0), (3_000_000, 0), (3_000_000, 2**23)])
def test_every_batch_mixes_data_that_is_sorted_by_label(rows, block_rows):
    numbers = epoch_of(Order(rows, 256, 64, 0, block_rows), 0)[:-1]
    assert np.abs((numbers >= 0.75 * rows).mean(axis=1) - 0.25).max() < 0.04


def test_lanes_in_blocks_do_not_move_in_step_through_files_that_are_each_sorted():
    numbers = epoch_of(Order(64 * 50_000, 256, 64, 0, 2**23), 0)
    assert np.abs((numbers % 50_000 >= 25_000).mean(axis=1) - 0.5).max() < 0.25


def test_a_lane_stays_in_a_block_until_it_has_used_it():
    order = Order(20 * 8192 + 100, 64, 1, 0, block_rows=8192)
    turns, starts, stops = order.chunks(0, range(order.steps_per_epoch), range(1)).T
    by_turn = np.lexsort((-starts, turns))  # one chunk runs past the last row
    jumps = turns[by_turn][1:][(starts[by_turn][1:] - stops[by_turn][:-1]) % order.rows != 0]
    assert 15 <= len(jumps) <= 20
    assert set(jumps % 4) == {0}


@settings(max_examples=100)
@given(orders().filter(lambda order: order.seed is not None), st.data())
def test_the_chunks_of_a_turn_are_its_rows(order, data):
    turn = data.draw(st.integers(0, (order.steps_per_epoch - 1) // order.steps_per_chunk))
    steps = range(order.steps_per_epoch)[turn * order.steps_per_chunk :][: order.steps_per_chunk]
    numbers = epoch_of(order, 1)[steps.start : steps.stop]
    chunks = order.chunks(1, steps, range(order.lanes))
    assert set(chunks[:, 0]) == {turn}
    rows = np.concatenate([np.arange(start, stop) for _, start, stop in chunks])
    np.testing.assert_array_equal(np.sort(rows), np.sort(numbers[numbers >= 0]))


@pytest.mark.parametrize(
    ("order", "checksum"),
    [
        (Order(100_003, 300, 7, 5), 0x34A2D437),
        (Order(4_195_197_692, 65_536, 64, 0), 0x51C9F997),
        (Order(100_003, 300, 7, 5, block_rows=5000), 0x21F5BC47),
        (Order(4_195_197_692, 65_536, 64, 0, block_rows=2**23), 0xC6AA11CA),
    ],
)
def test_the_orders_of_stored_runs_stay_as_they_are(order, checksum):
    steps = range(order.steps_per_epoch - 20, order.steps_per_epoch + 20)
    assert zlib.crc32(order.row_numbers(steps, range(order.lanes))) == checksum


def test_a_step_of_the_terabyte_data_needs_little_memory():
    order = Order(4_195_197_692, 65_536, 64, 0)
    order.row_numbers(range(1), range(1))  # compiles
    tracemalloc.start()
    numbers = order.row_numbers(range(60_000, 60_002), range(64))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(np.unique(numbers)) == 131_072
    assert 2**31 < numbers.max() < order.rows
    assert peak < 16 * 2**20


def test_thousands_of_tiny_epochs():
    batches = batches_of({"data.max_rows": 3, "trainer.epochs": 1500, "features.num_sparse": 1})
    assert [sorted(batch["row"][:3]) for batch in batches] == [[0, 1, 2]] * 1500


def test_batches_hold_the_rows_that_they_name_on_any_number_of_workers(tmp_path):
    rows = logs.encoded_rows(9001)
    settings = {
        "data.format": "tsv",
        "data.train": logs.write_tsv(tmp_path / "a.tsv", rows),
        "data.lanes": 3,  # so that an epoch has several chunks
        "trainer.global_batch_size": 100,
        "trainer.epochs": 2,
    }
    alone = batches_of(settings)
    labels, dense, ids = logs.parse_rows(rows, encoded=True)
    for batch in alone:
        numbers = batch["row"][batch["row"] >= 0]
        np.testing.assert_array_equal(batch["label"][: len(numbers)], labels[numbers])
        np.testing.assert_array_equal(batch["dense"][: len(numbers)], np.nan_to_num(dense[numbers]))
        np.testing.assert_array_equal(batch["ids"][: len(numbers)], np.maximum(ids[numbers], 0))
        np.testing.assert_array_equal(batch["weight"], batch["row"] >= 0)
    shares = zip(*(batches_of(settings, Worker(rank, 2), 37) for rank in range(2)), strict=True)
    joined = [{name: np.concatenate([a[name], b[name]]) for name in a} for a, b in shares]
    assert_same_batches(joined, alone[37:])
