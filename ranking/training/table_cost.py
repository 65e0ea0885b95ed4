"""Whether a step's pass over every row of the tables will dwarf its work on the batch.

Both are reckoned in bytes that a worker's memory moves, which is good to a factor of two or so.
"""

from ranking.core.config.settings import Config
from ranking.core.features import Features
from ranking.training.memory import GIB, TableBudget

_LEAST_RATIO = 2  # then the pass takes most of the step, even if the reckoning is off
_PASSES_OF_A_LOOKUP = 24  # to pool, use and update a vector, which lies anywhere in memory
# On a CPU, and on a GPU.
_FLOPS_FOR_A_BYTE = 3, 100
_LEAST_BYTES = GIB // 16, GIB  # less takes no longer than a step's fixed costs


def whole_table_warning(config: Config, features: Features, dense_parameters: int) -> str | None:
    """`config` is a job's, whose batch size is settled."""
    rows, on_gpu = int(config.trainer.global_batch_size), config.cluster.use_gpu
    remedies, budget = _remedies(config), TableBudget(config, features)
    held = passed_bytes(budget)
    of_lookups = _PASSES_OF_A_LOOKUP * 4 * max(budget.widths) * max(budget.lookups())
    of_products = 6 * dense_parameters / budget.workers / _FLOPS_FOR_A_BYTE[on_gpu]
    ratio = 2 * held / (rows * (of_lookups + of_products))  # read and written
    if held < _LEAST_BYTES[on_gpu] or ratio < _LEAST_RATIO:
        return None
    return (
        f"with {' and '.join(remedies)}, every step passes over all {held / GIB:,.2f} GiB of a "
        f"worker's tables and their state, roughly {float(f'{ratio:.1g}'):,.0f} times the work of "
        f"its batch. To touch only the batch's rows, set {' '.join(remedies.values())}. That "
        "changes what is learned, so to repeat a published recipe, leave them as they are."
    )


def passed_bytes(budget: TableBudget) -> int:
    """Of the tables and their state, that the fullest worker goes through in every step."""
    return max(budget.table_bytes()) if _remedies(budget.config) else 0


def _remedies(config: Config) -> dict[str, str]:
    """For each setting that moves every row, the one to put in its place."""
    optimizer, prefix = config.optimizer.embedding, "optimizer.embedding"
    causes = (
        (optimizer.name == "adam", "Adam", f"{prefix}.name=lazy_adam"),
        (optimizer.l2, "L2", f"{prefix}.l2=0"),
        (optimizer.weight_decay, "weight decay", f"{prefix}.weight_decay=0"),
        (config.trainer.ema_decay, "a moving average", "trainer.ema_decay=null"),
    )
    return {cause: remedy for applies, cause, remedy in causes if applies}
