"""Makes sure, before work starts, that every node reaches the files that the driver does."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
from ray import cloudpickle

from ranking.core.errors import ConfigError
from ranking.core.system.storage import Location, looked_up
from ranking.ray_runtime.task_errors import original

_CACHE_KEY = "data.cache_dir"
_COPY_BYTES = 64 << 20
_REMEDY = "Use storage that all nodes share: s3://, gs://, or a folder mounted at the same path."


class _NodeLostError(Exception):
    pass


@dataclass(frozen=True)
class SharedFiles:
    read: dict[Location, str]  # with the key that named each
    written: dict[Location, str]  # folders
    copies_cache: bool

    @staticmethod
    def of(
        readers: Mapping[str, Any], written: Mapping[str, Location], cache_dir: str | None
    ) -> "SharedFiles":
        """`readers` are, by key, objects that hold the `Location` of whatever they read."""
        # Not at the top, where the controller and each node's check would load Numba for it.
        from ranking.data.scan.scan import cache_location

        read: dict[Location, str] = {}
        cache = cache_location(cache_dir)
        for key, reader in readers.items():
            for file in _locations_in(reader):
                read.setdefault(file, _CACHE_KEY if file.parent == cache else key)
        folders = {folder: key for key, folder in written.items()}
        return SharedFiles(read, folders, copies_cache=cache_dir is None)

    def reach_nodes(self, status: Callable[[str], None]) -> dict[str, str]:
        """Returns a label selector for the nodes that were checked, and so for no later one."""
        own = ray.get_runtime_context().get_node_id()
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        others = [node for node in nodes if node["NodeID"] != own]
        if others:
            self._reach(others, status)
        return {"ray.io/node-id": f"in({','.join(node['NodeID'] for node in nodes)})"}

    def _reach(self, nodes: list[Any], status: Callable[[str], None]) -> None:
        # Each node may have a folder of that name. Only a new file shows that it is the same one.
        marks = {(folder / "shared").draft(): key for folder, key in self.written.items()}
        try:
            for mark in marks:
                mark.write_bytes(b"shared")
            keys = self._worth_checking() | marks
            sizes = _sizes(list(keys))
            answers = [_on(node, _sizes, list(keys)) for node in nodes]
            for node, answer in zip(nodes, answers, strict=True):
                try:
                    for file, size, found in zip(keys, sizes, _await(answer, node), strict=True):
                        if found == size:
                            continue
                        if keys[file] != _CACHE_KEY or file in marks or not self.copies_cache:
                            shown = file.parent if file in marks else file
                            raise _unshared(keys[file], shown, node, found)
                        status(f"Copying the cache to node {node['NodeManagerAddress']}")
                        _copy(file, node)
                except (_NodeLostError, ray.exceptions.TaskUnschedulableError):
                    continue  # and it will be given no work
        finally:
            for mark in marks:
                mark.delete()

    def _worth_checking(self) -> dict[Location, str]:
        """One remote file for each key shows that a node has the route and the credentials."""
        chosen, remote_keys = {}, set()
        # Many sidecars may not be there, and the cache's listing says so for all.
        cached = looked_up([file for file, key in self.read.items() if key == _CACHE_KEY])
        others = {file: key for file, key in self.read.items() if key != _CACHE_KEY}
        for file, key in (others | dict.fromkeys(cached, _CACHE_KEY)).items():
            if (file.is_local or key not in remote_keys) and file.info().is_file:
                chosen[file] = key
                if not file.is_local:
                    remote_keys.add(key)
        return chosen


def fetch_from(node_id: str, sizes: Mapping[Location, int | None]) -> bool:
    """Copies what a task has left in its node's cache to the driver's. False if that is lost."""
    node = {"NodeID": node_id}
    for file, size in sizes.items():
        if size is None or file.info().size == size:
            continue
        draft = file.draft()
        try:
            for start in range(0, size or 1, _COPY_BYTES):
                _append(draft, _await(_on(node, _piece_of, file, start), node))
            draft.move_to(file)
        except (_NodeLostError, ray.exceptions.RayError):
            return False
        except OSError as error:
            raise ConfigError(
                f"cannot write to {file.parent}: {error}.\nSet {_CACHE_KEY} to a folder with room "
                "that all nodes share."
            ) from None
        finally:
            draft.delete()
    return True


def _locations_in(holder: Any) -> list[Location]:
    """What would travel with it to a task, so that no format need list its files."""
    from ranking.data.sources import Joined

    found: list[Location] = []

    class Finder(cloudpickle.CloudPickler):
        def reducer_override(self, value: Any) -> Any:
            """Which, unlike `persistent_id`, is not asked about each number and string."""
            if isinstance(value, Joined):  # whose own pickle hides its parts
                return list, (list(value.parts),)
            if isinstance(value, Location):
                found.extend([value.stored_in, *value.cache_files])
            if isinstance(value, Location | np.ndarray):
                return list, ()
            return super().reducer_override(value)

    Finder(io.BytesIO()).dump(holder)
    return found


def _on(node: Any, function: Callable[..., Any], *arguments: Any) -> Any:
    there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node["NodeID"], False)
    return ray.remote(function).options(num_cpus=0, scheduling_strategy=there).remote(*arguments)


def _await(answer: Any, node: Any) -> Any:
    """`ray.get` would go on waiting for minutes after a silent node is declared dead."""
    while not ray.wait([answer], timeout=1)[0]:
        if not any(other["Alive"] and other["NodeID"] == node["NodeID"] for other in ray.nodes()):
            raise _NodeLostError
    return ray.get(answer)


def _sizes(files: list[Location]) -> list[int | str | None]:
    """None for a file that is absent, and the cause for one that cannot be looked up."""
    sizes: list[int | str | None] = []
    for file in files:
        try:
            sizes.append(file.afresh().info().size)
        except OSError as error:
            sizes.append(str(error))
    return sizes


def _copy(file: Location, node: Any) -> None:
    draft = file.draft()
    try:
        with file.open() as stream:
            while piece := stream.read(_COPY_BYTES):
                _await(_on(node, _append, draft, piece), node)
        _await(_on(node, Location.move_to, draft, file), node)
    except OSError as error:
        raise _unshared(_CACHE_KEY, file, node, str(original(error))) from None


def _piece_of(file: Location, start: int) -> bytes:
    with file.open() as stream:
        return bytes(stream.read_at(min(_COPY_BYTES, stream.size() - start), start))


def _append(file: Location, piece: bytes) -> None:
    file.parent.make_folder()
    with open(file.path, "ab") as stream:
        stream.write(piece)


def _unshared(key: str, path: Location, node: Any, found: int | str | None) -> ConfigError:
    cause = "it has another size there" if isinstance(found, int) else found or "it is not there"
    return ConfigError(
        f"{key}: node {node['NodeManagerAddress']} cannot use the driver's {path}: {cause}.\n"
        + _REMEDY
    )
