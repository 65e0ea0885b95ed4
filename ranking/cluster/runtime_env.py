"""What the nodes of a joined cluster need from the driver: our code, and access to storage."""

import os
from pathlib import Path
from typing import Any

import ranking
from ranking.core.config.users_code import source_of
from ranking.ray_runtime.cluster_facts import job_runtime_env

# Not those that name a profile or a file, which mean nothing on another machine.
_STORAGE_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_EC2_METADATA_DISABLED",
    "AWS_REQUEST_CHECKSUM_CALCULATION",
    "AWS_RESPONSE_CHECKSUM_VALIDATION",
)


def storage_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in _STORAGE_VARIABLES if name in os.environ}


def runtime_env(*users_code: str | None) -> dict[str, Any]:
    """Leaves out whatever a surrounding Ray job sets, as Ray refuses to be told twice."""
    job = job_runtime_env()
    variables = {k: v for k, v in storage_variables().items() if k not in job.get("env_vars", {})}
    sources = {Path(ranking.__file__).parent}.union(*map(source_of, filter(None, users_code)))
    if "working_dir" in job:
        sources = {source for source in sources if source.parent != Path.cwd()}
    if "py_modules" in job or not sources:
        return {"env_vars": variables}
    return {"env_vars": variables, "py_modules": sorted(map(str, sources))}
