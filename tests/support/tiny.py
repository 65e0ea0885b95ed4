"""The settings of a run that takes a fraction of a second: 16 steps on small synthetic tables."""

from tests.support.runs import SMALL_MODEL

TINY = SMALL_MODEL | {
    "data.max_rows": 1024,
    "features.vocab_sizes": 200,
    "features.multi_hot_sizes": 1,
    "trainer.global_batch_size": 64,
}
