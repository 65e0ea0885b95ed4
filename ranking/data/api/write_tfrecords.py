"""A Ray data set as TFRecord files."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from os import PathLike
from typing import Any

import pyarrow as pa
from ray.data import Dataset, Datasink
from ray.data.block import BlockAccessor

from ranking.core.errors import DataError, RankingError
from ranking.core.system.outputs import Output
from ranking.core.system.storage import Location
from ranking.data.formats.feature_spec import KIND_NAMES, FeatureSpec
from ranking.data.formats.tfrecord.example_writer import encode_examples, feature_lists
from ranking.data.formats.tfrecord.schema import load_schema
from ranking.ray_runtime.private_ray import ensure_ray
from ranking.ray_runtime.task_errors import original


def write_tfrecords(dataset: Dataset, path: str | PathLike[str], tf_schema: Any = None) -> None:
    """Writes one `tf.train.Example` a row, to `*.tfrecord` files whose names sort in row order.

    `path` is a folder that is new or empty. Integers and booleans become int64 lists, floats
    become float32 lists, text and bytes become bytes lists, and a null is left out. With
    `tf_schema`, a tensorflow-metadata `Schema` or the path of its text, every column must fit it.
    """
    # A deprecated column is written like any other: only its readers pass it over.
    specs = None if tf_schema is None else load_schema(tf_schema, with_deprecated=True)
    folder = Location.of(path)
    Output.folder("path", folder)
    # An object store moves by copying, and shows a file only once it is whole.
    draft = (folder / "parts").draft() if folder.is_local else folder
    draft.make_folder()
    try:
        ensure_ray()
        ordered = Dataset.copy(dataset, _deep_copy=True)  # with a context of its own
        ordered.context.execution_options.preserve_order = True
        ordered.write_datasink(_Parts(draft, specs))
        if not draft.children():
            (draft / _part_name(0)).write_bytes(b"")
    except BaseException as error:
        draft.delete()
        if isinstance(error, RankingError):
            raise original(error) from None
        raise
    if draft != folder:
        try:
            Output.folder("path", folder)
            for part in draft.children():
                part.move_to(folder / part.name)
        finally:
            draft.delete()


def _part_name(number: int) -> str:
    return f"part-{number:07d}.tfrecord"


class _Parts(Datasink[None]):
    """One file for each task. Ray numbers its tasks in the order of their blocks."""

    def __init__(self, folder: Location, specs: Sequence[FeatureSpec] | None) -> None:
        self._folder, self._specs = folder, specs

    def get_name(self) -> str:
        return "TFRecords"

    def write(self, blocks: Iterable[Any], ctx: Any) -> None:
        file = self._folder / _part_name(ctx.task_idx)
        with ExitStack() as stack:
            stream = None
            for block in blocks:
                table = BlockAccessor.for_block(block).to_arrow()
                if not table.num_rows:
                    continue
                if self._specs:
                    _check(table, self._specs)
                if stream is None:
                    opened = file.filesystem.open_output_stream(file.path, compression=None)
                    stream = stack.enter_context(opened)
                stream.write(encode_examples(table))


def _check(table: pa.Table, specs: Sequence[FeatureSpec]) -> None:
    by_name = {spec.name: spec for spec in specs}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name not in by_name:
            raise DataError(f"column '{name}' is not in tf_schema. Add it, or drop the column.")
        spec, lists = by_name[name], feature_lists(name, column)
        counts = lists.counts[lists.counts > 0]
        if len(counts) and lists.kind != spec.kind:
            raise DataError(
                f"column '{name}' holds {KIND_NAMES[lists.kind]} values; tf_schema says "
                f"{KIND_NAMES[spec.kind]}. Convert the column, or change the schema."
            )
        if spec.count and len(wrong := counts[counts != spec.count]):
            raise DataError(
                f"column '{name}' has a row of {wrong[0]} values; tf_schema says {spec.count}."
            )
