"""The stated limits. Each is well above what the benchmarks use, and is checked before any work."""

MAX_COLUMNS = 10_000  # feature columns, dense and sparse together
MAX_BATCH_ROWS = 4_194_304  # AlgoPerf has 262,144
MAX_BATCH_IDS = 250_000_000  # MLPerf has 14 million
MAX_EXPANDED_IDS = 50_000  # in a row, by features.multi_hot_sizes. MLPerf has 214
MAX_ROW_VALUES = 4_194_304  # in a row's embeddings together. MLPerf has 3,328
MAX_LAYERS = 1_000  # in one MLP, or one stack of cross layers
MAX_DENSE_PARAMETERS = 2_000_000_000  # MLPerf has 16 million
MAX_SYNTHETIC_ROWS = 1_000_000_000_000  # Terabyte has 4.4 billion
MAX_COUNTED_SYNTHETIC_ROWS = 1_000_000_000  # where all are made once before the first step
MAX_STEPS = 1_000_000_000_000
MAX_MIN_COUNT = 1_000_000_000_000
MAX_LANES = 8_192  # and so workers, each of which needs a lane
MAX_SEGMENTS = 10_000  # the values of one column in evaluate's `by`
MAX_SHARDS = 50_000  # of one prepared split
