"""A second torch device that computes on the CPU, and is as strict as CUDA about mixing the two.

Importing this registers the device for good, so it belongs in a process of its own. It shows that
tensors are where they should be, and what is sent. It shows nothing of CUDA's speed or rounding.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from lightning.pytorch.accelerators import AcceleratorRegistry, CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "standin"
_setup_privateuseone_for_python_backend(NAME)
DEVICE, aten = torch.device(NAME, 0), torch.ops.aten
backend = torch.get_device_module(DEVICE)
backend.mem_get_info = lambda device: (10**10, 10**10)
backend.memory_reserved = backend.memory_allocated = lambda device: 0
backend.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]

uploads = []  # the shape of each tensor that was sent to the device
_TAKE_HOST_INDICES = {"index", "index_put", "index_put_", "_index_put_impl_"}


class OnDevice(torch.Tensor):
    """A tensor that claims to be on ``DEVICE``. Its ``content`` has the values."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, content):
        options = {"dtype": content.dtype, "device": DEVICE}
        if content.layout == torch.strided:
            options |= {"strides": content.stride(), "storage_offset": content.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(cls, content.shape, **options)
        tensor.content = content
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _perform(operation, args, kwargs or {})

    def numpy(self, force=False):
        if not force:
            raise TypeError(f"A tensor on {DEVICE} is no array. Call cpu() first.")
        return self.content.numpy()

    def tolist(self):
        return self.content.tolist()

    def __reduce_ex__(self, protocol):
        return self.content.__reduce_ex__(protocol)

    def __format__(self, style):
        return format(self.content, style)

    def __repr__(self):
        return f"OnDevice({self.content!r})"


def _content(value):
    return value.content if isinstance(value, OnDevice) else value


def _check_mixing(operation, args, kwargs, tensors):
    """Host tensors may join in as scalars, as indices, and as either side of a copy."""
    name = operation.overloadpacket.__name__
    if name == "copy_":
        return
    operands = [args[0], *args[2:3]] if name in _TAKE_HOST_INDICES else tensors
    strays = [t for t in operands if not isinstance(t, OnDevice) and t.ndim]
    writes_to_host = operation._schema.is_mutable and type(args[0]) is torch.Tensor
    if strays or writes_to_host or kwargs.get("generator") is not None:
        raise RuntimeError(f"{operation} mixes the host with {DEVICE}.")


def _perform(operation, args, kwargs):
    if operation is aten.to.device:  # which only inference mode leaves whole
        operation, args, kwargs = (
            aten._to_copy.default,
            args[:1],
            {"device": args[1], "dtype": args[2]},
        )
    tensors = [t for t in pytree.tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
    ours, asked = [t for t in tensors if isinstance(t, OnDevice)], kwargs.get("device")
    ends_here = bool(ours) if asked is None else torch.device(asked).type == NAME
    if ours:
        _check_mixing(operation, args, kwargs, tensors)
    elif ends_here and operation is aten._to_copy.default:
        uploads.append(tuple(args[0].shape))
    if ends_here and asked is not None:
        kwargs = kwargs | {"device": torch.device("cpu")}
    result = operation(*pytree.tree_map(_content, args), **pytree.tree_map(_content, kwargs))
    if not ends_here:
        return result
    written = {id(_content(t)): t for t in tensors} if operation._schema.is_mutable else {}

    def wrapped(content):
        if id(content) in written:
            return _with_current_shape(written[id(content)])
        # A view is an inference tensor only if its base is one.
        is_plain_view = operation.is_view and ours and not ours[0].is_inference()
        with torch.inference_mode(torch.is_inference_mode_enabled() and not is_plain_view):
            return OnDevice(content)

    return pytree.tree_map_only(torch.Tensor, wrapped, result)


def _with_current_shape(tensor):
    """After an operation such as ``squeeze_``, the wrapper has to follow its content."""
    content = _content(tensor)
    if (tensor.shape, tensor.stride()) != (content.shape, content.stride()):
        with _disable_current_modes(), torch.utils._mode_utils.no_dispatch():
            torch._C._set_meta_in_tls_dispatch_include(True)
            aten.as_strided_(tensor, content.shape, content.stride())
            torch._C._set_meta_in_tls_dispatch_include(False)
    return tensor


class _Interception(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _perform(operation, args, kwargs or {})


# ``torch.tensor(..., device=)`` bypasses Python's dispatch, and needs these three kernels.
_kernels = torch.library.Library("aten", "IMPL", "PrivateUse1")
_kernels.impl(
    "empty.memory_format", lambda shape, dtype=None, **_: OnDevice(torch.empty(shape, dtype=dtype))
)
_kernels.impl(
    "empty_strided",
    lambda *layout, dtype=None, **_: OnDevice(torch.empty_strided(*layout, dtype=dtype)),
)
_kernels.impl("copy_", lambda to, source, *_: (_content(to).copy_(_content(source)), to)[1])


class _Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass

    @staticmethod
    def parse_devices(devices):
        return devices

    @staticmethod
    def get_parallel_devices(devices):
        return [DEVICE]


AcceleratorRegistry.register(NAME, _Accelerator)


@contextmanager
def attached():
    """Inside this block ``DEVICE`` works, and so does ``Trainer(accelerator=NAME)``."""
    root = property(
        lambda self: DEVICE if isinstance(self.accelerator, _Accelerator) else self._root_device
    )
    with (
        mock.patch.object(SingleDeviceStrategy, "root_device", root),
        torch.autograd.set_multithreading_enabled(False),
        _Interception(),
    ):
        yield
