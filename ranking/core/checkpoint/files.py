"""Checkpoints: safetensors files, and a JSON manifest that is written last.

A folder without a manifest is an unfinished save and is never read.
"""

import json
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import safetensors.numpy

from ranking.core.checkpoint.keras_names import under_stored_names
from ranking.core.checkpoint.part import Entry, Part
from ranking.core.checkpoint.state import AVERAGE, PIECE_BYTES, State, weights_of
from ranking.core.errors import ConfigError, DataError
from ranking.core.system.checksum import crc32
from ranking.core.system.outputs import delete_ours
from ranking.core.system.storage import Location

FORMAT_VERSION = 6
MANIFEST = "manifest.json"
_OWN_FILE = re.compile(r"manifest\.json|(part-\d{3,}-\d{5,}|_vocabulary)\.safetensors")
_WRITERS = 4  # so that a disk or an object store is kept busy


@dataclass(frozen=True)
class Checkpoint:
    folder: Location
    manifest: dict[str, Any]

    @staticmethod
    def open(folder: Location) -> "Checkpoint":
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["format_version"] > FORMAT_VERSION:
                raise DataError(
                    f"{folder} has checkpoint format {manifest['format_version']}, and this "
                    f"release reads up to {FORMAT_VERSION}. Upgrade criteo-ranking."
                )
            if manifest.pop("crc32") == _checksum(manifest):
                return Checkpoint(folder, manifest)
        except (ValueError, KeyError, TypeError):
            pass
        raise _damaged(folder / MANIFEST, "it is cut short, or its checksum is wrong")

    @staticmethod
    def of_run(folder: Location, key: str) -> "Checkpoint":
        """The one that a run's result describes, or else its latest, or `folder` itself."""
        checkpoints, file = Checkpoints(folder / "checkpoints"), folder / "metrics.json"
        if steps := folder.is_folder() and checkpoints.steps():
            try:
                metrics = dict(json.loads(file.read_bytes())) if file.exists() else {}
            except (ValueError, TypeError):
                raise DataError(f"{file} is damaged.\nRestore it, or delete it.") from None
            step = metrics.get("checkpoint_step", steps[-1])
            return Checkpoint.open(checkpoints.folder(step if step in steps else steps[-1]))
        if re.fullmatch(r"step-\d+", folder.name) and (folder / MANIFEST).exists():
            return Checkpoint.open(folder)
        raise ConfigError(f"{key}: {folder} holds no checkpoint. Give the folder of a run.")

    @property
    def step(self) -> int:
        return int(self.manifest["step"])

    def load(self, state: State) -> None:
        """Fills the rows that `state` holds, from the files that have any, one at a time."""
        state = under_stored_names(state, self.manifest["shapes"])
        for name, tensor in state.items():
            stored = self.manifest["shapes"].get(name)
            if stored != list(tensor.shape):
                raise DataError(
                    f"{self.folder} does not fit this model: {name} is {stored or 'absent'} "
                    f"there and {list(tensor.shape)} here."
                )
        for entry in self.manifest["files"]:
            arrays = None
            for name, (first, end) in entry["rows"].items():
                held = state[name].held if name in state else range(0)
                start, stop = max(first, held.start), min(end, held.stop)
                if start < stop:
                    arrays = arrays or safetensors.numpy.load(
                        self._read(entry["name"], entry["crc32"])
                    )
                    state[name].write(start, arrays[name][start - first : stop - first])

    def load_model(self, state: State) -> None:
        """The weights alone, as the run scores with them: their moving averages, if it has any."""
        stored, chosen = self.manifest["shapes"], {}
        for name, tensor in weights_of(under_stored_names(state, stored)).items():
            chosen[average if (average := f"{name}:{AVERAGE}") in stored else name] = tensor
        self.load(chosen)

    def attachment(self, name: str) -> bytes:
        return self._read(name, self.manifest["attachments"][name])

    def amend(self, notes: dict[str, Any]) -> None:
        """Changes what the manifest says of the run. The tensors stay as they are."""
        _write_manifest(self.folder, self.manifest | notes)

    def _read(self, name: str, checksum: int) -> bytes:
        file = self.folder / name
        if not file.exists():
            raise _damaged(file, "it is missing")
        content = file.read_bytes()
        if crc32(content) != checksum:
            raise _damaged(file, "its checksum is wrong")
        return content


class Checkpoints:
    """The `checkpoints/` folder of a run. Every worker calls `write_share`, then one `commit`."""

    def __init__(self, root: Location) -> None:
        self._root = root

    def steps(self) -> list[int]:
        return [int(folder.name.removeprefix("step-")) for folder in self._finished()]

    def latest(self) -> Checkpoint | None:
        finished = self._finished()
        return Checkpoint.open(finished[-1]) if finished else None

    def best(self) -> Checkpoint | None:
        """The one with the highest AUC, on the rows that the latest was evaluated on."""
        scored = []
        for folder in self._finished():
            with suppress(DataError):  # only one that is to be loaded has to be sound
                scored.append(Checkpoint.open(folder))
        rows = scored[-1].manifest.get("eval_rows") if scored else None
        scored = [
            checkpoint
            for checkpoint in scored
            if checkpoint.manifest["auc"] is not None
            and checkpoint.manifest.get("eval_rows") == rows
        ]
        return max(scored, key=lambda checkpoint: checkpoint.manifest["auc"], default=None)

    def write_share(self, step: int, parts: Iterable[Part], rank: int) -> list[Entry]:
        """Takes each part only once a writer is free for it. Refuses values not finite."""
        writes: list[Future[Entry]] = []
        with ThreadPoolExecutor(_WRITERS) as writers:
            for number, part in enumerate(parts):
                file = self.folder(step) / f"part-{rank:03d}-{number:05d}.safetensors"
                writes.append(writers.submit(part.write, file))
                if len(writes) >= _WRITERS:
                    writes[-_WRITERS].result()
        return [write.result() for write in writes]

    def commit(
        self,
        step: int,
        files: list[Entry],
        description: dict[str, Any],
        attachments: dict[str, bytes],
    ) -> None:
        folder, listed = self.folder(step), {entry["name"] for entry in files}
        for child in folder.children():
            is_own = _is_own(folder / (child.drafted_name or child.name))
            if is_own and child.name not in listed:  # from a save that was cut off
                child.delete()
        for name, content in attachments.items():
            (folder / name).write_bytes(content)
        shapes = {name: shape for entry in files for name, shape in entry.pop("shapes").items()}
        manifest = {
            "step": step,
            **description,
            "shapes": shapes,
            "files": files,
            "attachments": {name: crc32(content) for name, content in attachments.items()},
        }
        _write_manifest(folder, manifest)

    def discard(self, step: int) -> None:
        _delete(self.folder(step))

    def prune(self, keep: int) -> None:
        best = self.best()
        kept = [*self._finished()[-keep:], best and best.folder]
        for folder in self._folders():
            if folder not in kept:
                _delete(folder)

    def folder(self, step: int) -> Location:
        return self._root / f"step-{step:09d}"

    def _folders(self) -> list[Location]:
        return [
            child for child in self._root.children() if re.fullmatch(r"step-\d{9,}", child.name)
        ]

    def _finished(self) -> list[Location]:
        return [folder for folder in self._folders() if (folder / MANIFEST).exists()]


def copy_parts(state: State) -> Iterator[Part]:
    """Groups ranges of rows into files of bounded size, and copies each when it is asked for."""
    rows: dict[str, range] = {}
    size = 0
    for name, tensor in state.items():
        for start, stop in tensor.pieces():
            added = (stop - start) * tensor.row_bytes
            if rows and (name in rows or size + added > PIECE_BYTES):
                yield Part(state, rows)
                rows, size = {}, 0
            rows[name] = range(start, stop)
            size += added
    if rows:
        yield Part(state, rows)


def _delete(folder: Location) -> None:
    (folder / MANIFEST).delete()  # first, so that a kill leaves no half of a checkpoint
    delete_ours(folder, _is_own)


def _is_own(file: Location) -> bool:
    return bool(_OWN_FILE.fullmatch(file.name))


def _write_manifest(folder: Location, fields: dict[str, Any]) -> None:
    manifest = fields | {"format_version": FORMAT_VERSION}
    (folder / MANIFEST).write_bytes(json.dumps(manifest | {"crc32": _checksum(manifest)}).encode())


def _checksum(manifest: dict[str, Any]) -> int:
    return crc32(json.dumps(manifest, sort_keys=True).encode())


def _damaged(file: Location, cause: str) -> DataError:
    return DataError(
        f"the checkpoint file {file} is damaged: {cause}.\n"
        f"To continue from an earlier checkpoint, move {file.parent} away."
    )
