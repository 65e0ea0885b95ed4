"""The server by which requests are counted, against Arrow's own client."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.s3_server import Request, serving
from ranking.core.system.storage import Location


def test_it_serves_and_counts_ranges(tmp_path):
    (tmp_path / "a b").write_bytes(bytes(range(200)))
    with serving(tmp_path, delay=0.05) as server:
        place = Location.of(server.uri("a b"))
        with place.filesystem.open_input_file(place.path) as file, ThreadPoolExecutor(4) as pool:
            read = list(pool.map(lambda start: file.read_at(3, start), [0, 10, 20, 198]))
        assert read == [b"\0\1\2", b"\n\v\f", b"\x14\x15\x16", b"\xc6\xc7"]
        assert server.requests[0] == Request("HEAD", "a b", 0)
        assert sorted(request.bytes for request in server.requests[1:]) == [2, 3, 3, 3]
        assert server.most_in_flight > 1
        with pytest.raises(FileNotFoundError):
            (place.parent / "b").read_bytes()


def test_it_lists_in_pages(tmp_path):
    (tmp_path / "logs" / "day=1").mkdir(parents=True)
    names = [f"{number:04d}" for number in range(1001)]
    for name in [*names, "day=1/a", "day=1/b"]:
        (tmp_path / "logs" / name).touch()
    with serving(tmp_path) as server:
        children = Location.of(server.uri("logs")).children()
        assert [child.name for child in children] == [*names, "day=1"]
        assert server.requests == [Request("LIST", "logs/", 0)] * 2


@pytest.mark.parametrize("size", [0, 100, 11 << 20])
def test_it_stores_and_deletes(tmp_path, size):
    content = (bytes(range(251)) * (size // 251 + 1))[:size]
    with serving(tmp_path) as server:
        file = Location.of(server.uri("cache/scan"))
        file.write_bytes(content)
        assert (tmp_path / "cache" / "scan").read_bytes() == content == file.read_bytes()
        file.delete()
        assert not file.exists()
