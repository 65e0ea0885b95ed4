import pytest

from ranking import DataError
from ranking.data.formats.columns.tokens_or_ids import appearance_of, appearance_of_table
from tests.support import logs
from tests.support.runs import job_of


@pytest.mark.parametrize(
    ("cells", "as_text", "as_numbers", "as_bytes"),
    [
        (["68fd1e64", "12345678"], "raw", "raw", "raw"),
        (["0.5", "1.5"], "raw", "raw", "raw"),
        (["17", "3.0", "-1"], "encoded", "encoded", "numbers"),
        (["true", "false"], "numbers", "encoded", "numbers"),
        (["00123456", "12345678"], "numbers", "encoded", "numbers"),
        (["12345678", "87654321"], "either", "encoded", "numbers"),
        (["", "NA", "-1"], None, "encoded", "numbers"),
    ],
)
def test_the_cells_and_their_type_decide(cells, as_text, as_numbers, as_bytes):
    found = [appearance_of([cells], stored_as) for stored_as in ("text", "numbers", "bytes")]
    assert found == [as_text, as_numbers, as_bytes]


def test_in_a_table_fractions_or_words_make_all_features_tokens():
    assert appearance_of_table([], [[12345678, 2.0, float("nan")]]) == "encoded"
    assert appearance_of_table([["7", "8"]], [[1, 2]]) == "encoded"
    assert appearance_of_table([["7", "8"]], [[0.5, 1.5]]) == "raw"
    assert appearance_of_table([["tv", "phone"]], [[1, 2]]) == "raw"


@pytest.mark.parametrize(("encoded", "token"), [(True, 12345678), (False, 0x12345678)])
def test_eight_digits_are_left_to_the_user(tmp_path, encoded, token):
    settings = {
        "data.format": "tsv",
        "data.train": logs.write_tsv(tmp_path / "a", [["1", "12345678"], ["0", "12345678"]]),
        "features.num_dense": 0,
        "features.num_sparse": 1,
    }
    with pytest.raises(DataError, match="could be hex or decimal"):
        job_of(settings)
    rows = job_of(settings | {"data.encoded": encoded}).train.source.read(0, 1)
    assert rows.tokens.tolist() == [token]
