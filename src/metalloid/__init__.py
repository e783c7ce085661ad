"""Run Metal Shading Language kernels from Python."""

from ._array import Array
from ._compat.install import install_compat
from ._compat.metal_kernel import metal_kernel
from ._device import Device, device, devices
from ._errors import ArgumentError, CompileError, DeviceError, Error, KernelError
from ._findings import Finding
from ._function import Function
from ._graph import Graph
from ._kernel import Kernel
from ._library import Library
from ._live import Counter, Variable
from ._profiling.compare import Comparison, compare
from ._profiling.profile import Profile, profile
from ._sampler import Sampler
from ._texture import Texture
from ._tuning import Tuning
from ._version import __version__

__all__ = [
    "ArgumentError",
    "Array",
    "Comparison",
    "CompileError",
    "Counter",
    "Device",
    "DeviceError",
    "Error",
    "Finding",
    "Function",
    "Graph",
    "Kernel",
    "KernelError",
    "Library",
    "Profile",
    "Sampler",
    "Texture",
    "Tuning",
    "Variable",
    "__version__",
    "compare",
    "device",
    "devices",
    "install_compat",
    "metal_kernel",
    "profile",
]
