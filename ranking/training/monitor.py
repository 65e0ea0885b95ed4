"""Receives a run's events in the process that started it, and passes on a wish to stop."""

import signal
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from ranking.console.signals import signals_handled
from ranking.console.terminal import Terminal
from ranking.console.wording import evaluation_warnings, figure
from ranking.core.errors import StoppedError
from ranking.results.provenance import Recorder
from ranking.results.trackers.tracking import Trackers
from ranking.training.events import (
    Evaluated,
    Evaluating,
    Event,
    Finished,
    Message,
    Saved,
    Started,
    StepEvent,
    Trained,
)
from ranking.training.job import Job
from ranking.training.mlperf import MlperfLog
from ranking.training.run_folder import RunFolder


class Monitor:
    def __init__(
        self,
        job: Job,
        folder: RunFolder,
        terminal: Terminal,
        mlperf: MlperfLog | None,
        files: Mapping[str, str],
        recorder: Recorder,
        trackers: Trackers,
    ) -> None:
        """`files` are written into the folder, by name, once the workers have started."""
        self._files, self._recorder, self._trackers = files, recorder, trackers
        self._job, self._folder, self._terminal, self._mlperf = job, folder, terminal, mlperf
        self._is_training = self._is_stopping = self._has_started = False
        self._evals: list[dict[str, Any]] = []  # as lines of the history
        self.warnings: dict[str, str] = {}  # by kind; each is given once
        self.finished: Finished | None = None

    def report(self, event: Event) -> None:
        if self._mlperf and isinstance(event, StepEvent):
            self._mlperf.record(event)
        match event:
            case Message():
                self._on_message(event)
            case Started():
                self._on_started(event)
            case Trained():
                self._on_trained(event)
            case Evaluating():
                self._terminal.status(f"Evaluating at step {event.step:,}")
            case Evaluated():
                self._on_evaluated(event)
            case Saved():
                self._folder.upload()
            case Finished():
                self.finished = event
                self._terminal.status("Finishing")

    def _on_message(self, message: Message) -> None:
        if message.kind == "warning" and message.text in self.warnings:
            return  # each worker reports its own
        show_message(message, self._terminal)
        if message.kind == "warning":
            self.warnings[message.text] = message.text
        elif message.kind == "workers_lost":
            self._is_training = False  # so a signal ends the run at once
            if self._is_stopping:
                raise StoppedError("stopped without saving. To go on, add resume=true.")

    def _on_started(self, event: Started) -> None:
        if self._has_started:
            self._terminal.say(f"New workers go on from step {event.step:,}")
        else:
            self._folder.begin(self._job, event.step, self._files)
            self._recorder.write(event.step)
        self._has_started = True
        self._folder.rewind_history(event.step, final=event.is_final)
        self._trackers.begin(self._folder.location, self._job.config, self._folder.history())
        self._evals = [line for line in self._folder.history() if line["event"] == "eval"]
        self._terminal.status("Reading the first rows")
        if event.has_new_eval_rows:
            self._evals = []
            self._terminal.say("The evaluation rows have changed, so the best AUC is counted anew")

    def _on_trained(self, event: Trained) -> None:
        self._record(event.history_line())
        self._is_training = True
        job = self._job
        rows_left = job.rows_before(job.total_steps) - event.rows
        steps = event.step - job.first_step, job.own_steps
        self._terminal.progress(*steps, event.loss, event.examples_per_second, rows_left)

    def _on_evaluated(self, event: Evaluated) -> None:
        line = event.history_line()
        self._record(line)
        if event.step < self._job.total_steps:
            auc, loss = figure(event.metrics["auc"]), figure(event.metrics["log_loss"])
            self._terminal.say(f"step {event.step:,}: AUC {auc}, log loss {loss}")
        self._evals.append(line)
        stops_early = bool(self._job.config.trainer.patience)
        for kind, text in evaluation_warnings(self._evals, stops_early).items():
            if kind not in self.warnings:
                self.warnings[kind] = text
                self._terminal.warn(text)

    def _record(self, line: dict[str, Any]) -> None:
        self._folder.append_history(line)
        self._trackers.append(line)

    def stop_requested(self) -> bool:
        if self._is_stopping:
            self._terminal.status("Saving, then stopping. Press Ctrl-C again to stop at once")
        return self._is_stopping

    def handling_signals(self) -> AbstractContextManager[None]:
        """The first Ctrl-C or SIGTERM saves and stops, if there is anything to save."""
        return signals_handled(self._on_signal, signal.SIGINT, signal.SIGTERM)

    def _on_signal(self, number: int, frame: Any) -> None:
        if self._is_stopping or not self._is_training:
            raise KeyboardInterrupt
        self._is_stopping = True


def show_message(message: Message, terminal: Terminal) -> None:
    if message.kind == "status":
        terminal.status(message.text)
    elif message.kind == "waiting":
        terminal.say(message.text)
        terminal.status("Waiting for the cluster")
    else:
        terminal.warn(message.text)
