"""Runs `tmac` with a stand-in for a GPU: the torch device `standin`, which computes on the CPU.

Like CUDA, it refuses an operation that mixes its tensors with the CPU's, and NumPy cannot read them.
"""

import sys

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tmac_py.cli import main

NAME = "standin"
_CROSSING = ("aten::copy_", "aten::_to_copy", "aten::index", "aten::index_put_")


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        remote = cls._make_wrapper_subclass(cls, values.shape, device=f"{NAME}:0", **layout)
        remote.values = values
        return remote

    def tolist(self):
        return self.values.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        return _run(operation, arguments, options or {})


def _run(operation, arguments, options):
    tensors = [x for x in tree_leaves((arguments, options)) if isinstance(x, torch.Tensor)]
    is_remote, device = any(isinstance(x, Remote) for x in tensors), options.get("device")
    if is_remote and operation._schema.name not in _CROSSING and any(x.is_cpu and x.dim() for x in tensors):
        raise RuntimeError(f"{operation} mixes devices")
    plain_arguments, plain_options = tree_map_only(Remote, lambda x: x.values, (arguments, options))
    if device is not None and (is_remote := device.type == NAME):
        plain_options["device"] = torch.device("cpu")
    result = operation(*plain_arguments, **plain_options)
    if not is_remote or (operation._schema.name == "aten::copy_" and arguments[0].is_cpu):
        return result
    return return_and_correct_aliasing(operation, arguments, options, tree_map_only(torch.Tensor, Remote, result))


class _Factories(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        return _run(operation, arguments, options or {})


def _tensor_by_way_of_the_cpu(*arguments, device=None, plain=torch.tensor, **options):
    """The one factory that no dispatch mode sees."""
    return plain(*arguments, **options).to(device)


if __name__ == "__main__":
    _setup_privateuseone_for_python_backend(NAME)
    module = torch.get_device_module(NAME)
    module.get_rng_state, module.set_rng_state = lambda device: None, lambda state, device: None
    torch.tensor = _tensor_by_way_of_the_cpu
    with _Factories(), torch.autograd.set_multithreading_enabled(False):
        sys.exit(main())
