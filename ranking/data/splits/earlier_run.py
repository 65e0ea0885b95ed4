"""What a run takes over from an earlier one: the run that it resumes, or that it starts from."""

from dataclasses import dataclass, replace
from typing import Any

from ranking.core.checkpoint.files import Checkpoint, Checkpoints
from ranking.core.config.settings import Config, FeaturesConfig
from ranking.core.errors import ConfigError
from ranking.core.system.storage import Location
from ranking.data.encoding.encoding import Encoding, completed
from ranking.data.formats.cells import TokenRule
from ranking.data.formats.columns.roles import Columns
from ranking.data.scan.scan import Scan
from ranking.data.splits.stored_run import encoding_of, scan_reports


@dataclass(frozen=True)
class EarlierRun:
    """How to read the training files. By default, as they look and under today's rule."""

    rule: TokenRule = "plain"
    encoded: bool | None = None
    keeps_ids: bool = False  # as table rows, however they are numbered
    columns: Columns | None = None  # for their names, should the files now have none
    training_files: frozenset[str] = frozenset()  # of the run that is resumed
    # Of the run to start from, whose weights mean nothing under another hash size or vocabulary.
    weights: Checkpoint | None = None
    encoding: Encoding | None = None
    key: str = "init_from"  # that names it
    may_grow: bool = False  # whether that encoding takes in the new rows' tokens

    @staticmethod
    def of(config: Config) -> "EarlierRun":
        own, files = checkpoint_to_resume(config), frozenset[str]()
        if own:
            _check_same_start(own, config)
        if own and (report := scan_reports(own.folder.parent.parent).get("train")):
            files = frozenset(file["path"] for file in report["files"])
        if key := starting_key(config):
            # A run that has a checkpoint of its own no longer needs the other run.
            weights = own or Checkpoint.of_run(Location.of(getattr(config, key)), key)
            return EarlierRun(
                training_files=files,
                weights=weights,
                encoding=encoding_of(weights),
                key=key,
                may_grow=key == "continue_from" and not own,
            )
        if own is None:
            return EarlierRun()
        same = EarlierRun.of_description(own.manifest["run"]["encoding"])
        return replace(same, columns=encoding_of(own).origin.columns, training_files=files)

    @staticmethod
    def of_description(description: dict[str, Any]) -> "EarlierRun":
        """So that the same files give this encoding again."""
        keeps_ids = not description["vocabulary"]
        return EarlierRun(completed(description)["rule"], description["encoded"], keeps_ids)

    def with_feature_counts(self, features: FeaturesConfig) -> FeaturesConfig:
        """Those of the run to start from, where the config leaves them open."""
        if self.encoding is None:
            return features
        if not features.is_set("num_dense"):
            features = replace(features, num_dense=self.encoding.num_dense)
        if not features.is_set("num_sparse"):
            features = replace(features, num_sparse=self.encoding.num_sparse)
        return features


def starting_key(config: Config) -> str | None:
    """The key that names a run to start from, if one does."""
    return next((key for key in ("init_from", "continue_from") if getattr(config, key)), None)


def checkpoint_to_resume(config: Config) -> Checkpoint | None:
    if not (config.resume and config.run_dir):
        return None
    return Checkpoints(Location.of(config.run_dir) / "checkpoints").latest()


def _check_same_start(own: Checkpoint, config: Config) -> None:
    parent, folder = own.manifest.get("parent"), own.folder.parent.parent
    if parent and not (config.continue_from and _may_be(config.continue_from, parent["run"])):
        raise ConfigError(f"to resume {folder}, add continue_from={parent['run']}, as it had.")
    if config.continue_from and not parent:
        raise ConfigError(
            f"continue_from makes a new run, and {folder} holds one that did not begin so. "
            "Choose another run_dir."
        )


def _may_be(given: str, stored: str) -> bool:
    """A run that is no longer in its place may have been moved."""
    folder, was = Location.of(given).resolved(), Location.of(stored).resolved()
    return was in (folder, folder.parent.parent) or not was.exists()


def for_new_files(encoding: Encoding, scan: Scan, key: str) -> Encoding:
    """An earlier run's encoding, which from now on knows the columns as these files have them."""
    statistics = scan.statistics
    stored = encoding.unexpanded().bag_sizes
    if stored not in (None, encoding.stored_bag_sizes(statistics.bag_min, statistics.bag_max)):
        raise mismatch_error(encoding, scan.files[0].file, key)
    columns = with_names(scan.detected.columns, encoding.origin.columns)
    return replace(encoding, origin=replace(encoding.origin, columns=columns))


def mismatch_error(encoding: Encoding, file: Location, key: str) -> ConfigError:
    stored = encoding.unexpanded().bag_sizes
    kind = "encoded ids" if encoding.encoded else "raw tokens"
    return ConfigError(
        f"{key}: that run read {encoding.num_dense} dense and {encoding.num_sparse} "
        f"sparse features, as {kind} in bags of {list(stored) if stored else 'any length'}, "
        f"and {file} is otherwise. Give data of the same kind."
    )


def with_names(columns: Columns, earlier: Columns | None) -> Columns:
    """Files without names do not make a run forget those that it knew."""
    if columns.is_named or not (earlier and earlier.is_named):
        return columns
    old, new = ((each.label, each.weight, *each.dense, *each.sparse) for each in (earlier, columns))
    if len(old) != len(new):
        return earlier
    names = {at: earlier.names[was] for was, at in zip(old, new, strict=True) if was is not None}
    merged = tuple(names.get(at, name) for at, name in enumerate(columns.names))
    return replace(columns, names=merged, is_named=True)
