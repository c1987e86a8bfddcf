"""A real scheduler and workers, on loopback and with TLS."""

import contextlib
import json
import os
import shutil
import subprocess
import time

import pytest
from distributed import Security
from pydantic import ValidationError
from sabotage import contents, environment
from workspaces import ENVIRONMENT, change_settings, repro, run

from surgphase.cache import executor as cluster_module
from surgphase.cache.executor import executor
from surgphase.config.params import make_params
from surgphase.errors import UserError


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []
        security = Security.temporary()
        (folder / "cert.pem").write_text(security.tls_client_cert)
        (folder / "key.pem").write_text(security.tls_client_key)
        cert, key = str(folder / "cert.pem"), str(folder / "key.pem")
        self.tls = {"tls_ca_file": cert, "tls_cert": cert, "tls_key": key}
        where = ["--port", "0", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", "at.json"]
        self.scheduler = self._start("scheduler", *where)

    @property
    def settings(self):
        while True:
            assert self.scheduler.poll() is None
            with contextlib.suppress(FileNotFoundError, ValueError):
                address = json.loads((self.folder / "at.json").read_text())["address"]
                return self.tls | {"address": address, "wait_seconds": 120}
            time.sleep(0.1)

    def worker(self, **variables):
        alone = ["--no-nanny", "--nthreads", "1", "--dashboard-address", "127.0.0.1:0"]
        return self._start("worker", self.settings["address"], *alone, **variables)

    def _start(self, *arguments, **variables):
        options = ["--host", "127.0.0.1", "--protocol", "tls", "--no-dashboard"]
        options += [f"--{name.replace('_', '-')}={path}" for name, path in self.tls.items()]
        process = subprocess.Popen(
            ["dask", *arguments, *options],
            cwd=self.folder,
            env=ENVIRONMENT | variables,
            start_new_session=True,
        )
        self.processes.append(process)
        return process


@pytest.fixture
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    for process in cluster.processes:
        process.kill()
        process.wait()


def test_the_pipeline_and_a_study_give_the_same_results_though_workers_are_lost(
    cluster, finished, workspace_copy
):
    root = workspace_copy
    change_settings(root, cluster=cluster.settings)
    assert repro(root) == []

    # Each worker dies in the middle of a job, and only then does the next one join.
    shutil.rmtree(root / "work/cache")
    shutil.rmtree(root / "work/features")
    shutil.rmtree(root / "work/frames")
    shutil.rmtree(root / "work/results/labels")
    with subprocess.Popen(["dvc", "repro"], cwd=root, env=ENVIRONMENT) as pipeline:
        for entry, count in ((r"frames\.arrow", 2), (r"features\.parquet", 2)):
            worker = cluster.worker(**environment(count, kill_at=entry))
            assert worker.wait(300) == -9
        cluster.worker()
    assert pipeline.returncode == 0
    assert contents(root / "work/cache/videos") == contents(finished / "work/cache/videos")
    assert contents(root / "outputs") == contents(finished / "outputs")
    assert (root / "dvc.lock").read_text() == (finished / "dvc.lock").read_text()

    # The study's own process would be killed if it stored a job's result.
    study = ["surgphase", "study", "--sizes", "1", "--repeats", "1"]
    change_settings(root, pretrain={"steps": 2}, teacher={"steps": 2}, student={"steps": 2})
    local = shutil.copytree(root, root.with_name("local"))
    watched = ENVIRONMENT | environment(kill_at=r"\.(safetensors|parquet)$")
    subprocess.run(study, cwd=root, env=watched, start_new_session=True, check=True)
    change_settings(local, cluster={"address": None})
    run(local, *study)
    assert contents(root / "outputs/study") == contents(local / "outputs/study")


def test_trouble_with_the_cluster_is_named(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def ask(**changes):
        with executor(make_params(cluster=cluster.settings | changes).cluster) as pool:
            return list(pool.map(os.path.abspath, ["a", "b"]))

    with pytest.raises(UserError, match="has had no worker"):
        ask(wait_seconds=2)
    with pytest.raises(UserError, match=r"cluster\.tls_key: there is no file"):
        ask(tls_key="missing.pem")
    cluster.worker()
    with pytest.raises(UserError, match="a worker cannot see"):
        ask()
    (tmp_path / "params.yaml").touch()
    assert ask() == [str(tmp_path / "a"), str(tmp_path / "b")]
    with monkeypatch.context() as patch:
        patch.setattr(cluster_module, "library_hash", lambda: "another")
        with pytest.raises(UserError, match="another version"):
            ask()
    (tmp_path / "stranger.pem").write_text(Security.temporary().tls_ca_file)
    with pytest.raises(UserError, match="cannot connect"):
        ask(tls_ca_file="stranger.pem", wait_seconds=2)

    with executor(make_params(cluster=cluster.settings).cluster) as pool:
        results = pool.map(time.sleep, [600])
        cluster.scheduler.kill()
        with pytest.raises(UserError, match="was lost"):
            list(results)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("tcp://scheduler.invalid:8786", "in the clear"),
        ("scheduler.invalid:8786", "in the clear"),
        ("tls://scheduler.invalid:8786", "needs tls_ca_file"),
        ("http://127.0.0.1:8787", "write the address as"),
        ("tcp://127.0.0.1", "write the address as"),
    ],
)
def test_an_unsafe_or_malformed_address_is_refused_with_the_settings(address, message):
    with pytest.raises(ValidationError, match=message):
        make_params(cluster={"address": address})
