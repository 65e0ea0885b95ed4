"""Receives a run's events in the process that started it, and passes on a wish to stop."""

import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ranking.console.terminal import Terminal
from ranking.console.wording import evaluation_warnings, figure
from ranking.core.errors import StoppedError
from ranking.training.job import Job
from ranking.training.mlperf import MlperfLog
from ranking.training.run_folder import RunFolder
from ranking.training.supervisor import Event


class Monitor:
    def __init__(
        self,
        job: Job,
        folder: RunFolder,
        terminal: Terminal,
        mlperf: MlperfLog | None,
        files: Mapping[str, str],
    ) -> None:
        """`files` are written into the folder, by name, once the workers have started."""
        self._files = files
        self._job, self._folder, self._terminal, self._mlperf = job, folder, terminal, mlperf
        self._is_training = self._is_stopping = self._has_started = False
        self._evals: list[Event] = []
        self.warnings: dict[str, str] = {}  # by kind; each is given once
        self.outcome: Event = {}

    def report(self, event: Event) -> None:
        if "step" not in event:
            self._report_on_cluster(event)
            return
        kind, step = event["event"], event["step"]
        if self._mlperf:
            self._mlperf.record(event)
        if kind in ("train", "eval"):
            self._folder.append_history(event)
        if kind == "train":
            self._is_training = True
            steps = self._job.total_steps
            rows_left = self._job.order.rows_before(steps) - event["rows"]
            speed = event["examples_per_second"]
            self._terminal.progress(step, steps, event["loss"], speed, rows_left)
        elif kind == "checkpoint":
            self._folder.upload()
        elif kind == "start":
            self._start(step, event["is_final"])
        elif kind == "new_eval_rows":
            self._evals = []
            self._terminal.say("The evaluation rows have changed, so the best AUC is counted anew")
        elif kind == "evaluating":
            self._terminal.status(f"Evaluating at step {step:,}")
        elif kind == "eval":
            if step < self._job.total_steps:
                auc, loss = figure(event["auc"]), figure(event["log_loss"])
                self._terminal.say(f"step {step:,}: AUC {auc}, log loss {loss}")
            self._judge(event)
        elif kind == "finish":
            self.outcome = event
            self._terminal.status("Finishing")

    def _start(self, step: int, is_final: bool) -> None:
        if self._has_started:
            self._terminal.say(f"New workers go on from step {step:,}")
        else:
            self._folder.begin(self._job, step, self._files)
        self._has_started = True
        self._folder.rewind_history(step, final=is_final)
        self._evals = [event for event in self._folder.history() if event["event"] == "eval"]
        self._terminal.status("Reading the first rows")

    def _judge(self, evaluation: Event) -> None:
        self._evals.append(evaluation)
        stops_early = bool(self._job.config.trainer.patience)
        for kind, text in evaluation_warnings(self._evals, stops_early).items():
            if kind not in self.warnings:
                self.warnings[kind] = text
                self._terminal.warn(text)

    def _report_on_cluster(self, event: Event) -> None:
        if event["event"] == "status":
            self._terminal.status(event["text"])
        elif event["event"] == "waiting":
            self._terminal.say(event["text"])
            self._terminal.status("Waiting for the cluster")
        elif event["event"] == "warning":
            self.warnings[event["text"]] = event["text"]
            self._terminal.warn(event["text"])
        elif event["event"] == "lost":
            self._is_training = False  # so a signal ends the run at once
            self._terminal.warn(event["text"])
            if self._is_stopping:
                raise StoppedError("stopped without saving. To go on, add resume=true.")

    def stop_requested(self) -> bool:
        if self._is_stopping:
            self._terminal.status("Saving, then stopping. Press Ctrl-C again to stop at once")
        return self._is_stopping

    @contextmanager
    def handling_signals(self) -> Iterator[None]:
        """The first Ctrl-C or SIGTERM saves and stops, if there is anything to save."""

        def handle(number: int, frame: Any) -> None:
            if self._is_stopping or not self._is_training:
                raise KeyboardInterrupt
            self._is_stopping = True

        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        before = {number: signal.signal(number, handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
