import pytest

from ranking import ConfigError
from tests.support.runs import batches_of


def narrow(batch):
    return {"ids": batch["ids"][:, :5]}


def test_a_collate_fn_cannot_change_shapes():
    with pytest.raises(ConfigError, match=r"'ids' the shape \[64, 5\]; expected \[64, 214\]"):
        batches_of({"data.max_rows": 9, "data.collate_fn": f"{__name__}.narrow"})
