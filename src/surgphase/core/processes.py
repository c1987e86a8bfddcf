"""What this process may use of the machine, and whether another still runs."""

import atexit
import gc
import math
import os
from contextlib import suppress
from pathlib import Path

import psutil

DEVICE_VARIABLE = "SURGPHASE_DEVICE"  # auto, cpu or cuda

_CGROUP = Path("/sys/fs/cgroup")
# The files with a container's quota and period, in version 2 and version 1 of cgroups.
_QUOTAS = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])

CLOCK_SLACK_SECONDS = (
    60  # A file server's clock stamps the files, and this machine's the processes.
)


def prepare_process() -> None:
    """Call this first in a command or a stage, before torch loads."""
    # By default torch's threads spin while they wait, and starve whatever shares their cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # Full collections find next to nothing among the objects of torch and timm, and take a third
    # of the time spent importing them and exiting. Young garbage is collected as often as before.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)


def usable_cores() -> int:
    """Those that it is allowed on, or fewer if its container has a quota of processor time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for names in _QUOTAS:
        with suppress(OSError, ValueError):  # No limit is written as "max" or -1.
            quota, period = (int(n) for name in names for n in (_CGROUP / name).read_text().split())
            if quota > 0:
                return min(cores or 1, math.ceil(quota / period))
    return cores or 1


def is_alive(pid: int, since: float) -> bool:
    """Whether the process that had this number at the time `since` still runs.

    A killed one keeps its number until it is reaped, and after a restart another may have it.
    """
    try:
        process = psutil.Process(pid)
        started = process.create_time() - CLOCK_SLACK_SECONDS
        return bool(process.status() != psutil.STATUS_ZOMBIE and started < since)
    except psutil.NoSuchProcess:
        return False
