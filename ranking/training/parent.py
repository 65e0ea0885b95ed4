"""The run that a new one starts from: its weights by `init_from`, or all by `continue_from`."""

from dataclasses import dataclass, replace
from typing import Any

from ranking.core.checkpoint.files import Checkpoint
from ranking.core.checkpoint.state import AVERAGE, State
from ranking.core.config.model import model_differences
from ranking.core.config.settings import Config
from ranking.core.config.typed import build, differences, plain
from ranking.core.errors import ConfigError
from ranking.data.encoding.differences import Change, contradicted_keys, encoding_differences
from ranking.data.loading.order import Order
from ranking.data.scan.scan import Scan
from ranking.data.splits.earlier_run import checkpoint_to_resume
from ranking.data.splits.splits import Splits
from ranking.data.splits.stored_run import encoding_description


@dataclass(frozen=True)
class Parent:
    """Where a continued run begins. Its fields are stored by name, as a checkpoint's `parent`."""

    run: str
    step: int
    rows: int  # that it and its own parents trained on
    contents: tuple[str, ...]  # the digests of their training files

    @staticmethod
    def stored_in(checkpoint: Checkpoint) -> "Parent | None":
        stored = checkpoint.manifest.get("parent")
        return build(Parent, stored) if stored else None

    @staticmethod
    def of(config: Config, splits: Splits) -> "Parent | None":
        if own := checkpoint_to_resume(config):
            return Parent.stored_in(own)
        checkpoint = splits.initial_weights
        if not (config.continue_from and checkpoint):
            return None
        before = Parent.stored_in(checkpoint) or Parent("", 0, 0, ())
        data, trainer = (checkpoint.manifest["run"][group] for group in ("data", "trainer"))
        order = Order(data["training_rows"], trainer["global_batch_size"], data["lanes"], None)
        files = checkpoint.manifest.get("repeating", {}).get("train_files")
        return Parent(
            str(checkpoint.folder.parent.parent),
            checkpoint.step,
            before.rows + order.rows_before(checkpoint.step - before.step),
            before.contents + tuple(files or filter(None, [data.get("content")])),
        )

    def facts(self) -> dict[str, Any]:
        """For `metrics.json`."""
        return {"run": self.run, "step": self.step, "rows": self.rows}

    def has_trained_on(self, scan: Scan) -> bool:
        return not {scan.digest, *file_digests(scan)}.isdisjoint(self.contents)


def file_digests(scan: Scan | None) -> list[str]:
    return [str(file.index.statistics.digest) for file in scan.files if file.rows] if scan else []


def fitting_weights(config: Config, splits: Splits) -> Checkpoint | None:
    """Those to start from. Refuses them if this run's settings or rows give them no meaning."""
    checkpoint = splits.initial_weights
    if checkpoint is None:
        return None
    now = splits.encoding.description()
    now["shared_rows"] = config.features.shared_table_rows or now["shared_rows"]
    changes = encoding_differences(encoding_description(checkpoint), now, "features.")
    is_raw = splits.train_scan and not splits.is_prepared
    # Raw files are matched with the inherited encoding's columns, and may have made it grow.
    settled = ("columns", "vocabulary", "vocab_sizes") if is_raw else ()
    changes = [change for change in changes if change[0].split(".")[1] not in settled]
    changes += [
        change
        for change in model_differences(checkpoint.manifest["run"]["model"], config.model)
        if not config.model.is_training_only(change[0].removeprefix("model."))
    ]
    key, remedy = "init_from", "Repeat the settings in that run's config.yaml."
    if config.continue_from:
        key, remedy = "continue_from", "Leave those keys out."
        if changes and splits.is_prepared:
            remedy = "Give the raw rows, or prepare them with that run's values of those keys."
        changes += _state_differences(checkpoint, config)
        changes += contradicted_keys(config.features, splits.encoding) if is_raw else []
    if changes:
        lines = dict.fromkeys(f"  {name}: was {a}, is now {b}\n" for name, a, b in changes)
        raise ConfigError(
            f"{key}: the weights of {checkpoint.folder} do not fit, as these differ:\n"
            f"{''.join(lines)}{remedy}"
        )
    return checkpoint


def _state_differences(checkpoint: Checkpoint, config: Config) -> list[Change]:
    """Of the settings that need state which the checkpoint may lack."""
    stored, now = checkpoint.manifest["run"]["optimizer"], plain(config.optimizer)
    names = {group: {"name": now[group]["name"]} for group in stored}
    changes = differences({"optimizer": stored}, {"optimizer": names})
    has_average = any(name.endswith(f":{AVERAGE}") for name in checkpoint.manifest["shapes"])
    if config.trainer.ema_decay and not has_average:
        changes.append(("trainer.ema_decay", None, config.trainer.ema_decay))
    return changes


def load_into_grown(checkpoint: Checkpoint, state: State) -> None:
    """All of it. The rows that tables have gained keep their initial values."""
    shapes, known = checkpoint.manifest["shapes"], dict(state)
    for name, tensor in state.items():
        if not name.startswith("embeddings.") or name not in shapes:
            continue
        rows, held = shapes[name][0], tensor.held
        shard = range(held.start, min(held.stop, rows))
        known[name] = replace(tensor, shape=(rows, *tensor.shape[1:]), shard=shard)
        if name.endswith(f":{AVERAGE}"):  # of a row that has never moved
            weights = state[name.removesuffix(f":{AVERAGE}")]
            for start, stop in tensor.pieces(range(max(held.start, rows), held.stop)):
                tensor.write(start, weights.read(start, stop))
    checkpoint.load(known)
