"""Asks particular libraries what DLPack does not tell of their arrays, such as gradients, streams and storages."""

import sys
from typing import Any

import numpy as np

from metalloid._arguments.wording import Mismatch


def _is_instance(tensor: object, module: str, name: str) -> bool:
    """Never imports the library: whoever holds one of its arrays has done that."""
    return isinstance(tensor, getattr(sys.modules.get(module), name, ()))


def check_is_plain(tensor: Any) -> None:
    """Refuses a tensor that is more than the numbers in its memory."""
    if getattr(tensor, "requires_grad", False) is True:
        raise Mismatch(
            "requires grad",
            "Autograd cannot see what a kernel does: pass {name}.detach(), which shares its memory.",
        )
    if _is_instance(tensor, "torch", "Tensor") and (tensor.is_conj() or tensor.is_neg()):
        raise Mismatch(
            "is conjugated or negated only lazily", "Pass {name}.resolve_conj().resolve_neg() instead."
        )


def is_ordinary_torch(tensor: Any) -> bool:
    """A subclass may keep its numbers elsewhere."""
    torch = sys.modules.get("torch")
    if torch is None or type(tensor) is not getattr(torch, "Tensor", None):
        return False
    return tensor.layout is torch.strided and bool(tensor.is_cpu or (tensor.is_cuda and torch.version.cuda))


def torch_stream(ordinal: int) -> int:
    return int(sys.modules["torch"].cuda.current_stream(ordinal).cuda_stream)


def is_immutable(tensor: object) -> bool:
    """JAX does not set DLPack's flag."""
    return _is_instance(tensor, "jax", "Array")


def finish_metal_work(tensor: object) -> None:
    """DLPack has no streams on Metal. MLX evaluates an array as it exports it, but PyTorch does not wait."""
    if _is_instance(tensor, "torch", "Tensor"):
        sys.modules["torch"].mps.synchronize()


def allocation_of(tensor: Any) -> tuple[int, int]:
    """The address and size of the storage that its views share, or zeros. Such views can be merged."""
    if isinstance(tensor, np.ndarray):
        while isinstance(tensor.base, np.ndarray):
            tensor = tensor.base
        if tensor.flags.forc:
            return tensor.ctypes.data, tensor.nbytes
    elif _is_instance(tensor, "torch", "Tensor"):
        storage = tensor.untyped_storage()
        return storage.data_ptr(), storage.nbytes()
    elif _is_instance(tensor, "cupy", "ndarray"):
        return tensor.data.mem.ptr, tensor.data.mem.size
    return 0, 0


def contiguous_spelling(tensor: object) -> str:
    if isinstance(tensor, np.ndarray):
        return "np.ascontiguousarray({name})"
    if _is_instance(tensor, "cupy", "ndarray"):
        return "cupy.ascontiguousarray({name})"
    return "{name}.contiguous()" if hasattr(tensor, "contiguous") else "dev.array({name})"
