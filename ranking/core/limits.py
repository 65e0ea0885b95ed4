"""The stated limits. Each is well above what the benchmarks use, and past it the refusal comes at once."""

MAX_COLUMNS = 10_000  # feature columns, dense and sparse together
