"""The exceptions that Metalloid raises."""


class Error(Exception):
    """The base of every error that Metalloid raises."""

    __module__ = "metalloid"


class CompileError(Error):
    """Source could not be read, compiled or linked."""

    __module__ = "metalloid"


class ArgumentError(Error):
    """A call was refused before anything ran."""

    __module__ = "metalloid"


class OutOfRangeError(ArgumentError, IndexError):
    """A Counter has run past the end of something."""


class DeviceError(Error):
    """A device is missing, out of memory or unusable."""

    __module__ = "metalloid"


class KernelError(Error):
    """A kernel failed while it ran."""

    __module__ = "metalloid"
