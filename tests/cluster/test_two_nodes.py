"""A Ray cluster of two nodes that share nothing but an S3 server."""

import gzip
import json
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from ranking import cli
from tests.support import logs
from tests.support.nodes import HEAD, S3_ACCESS, Network, wait_until, why_no_namespaces
from tests.support.paths import ROOT
from tests.support.runs import SMALL_MODEL, assert_same_weights, batches_of, history, train

SETTINGS = SMALL_MODEL | {
    "features.num_dense": 2,
    "features.num_sparse": 3,
    "features.vocab_sizes": [20, 3000, 500],
    "cluster.max_replicated_rows": 100,
    "trainer.global_batch_size": 64,
    "trainer.max_steps": 30,
    "trainer.log_every": 1,
    "trainer.eval_every": 0,
    "trainer.checkpoint_every": 10,
}
ON_TWO_NODES = [
    *(f"{key}={value}".replace(" ", "") for key, value in SETTINGS.items()),
    "data=tsv",
    "cluster.num_workers=2",
]
S3_TOOLS = """
import contextlib, os, time
from pyarrow import fs

s3 = fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], allow_bucket_creation=True)

def wait_for(path, text):
    while True:
        with contextlib.suppress(OSError):  # it is not there yet, or is being replaced
            if text.encode() in s3.open_input_file(path).read():
                return
        time.sleep(0.2)

def download(folder):
    for file in s3.get_file_info(fs.FileSelector(folder, recursive=True)):
        if file.is_file:
            os.makedirs(os.path.dirname(file.path), exist_ok=True)
            open(file.path, "wb").write(s3.open_input_file(file.path).read())
"""
DRIVER = """
import json, os, sys
from ranking import cli
from ranking.core.system import lock

if "LEASE_SECONDS" in os.environ:
    lock._LEASE_SECONDS = float(os.environ["LEASE_SECONDS"])
if "HOLD_SCAN" in os.environ:
    from tests.support import scans

    scans.make_all_work_large(setattr)
    scans.hold_scan_until_told()
for words in json.loads(sys.argv[1]):
    status = cli.main(words)
    print("status", status)
sys.exit(status)
"""


class Cluster:
    def __init__(self, network, weed):
        self._network, self.head = network, network.add_node()
        keys = {
            "accessKey": S3_ACCESS["AWS_ACCESS_KEY_ID"],
            "secretKey": S3_ACCESS["AWS_SECRET_ACCESS_KEY"],
        }
        user = {"name": "tester", "credentials": [keys], "actions": ["Admin", "Read", "Write"]}
        (self.head.disk / "s3.json").write_text(json.dumps({"identities": [user]}))
        (self.head.disk / "s3").mkdir()
        options = f"""-ip={HEAD} -dir=s3 -s3 -s3.config=s3.json -s3.port.iceberg=0
            -s3.localSocket=s3.sock -filer.localSocket=filer.sock -master.telemetry=false
            -master.volumeSizeLimitMB=64 -volume.max=30 -volume.minFreeSpace=10MiB"""
        server = self.head.start(weed, "server", *options.split())
        head = self.head.start_ray("--head", "--port=6379", f"--dashboard-host={HEAD}")
        head.wait_for("Ray runtime started")
        self.add_second_node()
        server.wait_for("Start Seaweed S3 API Server")

        self.log = self.head.disk / "log.tsv.gz"
        rows = logs.raw_rows(3000, num_dense=2, num_sparse=3)
        self.log.write_bytes(gzip.compress(logs.as_text(rows).encode()))
        self.on_s3(
            "s3.create_dir('bucket'); "
            "fs.copy_files('log.tsv.gz', 'bucket/log.tsv.gz', destination_filesystem=s3)"
        )

    def add_second_node(self):
        self.second = self._network.add_node()
        self.second.start_ray(f"--address={HEAD}:6379").wait_for("Ray runtime started")

    def on_s3(self, code):
        return self.start_on_s3(code).finish()

    def start_on_s3(self, code):
        return self.head.start(sys.executable, "-c", S3_TOOLS + code, **S3_ACCESS)

    def wait_for_checkpoint(self, run, name, step):
        """And until the driver has heard of it, upon which it uploads the history."""
        line = f'"step": {step},'
        manifest = f"bucket/{name}/checkpoints/step-{step:09d}/manifest.json"
        watcher = self.start_on_s3(
            f"wait_for('{manifest}', ''); wait_for('bucket/{name}/history.jsonl', '{line}')"
        )
        wait_until(lambda: run.has_ended() or watcher.has_ended(), explain=run.output)
        assert not run.has_ended(), run.output()
        watcher.finish()

    def download(self, name):
        self.on_s3(f"download('bucket/{name}')")
        return self.head.disk / "bucket" / name

    def join(self, *commands, **variables):
        """Runs these one after another in one process. Only that driver has the credentials."""
        joining = [[name, f"cluster.address={HEAD}:6379", *words] for name, *words in commands]
        variables = {"PYTHONPATH": str(ROOT), **S3_ACCESS, **variables}
        return self.head.start(sys.executable, "-c", DRIVER, json.dumps(joining), **variables)

    @contextmanager
    def stalling_before(self, step):
        """The second node's worker gets no rows for this step, and so no worker trains it."""
        data = {"data.format": "tsv", "data.train": self.log, "trainer.max_steps": step}
        rows = batches_of(SETTINGS | data)[-1]["row"]
        stall = self.second.disk / "stall"
        stall.write_text(" ".join(map(str, rows)))
        try:
            yield
        finally:
            stall.unlink()

    def workers(self):
        found = []
        for process in self.head.processes() + self.second.processes():
            with suppress(psutil.Error):
                if "RayTrainWorker" in " ".join(process.cmdline()):
                    found.append(process)
        return found


@pytest.fixture(scope="module")
def weed(tmp_path_factory):
    if reason := why_no_namespaces():
        pytest.skip(f"needs network namespaces, and {reason}")
    if found := shutil.which("weed"):
        return found
    if not shutil.which("micromamba"):
        pytest.skip("needs SeaweedFS's `weed` on PATH, or micromamba to install it")
    prefix = tmp_path_factory.mktemp("seaweedfs") / "env"
    package = "seaweedfs=4.09"  # 4.12 to 4.20 can spin a whole core, which these tests need
    install = ["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", package]
    subprocess.run(install, check=True)
    return prefix / "bin" / "weed"


@pytest.fixture(scope="module")
def cluster(weed, tmp_path_factory):
    with closing(Network(tmp_path_factory.mktemp("cluster"))) as network:
        yield Cluster(network, weed)


@pytest.mark.parametrize("framework", ["torch", "keras"])
@pytest.mark.processes
def test_a_job_outlives_a_node_and_ends_as_one_worker_would(cluster, tmp_path, framework):
    overrides = [
        f"framework={framework}",
        "data.train=s3://bucket/log.tsv.gz",
        f"run_dir=s3://bucket/{framework}",
        "data.collate_fn=tests.support.user_code.stall_if_told",
    ]
    # Gzip's seek points lie in the cache. The default one must be copied to each new node.
    if framework == "torch":
        overrides.append("data.cache_dir=s3://bucket/cache")
    script = ROOT / "scripts" / "submit-job"
    data = {"data.format": "tsv", "data.train": cluster.log, "framework": framework}
    expected = train(tmp_path, SETTINGS | data)
    with cluster.stalling_before(18):
        submitted = [f"http://{HEAD}:8265", *ON_TWO_NODES, *overrides]
        job = cluster.head.start(script, *submitted, **S3_ACCESS)
        cluster.wait_for_checkpoint(job, framework, 10)
        time.sleep(1)  # for a few steps more, which must then be trained again
        assert (cluster.head.disk / "worker").exists()
        assert (cluster.second.disk / "worker").exists()
        if framework == "keras":  # a power cut: the survivor is told nothing, and hangs
            cluster.second.ip("link set eth0 down")
        cluster.second.kill()
    try:
        job.wait_for("2 CPUs needed, 1 free")
    finally:
        cluster.add_second_node()
    output = job.finish()

    assert "New workers go on from step 10" in output
    assert (cluster.second.disk / "worker").exists()
    run = cluster.download(framework)
    assert_same_weights(tmp_path, run, tolerance=1e-4)
    assert [line["step"] for line in history(run, "train")] == list(range(1, 31))
    scores = json.loads((run / "metrics.json").read_text())["eval"]
    assert scores == pytest.approx(expected["eval"], abs=1e-3)
    assert "pid=" in (run / "run.log").read_text()
    assert not list(run.glob(".*"))
    texts = [output, *(file.read_text(errors="replace") for file in run.glob("*.*"))]
    assert not any(S3_ACCESS["AWS_SECRET_ACCESS_KEY"] in text for text in texts)


@pytest.mark.processes
def test_a_joined_driver_ships_its_code_holds_its_folder_and_takes_its_workers_along(cluster):
    for node in (cluster.head, cluster.second):
        (node.disk / "worker").unlink(missing_ok=True)
    shutil.copy(ROOT / "tests" / "support" / "user_code.py", cluster.head.disk / "only_here.py")
    key, secret = S3_ACCESS["AWS_ACCESS_KEY_ID"], S3_ACCESS["AWS_SECRET_ACCESS_KEY"]
    options = f"?endpoint_override={HEAD}:8333&scheme=http&region=us-east-1"
    overrides = [
        *ON_TWO_NODES,
        f"data.train=s3://{key}:{secret}@bucket/log.tsv.gz{options}",
        f"run_dir=s3://{key}:{secret}@bucket/joined{options}",
        "resume=true",
    ]
    stalling = "data.collate_fn=only_here.stall_if_told"
    with cluster.stalling_before(18):
        first = cluster.join(["train", *overrides, stalling], AWS_SECRET_ACCESS_KEY="unused")
        cluster.wait_for_checkpoint(first, "joined", 10)
        assert "runtime_resources" in (cluster.second.disk / "worker").read_text()
        refusal = cluster.join(["train", *overrides]).finish(2)
        assert "belongs to a command that is still going" in refusal
        assert len(cluster.workers()) == 2
        psutil.Process(first.process.pid).children()[0].kill()
        wait_until(lambda: not cluster.workers(), 60)

    with cluster.stalling_before(21):  # so the workers never hear that they are to stop
        longer = ["train", *overrides, stalling, "trainer.max_steps=40"]
        second = cluster.join(longer, LEASE_SECONDS="1")
        cluster.wait_for_checkpoint(second, "joined", 20)
        assert "Resuming from step 10" in second.output()
        driver = psutil.Process(second.process.pid).children()[0]
        driver.send_signal(signal.SIGINT)
        second.wait_for("Press Ctrl-C again")  # a signal before that would merge with the first
        driver.send_signal(signal.SIGINT)
        output = second.finish(130)
        wait_until(lambda: not cluster.workers(), 30)
    settings = (cluster.download("joined") / "config.yaml").read_text()
    assert f"s3://bucket/joined{options}" in settings
    assert secret not in settings + first.output() + output


@pytest.mark.processes
def test_nodes_scan_and_count_as_the_driver_would_though_one_is_lost(cluster, tmp_path):
    head, second, parts = cluster.head, cluster.second, cluster.head.disk / "parts"
    parts.mkdir()
    for number in range(5):
        rows = logs.raw_rows(700, number, num_dense=2, num_sparse=3)
        (parts / f"day_{number}.gz").write_bytes(gzip.compress(logs.as_text(rows).encode()))
    cluster.on_s3("fs.copy_files('parts', 'bucket/parts', destination_filesystem=s3)")
    keys = ["features.num_dense=2", "features.num_sparse=3", "features.min_count=2", "format=tsv"]
    here = [f"input={parts}", f"output={tmp_path}", "cluster.num_workers=0"]
    assert cli.main(["prepare", *keys, *here]) == 0

    (second.disk / "may-scan-one").touch()
    there = ["prepare", *keys, "input=s3://bucket/parts", "output=s3://bucket/from-parts"]
    job = cluster.join(there, HOLD_SCAN="1", XDG_CACHE_HOME=f"{head.home}/new")
    try:
        wait_until(lambda: job.has_ended() or (second.disk / "held").exists(), explain=job.output)
        # So one file's seek points are lost before the driver has them, and one task with them.
        assert len(list(second.disk.glob("new/*/scans/*"))) == 1, job.output()
        second.kill()
    finally:
        cluster.add_second_node()
    for node in (head, cluster.second):
        (node.disk / "may-scan").touch()
    job.finish()
    written = cluster.download("from-parts")
    for name in ("manifest.json", "_vocabulary.safetensors", "train/part-00000.tsv"):
        assert (written / name).read_bytes() == (tmp_path / name).read_bytes()


@pytest.fixture(scope="module")
def outputs(cluster):
    """Of commands that start no worker, by name. Each ends with its exit status."""
    (cluster.second.disk / "run").mkdir(exist_ok=True)  # of the same name, but another
    train = ["train", *ON_TWO_NODES]
    log, run = "data.train=s3://bucket/log.tsv.gz", "run_dir=s3://bucket/refused"
    prepare = ["prepare", "input=s3://bucket/log.tsv.gz", "shard_rows=1000", "data.shuffle=true"]
    prepare += ["features.num_dense=2", "features.num_sparse=3", "features.min_count=2"]
    commands = {
        "data.train": [*train, "data.train=log.tsv.gz", run],
        "data.cache_dir": [*train, log, run, "data.cache_dir=scans"],
        "run_dir": [*train, log, "run_dir=run"],
        "too many": ["train", "cluster.num_workers=3", "run_dir=s3://bucket/big"],
        "prepare here": [*prepare, "output=shards"],
        "prepare": [*prepare, "output=s3://bucket/shards"],
    }
    output = cluster.join(*commands.values()).finish()
    return dict(zip(commands, re.findall(r".*?^status \d+$", output, re.S | re.M), strict=True))


@pytest.mark.parametrize(
    ("key", "path"),
    [("data.train", "log.tsv.gz"), ("data.cache_dir", "scans"), ("run_dir", "run")],
)
@pytest.mark.processes
def test_a_path_that_only_the_driver_sees_is_refused_by_its_key(cluster, outputs, key, path):
    node, local = cluster.second.address, Path(cluster.head.home, path)
    assert f"error: {key}: node {node} cannot use the driver's {local}" in outputs[key]
    assert outputs[key].endswith("status 2")


@pytest.mark.processes
def test_prepare_writes_to_s3_and_refuses_a_folder_on_the_driver(cluster, outputs):
    assert "error: output: node" in outputs["prepare here"]
    assert outputs["prepare here"].endswith("status 2")
    assert "3,000 rows in 3 parquet shards to s3://bucket/shards/train" in outputs["prepare"]
    assert len(list(cluster.download("shards").glob("train/*.parquet"))) == 3


@pytest.mark.processes
def test_more_workers_than_the_cluster_can_hold_are_refused(outputs):
    output = outputs["too many"]
    assert "cluster.num_workers=3 needs 3 CPUs, and the cluster has at most 2" in output
    assert output.endswith("status 2")
