"""CUDA's rules about devices, on a CPU.

Every tensor stays on the CPU, and its storage is tagged with where it would be. One mode answers
Python's requests for devices, and another checks each kernel's arguments, in backward passes too.
It shows nothing of speed, memory or rounding.
"""

from contextlib import contextmanager

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from surgphase.core.processes import DEVICE_VARIABLE
from surgphase.models import runtime

GPU, CPU = "cuda", "cpu"
INNER = "either"  # Made inside one of torch's own functions, which would have got it right
CUDNN_STEPS = 65_535
MIXING = ("copy_", "set_", "_has_compatible_shallow_copy_type")  # These take both devices.


def place(tensor):
    return getattr(tensor.untyped_storage(), "place", CPU)


def _put(tensor, where):
    tensor.untyped_storage().place = where
    return tensor


def _tensors(*values):
    return [each for each in tree_leaves(values) if isinstance(each, Tensor)]


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, where):
        ctx.home = place(tensor)
        return _put(tensor.clone(), where)

    @staticmethod
    def backward(ctx, gradient):
        return _put(gradient.clone(), ctx.home), None


class _Kernels(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        given = _tensors(args, kwargs)
        places = {place(each) for each in given if each.ndim or place(each) == GPU}
        if (
            name in ("index", "index_put", "index_put_", "_index_put_impl_")
            and place(args[0]) == GPU
        ):
            places = {place(each) for each in _tensors(args[0], args[2:]) if each.ndim} | {GPU}
        if {CPU, GPU} <= places and name not in MIXING:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {func}")
        result = func(*args, **kwargs)
        known = {id(each.untyped_storage()) for each in given}
        for each in _tensors(result):
            if id(each.untyped_storage()) not in known:
                _put(each, GPU if GPU in places else CPU if CPU in places else INNER)
        return result


class _Requests(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if func == Tensor.device.__get__:
            return torch.device(GPU if place(args[0]) == GPU else CPU)
        if func == Tensor.is_cuda.__get__:
            return place(args[0]) == GPU
        if func == Tensor.is_cpu.__get__:
            return place(args[0]) != GPU
        if name in ("numpy", "__array__", "pin_memory") and place(args[0]) == GPU:
            if kwargs.get("force"):
                return args[0].numpy(force=True).copy()
            raise TypeError(f"{name} needs a tensor on the CPU")
        if name == "backward":  # With this mode on, for the sake of custom backward functions
            start, run = (torch.ones_like(args[0]),), torch.autograd.graph._engine_run_backward
            with self:
                return run(args[:1], start, bool(kwargs["retain_graph"]), False, (), True, True)
        if name in ("to", "cpu", "cuda"):
            return _moved(name, args[0], list(args[1:]), kwargs)
        if name == "lstm" and place(args[0]) == GPU and torch.backends.cudnn.enabled:
            *_, training, _, batch_first = args
            if args[0].shape[batch_first] > CUDNN_STEPS:
                raise RuntimeError("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED")
            if (
                not training
                and any(each.requires_grad for each in args[2])
                and torch.is_grad_enabled()
            ):
                raise RuntimeError("cudnn RNN backward can only be called in training mode")

        given = _tensors(args, kwargs)
        where = GPU if any(place(each) == GPU for each in given) else CPU
        if asked := kwargs.get("device"):
            where, kwargs["device"] = torch.device(asked).type, CPU
            if where not in (CPU, GPU):
                return func(*args, **kwargs | {"device": asked})
        if where == GPU and kwargs.get("generator"):
            raise RuntimeError("Expected a 'cuda' device type for generator")
        result = func(*args, **kwargs)
        if name == "as_tensor" and given and place(given[0]) != where:
            return _Move.apply(result, where)
        for each in _tensors(result):
            if asked or place(each) == INNER or name in ("new_tensor", "__deepcopy__"):
                _put(each, where)
        return result


def _moved(name, tensor, args, kwargs):
    where = place(tensor) if name == "to" else name
    if args and isinstance(args[0], Tensor):
        where, args[0] = place(args[0]), args[0].dtype
    elif args and isinstance(args[0], str | torch.device):
        where, args[0] = torch.device(args[0]).type, CPU
    elif kwargs.get("device"):
        where = torch.device(kwargs.pop("device")).type
    result = tensor.to(*args, **kwargs)
    if where != place(tensor):
        return _Move.apply(result, where)
    return _put(result, where)


@contextmanager
def mock_gpu():
    """surgphase finds a GPU without bfloat16. The modes hold for one thread, so it uses no more."""
    threads = torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch, _Kernels(), _Requests():
        patch.setenv(DEVICE_VARIABLE, GPU)
        patch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
        patch.setattr(torch.cuda, "get_rng_state", torch.get_rng_state)
        patch.setattr(torch.cuda, "set_rng_state", lambda _: None)
        patch.setattr(torch.backends.cudnn, "is_acceptable", lambda _: False)
        torch.set_num_threads(1)
        try:
            forget_device()
            yield
        finally:
            forget_device()
            torch.set_num_threads(threads)


def forget_device():
    runtime.device.cache_clear()
    runtime.precision.cache_clear()
