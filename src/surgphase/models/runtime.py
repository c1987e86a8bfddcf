"""Where the networks run, in what precision, and on how many threads."""

import math
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from itertools import chain, islice
from typing import Any, cast

import torch
from numba import njit
from torch import Tensor, nn

from surgphase.core.processes import DEVICE_VARIABLE, usable_cores
from surgphase.errors import UserError

# torch counts the host's cores, and in a container with a quota its threads would take turns.
if torch.get_num_threads() > usable_cores():
    torch.set_num_threads(usable_cores())


@cache
def device() -> torch.device:
    """The one that is asked for. `auto` takes the GPU if it works."""
    asked = os.environ.get(DEVICE_VARIABLE) or "auto"
    if asked not in ("auto", "cpu", "cuda"):
        raise UserError(f"{DEVICE_VARIABLE} is {asked!r}. Set it to auto, cpu or cuda.")
    if asked == "cpu" or (asked == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    try:
        # A card that is older than torch's kernels is "available" until the first one runs.
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
        fault = f"torch {torch.__version__} cannot use this machine's GPU ({cause})"
        fix = "Install a build of torch for this card and its driver, or set the device to cpu."
        if asked == "cuda":
            raise UserError(f"the device is set to cuda, but {fault}. {fix}") from None
        print(f"Running on the CPU: {fault}. {fix}", file=sys.stderr)
        return torch.device("cpu")
    return torch.device("cuda")


class LSTM(nn.LSTM):
    """Leaves cuDNN out where it fails: on long videos, and for gradients in evaluation mode.

    On a CPU, a narrow one keeps to one thread: waking another for each step takes 50 times as long.
    """

    CUDNN_STEPS = 2**16 - 1
    NARROW = 256  # Inputs

    def forward(self, input: Tensor, hx: Any = None) -> Any:  # type: ignore[override]
        """For one sequence [T, inputs]."""
        fails = len(input) > self.CUDNN_STEPS or (torch.is_grad_enabled() and not self.training)
        with ExitStack() as stack:
            if input.is_cuda and fails:
                stack.enter_context(torch.backends.cudnn.flags(enabled=False))
            elif input.is_cpu and self.input_size < self.NARROW and torch.get_num_threads() > 1:
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(1)
            return super().forward(input, hx)


@cache
def precision() -> torch.dtype:
    """The CNN's: bfloat16 where the hardware has it, since emulating it is slower than float32."""
    if device().type == "cpu":
        return cpu_precision()
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float32


def cpu_precision() -> torch.dtype:
    # The second test respects ONEDNN_MAX_CPU_ISA, but alone would accept emulation.
    native = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def has_integers() -> bool:
    """Whether the CNN runs on a processor for which oneDNN has fast 8-bit matrix products."""
    return device().type == "cpu" and cpu_has_integers()


def cpu_has_integers() -> bool:
    x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return x86 and torch.backends.mkldnn.is_available()


def pictures_at_once() -> int:
    """On a CPU, small batches are faster: they stay in the processor's cache."""
    return 4 if device().type == "cpu" else 128


def batches_at_once() -> int:
    """One for each core, or for each few: Python's lock lets about twelve threads run freely.

    With a GPU, a few are unpacked while another is on the device.
    """
    cores = torch.get_num_threads()
    return cores // math.ceil(cores / 12) if device().type == "cpu" else min(cores, 4)


def compiled[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]:
    """`njit`. The code is kept beside the package, or else in the user's cache folder.

    A container may let neither be written, and then each process compiles it again.
    """

    def decorate(function: F) -> F:
        try:
            return cast(F, njit(cache=True, nogil=True, **options)(function))
        except RuntimeError:
            return cast(F, njit(nogil=True, **options)(function))

    return decorate


def parallel_map[T, R](work: Callable[[T], R], batches: Iterable[T]) -> Iterator[R]:
    """Like `map`, with a batch on each core, and only a few taken ahead.

    Threads that share one batch wait for each other after every layer, and much longer when a
    decoder has taken a core. Only a lone batch is shared, to get its answer soonest.
    """
    remaining, workers = iter(batches), batches_at_once()
    first = list(islice(remaining, 2))
    if len(first) < 2 or workers < 2:
        yield from map(work, chain(first, remaining))
    else:
        pool = _pool(workers, os.getpid())
        yield from pool.map(work, chain(first, remaining), buffersize=2 * workers)


@cache
def _pool(workers: int, _process: int) -> ThreadPoolExecutor:
    """A forked process needs its own, since it inherits none of the threads."""
    pool, usual = ThreadPoolExecutor(workers), torch.get_num_threads()
    everyone = threading.Barrier(workers)

    def keep_to_a_share(_: int) -> None:
        torch.get_num_threads()  # A thread's first call into torch would undo the next line.
        torch.set_num_threads(usual // workers if device().type == "cpu" else 1)
        everyone.wait()

    list(pool.map(keep_to_a_share, range(workers)))
    torch.set_num_threads(usual)  # The number is a thread's own, and the default for new ones.
    return pool
