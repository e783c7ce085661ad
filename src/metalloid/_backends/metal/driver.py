"""Loads the Metal framework through PyObjC, opens a GPU, and finds out which features it has."""

import sys
from importlib import import_module
from typing import Any

from metalloid._errors import DeviceError

_OLDEST_MACOS = 14  # the first whose language has bfloat. Only 15 is promised: see toolchain/locate.py


class Gpu:
    """`Metal` and `objc` are PyObjC's modules, which are slow to import and absent on other systems."""

    def __init__(self) -> None:
        try:
            self.metal: Any = import_module("Metal")
            self.objc: Any = import_module("objc")
        except ImportError as error:
            if sys.platform == "darwin":
                raise DeviceError(
                    f"metal: PyObjC cannot be imported ({error}).\n"
                    'Install it with: pip install "pyobjc-framework-Metal>=13.1"'
                ) from None
            raise DeviceError(
                "metal: this device needs a Mac with Apple silicon, and pyobjc-framework-Metal installed.\n"
                "Here the same kernels run on 'cpu', or on 'cuda' with an NVIDIA GPU."
            ) from None
        self._check_versions()
        metal = self.metal
        with self.pool():
            device = metal.MTLCreateSystemDefaultDevice()
            if device is None:  # as it can be under ssh, tmux or launchd
                device = next(iter(metal.MTLCopyAllDevices()), None)
            if device is None:
                raise DeviceError("metal: macOS shows no GPU to this process.\nUse the device 'cpu'.")
            self.device, self.name = device, str(device.name())
        self.is_virtual = "virtual" in self.name.lower()
        # A virtual machine reports an older family than that of its host.
        if not (
            device.supportsFamily_(metal.MTLGPUFamilyApple7)
            or (self.is_virtual and device.hasUnifiedMemory())
        ):
            raise DeviceError(
                f"metal: '{self.name}' is not Apple silicon, which is required.\nUse the device 'cpu'."
            )
        # Metal's validation layers wrap the device in an MTLDebugDevice or the like.
        self.is_validated = "Debug" in type(device).__name__
        self.is_before_m3 = not device.supportsFamily_(metal.MTLGPUFamilyApple9)
        self.has_argument_buffers = device.argumentBuffersSupport() >= metal.MTLArgumentBuffersTier2
        self.reads_and_writes_all_formats = device.readWriteTextureSupport() >= metal.MTLReadWriteTextureTier2
        self.max_threadgroup_memory: int = device.maxThreadgroupMemoryLength()
        self.has_macos_15: bool = self.objc.macos_available(15, 0)

    def _check_versions(self) -> None:
        if int(self.objc.__version__.partition(".")[0]) < 13:
            raise DeviceError(
                f"metal: PyObjC {self.objc.__version__} never frees Metal's buffers.\n"
                'Upgrade it with: pip install "pyobjc-framework-Metal>=13.1"'
            )
        if not self.objc.macos_available(_OLDEST_MACOS, 0):
            raise DeviceError("metal: this macOS is too old.\nUpdate it to macOS 15 or later.")

    def pool(self) -> Any:
        """Without one, whatever Metal autoreleases in a Python thread is never freed."""
        return self.objc.autorelease_pool()


def reason(error: Any) -> str:
    """The text of an NSError, which Metal may leave out."""
    return "Metal gave no reason" if error is None else str(error.localizedDescription()).strip()
