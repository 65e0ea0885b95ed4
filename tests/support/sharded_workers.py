"""Runs jobs on a gloo group of plain processes, which start sooner than Ray's."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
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
    options = {"cwd": ROOT, "env": os.environ | {"TRITON_INTERPRET": "1"}}
    processes = [subprocess.Popen([*command, str(rank)], **options) for rank in range(workers)]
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


def take_gpu_path(name, rank, patch, witness):
    """For the runs "eager", "graphed" and "graphed but for one worker"."""
    if not name.startswith(("eager", "graphed")):
        return
    from tests.support import pretend_gpu

    start_learner = loop.start_learner

    def start_graphed(config, features, worker, warn):
        learner = start_learner(config, features, worker, warn)
        failing = 4 if rank == 1 and "but" in name else None
        witness.seen["replays"] = pretend_gpu.graph_steps(learner, patch, warn, failing)
        return learner

    pretend_gpu.take_gpu_kernels(patch)
    if name != "eager":
        patch.setattr(loop, "start_learner", start_graphed)


def main(folder, workers, rank):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=workers)
    all_to_all, all_reduce, step = dist.all_to_all_single, dist.all_reduce, loop.TorchLearner.step
    write = Location.write_bytes

    def noted_all_to_all(received, sent, received_rows, sent_rows, **options):
        row_bytes = sent.shape[1:].numel() * sent.element_size()
        witness.sent.append((sum(sent_rows) - sent_rows[rank]) * row_bytes)
        return all_to_all(received, sent, received_rows, sent_rows, **options)

    def noted_all_reduce(tensor, **options):
        witness.sent.append(2 * tensor.numel() * (workers - 1) // workers * tensor.element_size())
        return all_reduce(tensor, **options)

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

    loop.TorchLearner.step, Location.write_bytes = noted_step, write_unless_full
    results = []
    for job in pickle.loads((folder / "jobs").read_bytes()):
        witness = Witness()
        try:
            with pytest.MonkeyPatch.context() as patch:
                if job.config.trainer.embedding_kernels != "torchrec":  # which has its own
                    patch.setattr(dist, "all_to_all_single", noted_all_to_all)
                    patch.setattr(dist, "all_reduce", noted_all_reduce)
                take_gpu_path(job.run_dir.name, rank, patch, witness)
                loop.train(job, Worker(rank, workers, threads=1), witness)
        except RankingError as error:
            witness.seen["error"] = str(error)
        results.append(witness.seen)
    (folder / f"{rank}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
