"""What this process may use of the machine, and whether another still runs."""

import atexit
import gc
import os
import sys

import psutil
lazy from joblib import cpu_count

DEVICE_VARIABLE = "SURGPHASE_DEVICE"  # auto, cpu or cuda

# A file server's clock stamps the files, and this machine's the processes.
CLOCK_SLACK_SECONDS = 60


def prepare_process() -> None:
    """Call this first in a command or a stage, before torch loads."""
    # By default torch's threads spin while they wait, and starve whatever shares their cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # Full collections find next to nothing among the objects of torch and timm, and take a third
    # of the time spent importing them and exiting. Young garbage is collected as often as before.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    """Unless torchvision has brought in Triton, which would report its objects as leaked."""
    if "triton" not in sys.modules:
        gc.freeze()


def usable_cores() -> int:
    """Those that it is allowed on, or fewer if its container has a quota of processor time."""
    return int(cpu_count())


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
