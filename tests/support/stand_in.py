"""A workspace whose stages take no time, and a client for the server that shows them.

A stage waits while there is a file `hold-<stage>`, and fails if there is one called `fail-<stage>`.
"""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from surgphase.admin.scaffold import create_workspace

ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")} | {
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
}
MARKUP = "![x](x.png) <b>*Doe*</b> [red]|%s"
UPSTREAM = {
    "scan": set(),
    "learn": {"scan"},
    "cases": {"scan", "learn"},
    "judge": {"scan", "learn"},
}

PIPELINE = """
stages:
  scan:
    cmd: python -m flows.stage stages/step.py scan
    always_changed: true
    outs: [work/code: {cache: false}, work/scan: {cache: false}]
  learn:
    cmd: python -m flows.stage stages/step.py learn
    deps: [work/code]
    params: [seed]
    outs: [work/learn]
  cases:
    cmd: python -m flows.stage stages/step.py cases
    deps: [work/code, work/scan, work/learn]
    outs: [work/cases: {cache: false}]
  judge:
    cmd: python -m flows.stage stages/step.py judge
    deps: [work/code, work/learn]
    metrics: [outputs/metrics.json]
"""

STEP = f"""
import json, sys, time
from pathlib import Path

stage = sys.argv[1]
assert "prefect" not in sys.modules
with open("ran", "a") as ran:
    print(stage, file=ran)
print("This is", stage, {MARKUP!r})
while Path("hold-" + stage).exists():
    time.sleep(0.05)
if Path("fail-" + stage).exists():
    sys.exit("error: it broke")
Path("outputs").mkdir(exist_ok=True)
if stage == "scan":
    from surgphase.archive.availability import only_settled
    from surgphase.video.discovery import find_recordings

    found, _ = only_settled(*find_recordings(Path("data/videos")))
    Path("work/code").write_text("1")
    Path("work/scan").write_text(json.dumps({{r.name: r.parts[0].stat().st_size for r in found}}))
    Path("outputs/problems.csv").write_text("file,problem\\n" + {MARKUP!r} + ",it is odd\\n")
elif stage == "learn":
    from surgphase.core.progress import progress

    Path("work/learn").write_text(str(sum(progress(range(5), "Learning *hard*"))))
elif stage == "cases":
    with open("labelled", "a") as labelled:
        print(Path("work/scan").read_text(), file=labelled)
    Path("work/cases").write_text("1")
    Path("work/labelled").mkdir(exist_ok=True)
    Path("work/labelled/videos.json").write_text("[]")
else:
    Path("outputs/metrics.json").write_text('{{"teacher": {{"f1": 61.5}}, "note": "none"}}')
"""


def make_stand_in(root, **intake):
    create_workspace(root, {"intake": intake} if intake else None)
    (root / "dvc.yaml").write_text(PIPELINE)
    (root / "stages/step.py").write_text(STEP)
    (root / "ran").touch()
    return root


def ran(root):
    return (root / "ran").read_text().split()


def start(root, *arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", *arguments],
        cwd=root,
        env=ENVIRONMENT | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    output = process.communicate(timeout=300)[0]
    return process.returncode, output


def run(root, *arguments, **environment):
    return finish(start(root, *arguments, **environment))


def until(condition):
    deadline = time.monotonic() + 600  # Only so that a fault ends the test.
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.25)
    return value


@contextmanager
def switch(root, name):
    (root / name).touch()
    try:
        yield
    finally:
        (root / name).unlink()


class Server:
    """`python -m flows serve` on a free port, or with the hospital's server in `environment`."""

    def __init__(self, root, **environment):
        self.root, self.output = root, root / "serve.txt"
        with self.output.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "flows", "serve", "--port", "0"],
                cwd=root,
                env=ENVIRONMENT | environment,
                stdout=output,
                stderr=output,
            )
        until(lambda: "Watching" in self.output.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.output.read_text()
        if environment:
            self.url = environment["PREFECT_API_URL"]
            self.password = environment["PREFECT_API_AUTH_STRING"]
        else:
            self.url = (root / "work/prefect/address").read_text()
            self.password = (root / "work/prefect/password").read_text().strip()
        auth = tuple(self.password.split(":"))
        self.client = httpx.Client(base_url=self.url, auth=auth, trust_env=False, timeout=60)

    def post(self, path, **body):
        return self.client.post(path, json=body).raise_for_status().json()

    def runs(self, flow):
        """Those that are due or over, oldest first."""
        found = self.post("/flow_runs/filter", flows={"name": {"any_": [flow]}})
        return sorted(
            (each for each in found if not each["auto_scheduled"]), key=lambda each: each["created"]
        )

    def ended(self, flow, count):
        """The flow's run number `count`, once it is over."""
        going = ("SCHEDULED", "PENDING", "RUNNING", "CANCELLING")
        return until(
            lambda: [r for r in self.runs(flow)[count - 1 : count] if r["state_type"] not in going]
        )[0]

    def tasks(self, run):
        found = self.post("/task_runs/filter", flow_runs={"id": {"any_": [run["id"]]}})
        return {each["name"]: each for each in found}

    def await_states(self, run, **states):
        """Tasks reach the database a moment after their flow has ended."""
        until(lambda: {n: t["state_name"] for n, t in self.tasks(run).items()} == states)

    def log(self, run, task=None):
        found = self.post("/logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}})
        return [each["message"] for each in found if not task or each["task_run_id"] == task["id"]]

    def whole_log(self, run, name):
        """A task's lines, once the last has come."""
        task = self.tasks(run)[name]
        until(lambda: any(line.startswith("Finished in state") for line in self.log(run, task)))
        return self.log(run, task)

    def artifacts(self, run):
        found = self.post("/artifacts/filter", artifacts={"flow_run_id": {"any_": [run["id"]]}})
        return {each["key"] or each["type"]: each for each in found}

    def deployment(self, flow):
        (found,) = self.post("/deployments/filter", flows={"name": {"any_": [flow]}})
        return found

    def stop(self):
        self.client.close()
        self.process.terminate()
        return self.process.wait(timeout=120)
