import tracemalloc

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
    return Order(rows, batch_size, lanes, draw(st.one_of(st.none(), st.integers(0, 9))))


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


@pytest.mark.parametrize("rows", [5_000, 3_000_000])
def test_every_batch_mixes_data_that_is_sorted_by_label(rows):
    click_rates = (epoch_of(Order(rows, 256, 64, 0), 0)[:-1] >= 0.75 * rows).mean(axis=1)
    assert np.abs(click_rates - 0.25).max() < 0.04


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
