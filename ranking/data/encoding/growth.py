"""An encoding on a later day's rows. Tables only gain rows, and no known token changes its id."""

from dataclasses import replace

from ranking.core.config.settings import FeaturesConfig
from ranking.core.system.storage import Location
from ranking.data.encoding.choice import sizes_for_ids
from ranking.data.encoding.encoding import Encoding
from ranking.data.encoding.token_counts import build_vocabulary
from ranking.data.rows import Source
from ranking.data.scan.statistics import Statistics
from ranking.data.tasks import Cluster


def takes_ids_as_rows(encoding: Encoding) -> bool:
    return encoding.encoded and not (encoding.vocabulary or encoding.wrap_ids)


def grown(
    reading: Encoding,
    source: Source,
    statistics: Statistics,
    features: FeaturesConfig,
    cache: Location,
    cluster: Cluster | None = None,
) -> Encoding:
    """`reading` is the earlier encoding, as it reads `source`."""
    encoding = replace(reading, reads_hex_as_numbers=False)
    needed = sizes = encoding.vocab_sizes
    # An expansion draws a bag's ids from the whole table, so another size would change every bag.
    is_fixed = features.vocab_sizes != "auto" or encoding.expansion
    if encoding.vocabulary and features.min_count:
        asked = replace(
            features,
            vocab_sizes=sizes if is_fixed else "auto",
            missing_as_unseen=encoding.missing_as_unseen,
        )
        new = build_vocabulary(source, statistics, asked, cache, cluster, reading)
        vocabulary = encoding.vocabulary.followed_by(new)
        buckets = vocabulary.of_buckets(encoding.num_sparse)
        encoding = replace(encoding, vocabulary=vocabulary, known_buckets=buckets)
        needed = vocabulary.table_sizes
    elif takes_ids_as_rows(encoding) and not is_fixed:
        needed = sizes_for_ids(statistics)
    return replace(encoding, vocab_sizes=tuple(map(max, sizes, needed)))
