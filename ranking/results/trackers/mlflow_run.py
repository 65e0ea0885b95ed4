"""A run in MLflow, which chooses its own ids: a tag holds ours."""

import os
import re
import time
from collections.abc import Sequence
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from ranking.results.trackers.updates import Opening, Outcome, Point, Results

_ID_TAG = "ranking.tracking_id"
_STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
_MOST_CHARACTERS = 6000


class MlflowRun:
    def __init__(self, opening: Opening) -> None:
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # the sender tries again
        os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
        self._client = client = MlflowClient()
        experiment = self._experiment()
        found = client.search_runs([experiment], f"tags.`{_ID_TAG}` = '{opening.id}'")
        tags = {_ID_TAG: opening.id}
        run = found[0] if found else client.create_run(experiment, None, tags, opening.name)
        self._id = run.info.run_id
        client.update_run(self._id, "RUNNING")
        self._log_settings(opening.settings, run.data.params, run.data.tags)
        self._stored = {
            (key, metric.step, metric.value)
            for key in run.data.metrics
            for metric in client.get_metric_history(self._id, key)
        }

    def log(self, points: Sequence[Point]) -> None:
        metrics = [
            Metric(key, value, int(point.time * 1000), point.step)
            for point in points
            for key, value in point.scalars.items()
            if (key, point.step, value) not in self._stored
        ]
        self._client.log_batch(self._id, metrics, synchronous=True)

    def conclude(self, results: Results) -> None:
        now, metrics, tags = int(time.time() * 1000), [], []
        for key, value in results.metrics.items():
            if type(value) in (int, float):
                metrics.append(Metric(key, value, now, results.step))
            else:
                tags.append(RunTag(key, _text(value)))
        self._client.log_batch(self._id, metrics, tags=tags, synchronous=True)
        self._client.log_text(self._id, results.report, "report.html")

    def end(self, outcome: Outcome) -> None:
        self._client.set_terminated(self._id, _STATUSES[outcome])

    def _experiment(self) -> str:
        if name := os.environ.get("MLFLOW_EXPERIMENT_NAME"):
            found = self._client.get_experiment_by_name(name)
            return found.experiment_id if found else self._client.create_experiment(name)
        return os.environ.get("MLFLOW_EXPERIMENT_ID") or "0"

    def _log_settings(
        self, settings: dict[str, Any], params: dict[str, str], tags: dict[str, str]
    ) -> None:
        """A parameter can never change, so what a resume changes becomes a tag."""
        texts = {re.sub(r"[^\w.-]", "_", key): _text(value) for key, value in settings.items()}
        texts = dict.fromkeys(params, _text(None)) | texts  # those that no longer apply
        new = [Param(key, text) for key, text in texts.items() if key not in params]
        changed = [
            RunTag(f"resumed.{key}", text)
            for key, text in texts.items()
            if key in params and tags.get(f"resumed.{key}", params[key]) != text
        ]
        self._client.log_batch(self._id, params=new, tags=changed, synchronous=True)


def _text(value: Any) -> str:
    return str(value)[:_MOST_CHARACTERS]
