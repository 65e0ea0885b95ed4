"""Runs a job in this process, importing only the framework that it asks for."""

from ranking.training.events import Reporter
from ranking.training.job import Job, Worker
from ranking.training.out_of_memory import out_of_memory_explained


@out_of_memory_explained()
def run_worker(job: Job, worker: Worker, reporter: Reporter) -> None:
    if job.config.framework == "torch":
        from ranking.torch_backend.loop import train
    else:
        from ranking.keras_backend.loop import train
    train(job, worker, reporter)
