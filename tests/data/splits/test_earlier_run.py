import pytest

from ranking import DataError
from ranking.data.encoding.vocabulary import Vocabulary
from tests.support import logs
from tests.support.scoring import raw, trained


def test_a_resume_loads_the_stored_vocabulary_once_and_refuses_a_damaged_one(tmp_path, monkeypatch):
    data, settings = logs.write_tsv(tmp_path / "log.tsv", raw(300)), {"features.min_count": 2}
    settings["init_from"] = trained(tmp_path / "first", data, settings)
    run = trained(tmp_path / "second", data, settings)
    loads, load = [], Vocabulary.from_bytes

    def counted(*arguments):
        loads.append(arguments)
        return load(*arguments)

    monkeypatch.setattr(Vocabulary, "from_bytes", counted)
    trained(run, data, settings | {"resume": True, "trainer.max_steps": 8})
    assert len(loads) == 1

    max(run.glob("checkpoints/*/_vocabulary.safetensors")).write_bytes(b"damaged")
    with pytest.raises(DataError, match=r"_vocabulary\.safetensors.*checksum"):
        trained(run, data, settings | {"resume": True, "trainer.max_steps": 9})
