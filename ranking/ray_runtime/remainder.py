"""Makes Ray Data's equal split deal out the rows that it would drop."""

from dataclasses import replace
from typing import Any

from ray.data import Dataset
from ray.data._internal.execution import backpressure_policy
from ray.data._internal.execution.operators.output_splitter import OutputSplitter

from ranking.ray_runtime.pacing import add_policy


class _DealingSplitter(OutputSplitter):
    def all_inputs_done(self) -> None:
        # Ray holds back enough rows to level the shards, so the remainder is still in its buffer.
        rows = sum(self._num_output) + self._buffer.num_rows()
        for shard in range(rows % len(self._num_output)):
            for bundle in self._split_from_buffer(1):
                dealt = replace(bundle, output_split_idx=shard)
                self._output_queue.add(dealt)
                self._metrics.on_output_queued(dealt)
        super().all_inputs_done()


class _InstallSplitter(backpressure_policy.BackpressurePolicy):
    """It limits nothing. A policy is the one hook that is shown the operators before they run."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        for operator in self._topology:
            if isinstance(operator, OutputSplitter):
                operator.__class__ = _DealingSplitter


def keeping_remainder(dataset: Dataset) -> Dataset:
    """A copy whose equal split gives the first shards a row more, where Ray's would drop it."""
    dataset = Dataset.copy(dataset, _deep_copy=True, _as=Dataset)
    add_policy(dataset, _InstallSplitter)
    return dataset
