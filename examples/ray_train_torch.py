"""A Torch model on two workers: python examples/ray_train_torch.py TRAIN.tsv EVAL.tsv"""

import sys
import tempfile
from collections.abc import Iterable

import ray.train
import torch
import torch.distributed as dist
from ray.train.torch import TorchTrainer, prepare_model
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from ranking.data import Collate, read_tsv

VOCAB_SIZE, WORKER_BATCH_SIZE, EPOCHS = 10_000, 128, 2
BINS = 10_000


class Model(nn.Module):
    """Logistic regression on the dense features and on one embedding for each sparse one."""

    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.Embedding(26 * VOCAB_SIZE, 4)
        self.output = nn.Linear(13 + 26 * 4, 1)
        nn.init.uniform_(self.tables.weight, -0.05, 0.05)
        nn.init.zeros_(self.output.weight)

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        """[B, 13], [B, 26] -> logits [B]."""
        vectors = self.tables(ids + VOCAB_SIZE * torch.arange(26, device=ids.device))
        return self.output(torch.cat([dense, vectors.flatten(1)], dim=1))[:, 0]


def batches(name: str) -> Iterable[dict[str, Tensor]]:
    """As many on every worker. One whose rows run out first gets padding, whose weight is 0."""
    shard = ray.train.get_dataset_shard(name)
    return shard.iter_torch_batches(batch_size=WORKER_BATCH_SIZE, collate_fn=Collate())


def train_epoch(model: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Returns the rows that all workers trained on."""
    rows = torch.tensor(0)
    for batch in batches("train"):
        logits = model(batch["dense"], batch["ids"])
        loss = binary_cross_entropy_with_logits(
            logits, batch["label"], batch["weight"], reduction="sum"
        )
        optimizer.zero_grad()
        (loss / WORKER_BATCH_SIZE).backward()  # a row of a short batch counts as any other
        optimizer.step()
        rows += batch["weight"].count_nonzero()
    dist.all_reduce(rows)
    return int(rows)


@torch.no_grad()
def evaluate(model: nn.Module) -> tuple[int, float]:
    """Returns the rows of all workers, and their AUC. Histograms add up; AUCs do not."""
    counts = torch.zeros(2, BINS, dtype=torch.float64)  # by label and predicted probability
    for batch in batches("eval"):
        bins = (model(batch["dense"], batch["ids"]).sigmoid() * (BINS - 1)).long()
        counts.index_put_((batch["label"].long(), bins), batch["weight"].double(), accumulate=True)
    dist.all_reduce(counts)
    misses, clicks = counts
    pairs_in_order = (clicks * (misses.cumsum(0) - misses / 2)).sum()
    return int(counts.sum()), float(pairs_in_order / (clicks.sum() * misses.sum()))


def train_and_evaluate() -> dict[str, float]:
    """Runs on each worker."""
    model = prepare_model(Model())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.004)
    for _ in range(EPOCHS):
        trained = train_epoch(model, optimizer)
    evaluated, auc = evaluate(model.eval())
    return {"trained": trained, "evaluated": evaluated, "auc": auc}


def main(train_path: str, eval_path: str) -> None:
    datasets = {
        "train": read_tsv(train_path, vocab_sizes=VOCAB_SIZE),
        "eval": read_tsv(eval_path, vocab_sizes=VOCAB_SIZE),
    }
    with tempfile.TemporaryDirectory() as folder:
        trainer = TorchTrainer(
            train_and_evaluate,
            datasets=datasets,
            scaling_config=ray.train.ScalingConfig(num_workers=2),
            run_config=ray.train.RunConfig(storage_path=folder),
        )
        result = trainer.fit().return_value
    print(f"rows trained in an epoch: {result['trained']}")
    print(f"rows evaluated: {result['evaluated']}")
    print(f"AUC: {result['auc']:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
