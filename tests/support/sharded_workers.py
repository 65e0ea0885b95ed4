"""Runs jobs on a gloo group of plain processes, which start sooner than Ray's."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import torch.distributed as dist

from ranking.core.errors import RankingError
from ranking.core.system.storage import Location
from ranking.torch_backend import loop
from ranking.training.job import Worker
from tests.support.paths import ROOT


def run_jobs(jobs, workers, folder):
    """For each job, what each rank saw: {"events", "collectives", "held", "error"}."""
    (folder / "jobs").write_bytes(pickle.dumps(jobs))
    command = [sys.executable, "-m", __name__, folder, str(workers)]
    processes = [subprocess.Popen([*command, str(rank)], cwd=ROOT) for rank in range(workers)]
    try:
        assert [process.wait(900) for process in processes] == [0] * workers
    finally:
        for process in processes:
            process.kill()
    by_rank = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(workers)]
    return list(zip(*by_rank, strict=True))


class Witness:
    """Stands in for the driver, and notes the bytes that each step's collectives send."""

    def __init__(self):
        self.seen = {"events": [], "collectives": [], "held": 0, "error": None}
        self.sent = []

    def report(self, event):
        self.seen["events"].append({"event": type(event).__name__, **vars(event)})

    def stop_requested(self):
        return False


def main(folder, workers, rank):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=workers)
    all_to_all, all_reduce, step = dist.all_to_all_single, dist.all_reduce, loop.TorchLearner.step
    write = Location.write_bytes

    def noted_all_to_all(received, sent, received_sizes, sent_sizes):
        witness.sent.append((sum(sent_sizes) - sent_sizes[rank]) * sent.element_size())
        all_to_all(received, sent, received_sizes, sent_sizes)

    def noted_all_reduce(tensor):
        witness.sent.append(2 * tensor.numel() * (workers - 1) // workers * tensor.element_size())
        all_reduce(tensor)

    def noted_step(self, *arguments):
        witness.sent = []
        loss = step(self, *arguments)
        tables = [t for name, t in self.state().items() if name.split(".")[-1].isdigit()]
        witness.seen.update(collectives=list(witness.sent), held=sum(len(t.held) for t in tables))
        return loss

    def write_unless_full(self, content):
        if "/full-disk/" in self.path and "step-000000008/part-001" in self.path:
            raise OSError("No space left on device")
        write(self, content)

    dist.all_to_all_single, dist.all_reduce = noted_all_to_all, noted_all_reduce
    loop.TorchLearner.step, Location.write_bytes = noted_step, write_unless_full
    results = []
    for job in pickle.loads((folder / "jobs").read_bytes()):
        witness = Witness()
        try:
            loop.train(job, Worker(rank, workers, threads=1), witness)
        except RankingError as error:
            witness.seen["error"] = str(error)
        results.append(witness.seen)
    (folder / f"{rank}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
