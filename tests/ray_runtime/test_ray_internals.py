"""What `ranking/ray_runtime/` relies on in Ray. No Ray is started.

After an upgrade, each failure names the file of ours to mend, and what it no longer finds.
"""

import ast
import inspect
import pkgutil
import re
from pathlib import Path

import pytest
import ray

from tests.support.paths import ROOT

RAY = Path(ray.__file__).parent
OURS = ROOT / "ranking" / "ray_runtime"

EXECUTION = "ray.data._internal.execution"
POLICIES = f"{EXECUTION}.backpressure_policy"
OPERATOR = f"{EXECUTION}.interfaces:PhysicalOperator"
METRICS = f"{EXECUTION}.interfaces.op_runtime_metrics:OpRuntimeMetrics"
SPLITTER = f"{EXECUTION}.operators.output_splitter:OutputSplitter"
TRAIN = "ray.train.v2._internal"
TRAINER = "ray.train.v2.api.data_parallel_trainer:DataParallelTrainer"
WORKERS = f"{TRAIN}.execution.worker_group"
CALLBACKS = f"{TRAIN}.execution.callback"

# By file of ours: each attribute that it reads, sets, calls or overrides, beyond what it imports.
# A call shows arguments that must be accepted; `name=` is one that is passed by name.
ATTRIBUTES = {
    "auto_start": ["ray._private.auto_init_hook:enable_auto_connect"],
    "cluster_facts": ["ray._private.state:state.get_max_resources_from_cluster_config()"],
    "controller_hooks": [
        f"{CALLBACKS}:ControllerCallback.on_controller_start_worker_group"
        "(self, scaling_config=, num_workers=)",
        f"{CALLBACKS}:WorkerGroupCallback.after_worker_group_poll_status(self, status)",
        f"{WORKERS}.poll:WorkerGroupPollStatus.errors",
    ],
    "lean_trainer": [
        "ray.data._internal.stats:get_or_create_stats_actor()",
        "ray.data._internal.cluster_autoscaler.default_autoscaling_coordinator"
        ":get_or_create_autoscaling_coordinator()",
        f"{TRAIN}.callbacks.datasets:DatasetsCallback(train_run_context, datasets)",
        f"{TRAIN}.callbacks.datasets:DatasetsCallback.before_init_train_context(self, workers)",
        f"{TRAIN}.constants:get_env_vars_to_propagate()",
        f"{TRAIN}.execution.context:TrainContext.dataset_shard_provider",
        f"{TRAIN}.execution.controller:TrainController.run(self)",
        f"{TRAIN}.execution.controller:TrainController.get_result(self)",
        f"{TRAINER}(loop, backend_config=, scaling_config=, run_config=)",
        f"{TRAINER}.train_run_context",
        f"{TRAINER}._create_default_callbacks(self)",
        f"{TRAINER}._initialize_and_run_controller(self, callbacks=)",
    ],
    "pacing": [
        f"{POLICIES}:ENABLED_BACKPRESSURE_POLICIES",
        f"{POLICIES}:ENABLED_BACKPRESSURE_POLICIES_CONFIG_KEY",
        f"{POLICIES}:BackpressurePolicy._topology",
        f"{POLICIES}:BackpressurePolicy._resource_manager",
        "ray.data._internal.execution.resource_manager:ResourceManager.get_global_limits(self)",
        f"{POLICIES}:BackpressurePolicy.max_task_output_bytes_to_read(self, op)",
        f"{OPERATOR}.output_dependencies",
        f"{OPERATOR}.metrics",
        f"{METRICS}.num_tasks_submitted",
        f"{METRICS}.num_tasks_finished",
        f"{METRICS}.num_task_outputs_generated",
        "ray.data:DataContext.execution_no_progress_timeout_s",
    ],
    "private_ray": [
        "ray._private.ray_constants:ENABLE_RAY_CLUSTER",
        "ray._private.ray_constants:SETUP_WORKER_FILENAME",
        "ray._private.node:Node._webui_url",
        "ray._private.node:Node.start_api_server(self, include_dashboard=, raise_on_failure=)",
        "ray._private.node:Node.start_monitor(self)",
    ],
    "remainder": [
        "ray.data:Dataset.copy(dataset, _deep_copy=, _as=)",
        f"{SPLITTER}.all_inputs_done(self)",
        f"{SPLITTER}._split_from_buffer(self, rows)",
        f"{SPLITTER}._num_output",
        f"{SPLITTER}._buffer",
        f"{SPLITTER}._output_queue",
        f"{SPLITTER}._metrics",
        f"{METRICS}.on_output_queued(self, bundle)",
        f"{EXECUTION}.interfaces:RefBundle.output_split_idx",
    ],
    "shards": [
        "ray.data:DataIterator._create_batch_iterator(self, ref_bundles_iter)",
        "ray.data:DataIterator._iter_batches"
        "(self, batch_size=, batch_format=, drop_last=, _collate_fn=, _finalize_fn=)",
        "ray.data.iterator:_IterableFromIterator(make_iterator)",
        "ray.data._internal.block_batching.interfaces:FinalizedData.data",
        "ray.train.utils:_in_ray_train_worker()",
        f"{EXECUTION}.interfaces:RefBundle.num_rows(self)",
    ],
    "splitting": ["ray.data:Dataset.streaming_split(self, n, equal=, locality_hints=)"],
    "start_worker": [
        "ray._private.runtime_env.context:RuntimeEnvContext(env_vars=, py_executable=)"
    ],
    "users_trainers": [
        f"{TRAINER}._create_default_callbacks(self)",
        "ray.train:ScalingConfig._resources_per_worker_not_none",
        "ray.train:ScalingConfig.min_workers",
    ],
    "worker_logs": ["ray._private.ray_logging:global_worker_stdstream_dispatcher.handlers"],
    # Ray's interface for developers, which may change in any minor release.
    "../cluster/worker_groups": [
        "ray.train.backend:Backend.share_cuda_visible_devices",
        "ray.train.backend:Backend.on_start(self, worker_group, backend_config)",
        "ray.train.backend:BackendConfig.train_func_context",
        f"{WORKERS}:WorkerGroup.execute(self, function)",
        f"{WORKERS}:WorkerGroup.execute_single(self, rank, function)",
        f"{WORKERS}:WorkerGroup.execute_single_async(self, rank, function, argument)",
    ],
}

# By file of ours: a file of Ray's, and a text in it. Hooks must also be called, and variables read.
TEXTS = {
    "cluster_facts": [("_private/runtime_env/constants.py", '"RAY_JOB_CONFIG_JSON_ENV_VAR"')],
    "controller_hooks": [
        ("train/v2/_internal/execution/controller/controller.py", "on_controller_start_worker_gr"),
        ("train/v2/_internal/execution/worker_group/worker_group.py", "after_worker_group_poll_st"),
    ],
    "lean_trainer": [
        ("train/v2/api/data_parallel_trainer.py", "result = self._initialize_and_run_controller("),
        ("train/v2/api/data_parallel_trainer.py", "self._create_default_callbacks()"),
        ("_common/constants.py", '"RAY_WARN_BLOCKING_GET_INSIDE_ASYNC"'),
    ],
    "pacing": [
        ("data/_internal/execution/streaming_executor_state.py", ".max_task_output_bytes_to_read("),
        ("data/_internal/execution/streaming_executor_state.py", "ready, _ = ray.wait("),
        ("data/_internal/execution/resource_manager.py", "- self._global_limits_last_update_time"),
    ],
    "private_ray": [
        ("_private/ray_constants.py", '"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"'),
        ("_private/node.py", "ray_constants.SETUP_WORKER_FILENAME"),
        ("_common/usage/usage_lib.py", '"RAY_USAGE_STATS_REPORT_URL"'),
        ("_common/usage/usage_constants.py", '"RAY_USAGE_STATS_ENABLED"'),
        ("dashboard/modules/usage_stats/usage_stats_head.py", '"~/ray_bootstrap_config.yaml"'),
        ("train/v2/_internal/constants.py", '"RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"'),
        ("train/v2/_internal/constants.py", '"RAY_TRAIN_METRICS_ENABLED"'),
        ("train/v2/_internal/constants.py", '"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"'),
        ("_raylet.so", "RAY_worker_niceness"),
        ("_raylet.so", "RAY_enable_worker_prestart"),
        ("_raylet.so", "RAY_prestart_worker_first_driver"),
        ("_raylet.so", "RAY_enable_metrics_collection"),
    ],
    "serve_replica": [("serve/_private/replica.py", "add_port_to_grpc_server(")],
    "shards": [("data/iterator.py", "self._create_batch_iterator(")],
    "start_worker": [
        ("_private/workers/setup_worker.py", '"--serialized-runtime-env-context"'),
        ("_private/workers/setup_worker.py", '"--language"'),
    ],
}


def imports_of(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "ray":
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_set_on_instances(cls, name):
    for owner in inspect.getmro(cls)[:-1]:
        if name in inspect.get_annotations(owner):
            return True
        source = inspect.getsource(owner) if owner.__module__.startswith("ray.") else ""
        if re.search(rf"self\.{name}(: .+)? = ", source):
            return True
    return False


def fault_of(entry):
    """What is wrong with an entry of `ATTRIBUTES`, or with an imported name."""
    name, is_call, arguments = entry.removesuffix(")").partition("(")
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        owner, _, attribute = name.rpartition(".")
        if not is_call and ":" in owner and not fault_of(owner):
            cls = pkgutil.resolve_name(owner)
            if inspect.isclass(cls) and is_set_on_instances(cls, attribute):
                return None
        return f"{name} is gone: {error}"
    if is_call:
        words = arguments.replace(",", " ").split()
        by_name = {word[:-1]: None for word in words if word.endswith("=")}
        try:
            inspect.signature(found).bind(*(w for w in words if not w.endswith("=")), **by_name)
        except TypeError as error:
            return f"{name}{inspect.signature(found)} does not take ({arguments}): {error}"
    return None


@pytest.mark.parametrize("ours", sorted({*ATTRIBUTES, *(f.stem for f in OURS.glob("[a-z]*.py"))}))
def test_ray_has_what_this_file_relies_on(ours):
    entries = [*imports_of(OURS / f"{ours}.py"), *ATTRIBUTES.get(ours, ())]
    faults = [fault for fault in map(fault_of, entries) if fault]
    for file, text in TEXTS.get(ours, ()):
        if not (RAY / file).exists() or text.encode() not in (RAY / file).read_bytes():
            faults.append(f"ray/{file} no longer has {text}")
    assert not faults, f"Ray {ray.__version__} breaks {ours}.py:\n" + "\n".join(faults)


@pytest.mark.parametrize(
    ("entry", "fault"),
    [
        ("ray.data._internal.nowhere.Thing", "is gone"),
        (f"{SPLITTER}._no_such_buffer", "is gone"),
        (f"{SPLITTER}._split_from_buffer(self)", "missing a required argument"),
        ("ray.data:Dataset.copy(dataset, _shallow=)", "unexpected keyword argument"),
    ],
)
def test_a_change_would_be_noticed(entry, fault):
    assert fault in fault_of(entry)


def test_ray_names_metadata_servers_only_where_the_launcher_heads_them_off():
    address = re.compile(rb"169\.254\.169\.254|metadata\.google\.internal")
    files = {
        file.relative_to(RAY).as_posix()
        for file in RAY.rglob("*.py")
        if address.search(file.read_bytes())
    }
    never_run = ("autoscaler/", "experimental/sandbox/", "_private/test_utils.py")
    assert {file for file in files if not file.startswith(never_run)} <= {
        "_common/usage/usage_lib.py",
        "_private/accelerators/tpu.py",
    }


def test_an_empty_bootstrap_file_keeps_ray_from_asking_which_cloud_this_is(tmp_path, monkeypatch):
    from ray._common.usage import usage_lib

    asked, file = [], tmp_path / "ray_bootstrap_config.yaml"
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: asked.append(1))
    monkeypatch.setattr("requests.Session.send", lambda *_, **__: pytest.fail("Ray asked anew"))
    usage_lib.get_cluster_config_to_report(str(file))
    assert len(asked) == 1
    file.write_text("{}\n")
    usage_lib.get_cluster_config_to_report(str(file))
    assert len(asked) == 1


def test_a_count_of_no_tpus_keeps_ray_from_looking_for_them(monkeypatch):
    from ray._private.accelerators import TPUAcceleratorManager
    from ray._private.resource_and_label_spec import ResourceAndLabelSpec

    monkeypatch.setattr(TPUAcceleratorManager, "get_current_node_num_accelerators", lambda: 4)
    monkeypatch.setattr("requests.Session.send", lambda *_, **__: pytest.fail("Ray asked anew"))
    assert ResourceAndLabelSpec._get_current_node_accelerator(0, {})[0] is TPUAcceleratorManager
    assert ResourceAndLabelSpec._get_current_node_accelerator(0, {"TPU": 0}) == (None, 0)
