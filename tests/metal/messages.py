"""An Objective-C runtime that forwards the messages of compiled code to the stand-in.

Under -fobjc-runtime=gcc each send is a call of `objc_msg_lookup`, which gives the function to call. References are
counted as without ARC, so an object that is used after its last release, or never released, is seen.
"""

import ctypes
import re
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_uint64, c_void_p
from functools import cache

from .declarations import RESULTS
from .standin.bridge import METHODS, AutoreleasePool, Breach, Error, require


class _Range(ctypes.Structure):
    _fields_ = tuple((name, c_uint64) for name in "ab")


class _Size(ctypes.Structure):
    _fields_ = tuple((name, c_uint64) for name in "abc")


_ARGUMENT_TYPES = {"bool": c_bool, "2uints": _Range, "3uints": _Size}
_OWNED = re.compile(r"new|alloc$")


class _Text:
    def __init__(self, text):
        self.text, self.bytes = text, ctypes.create_string_buffer(text.encode())


class Runtime:
    """An object's pointer is its `id`. `faults` has what was raised, which cannot pass through compiled code."""

    def __init__(self):
        self.metal, self.faults, self.pools = None, [], []
        self.objects, self.counts = {}, {}  # of those that compiled code can reach
        self._classes = []
        self.symbols = {
            "objc_msg_lookup": CFUNCTYPE(c_void_p, c_void_p, POINTER(c_char_p))(self._lookup),
            "objc_get_class": CFUNCTYPE(c_void_p, c_char_p)(self._class),
            "objc_lookup_class": CFUNCTYPE(c_void_p, c_char_p)(self._class),
            "object_getClassName": CFUNCTYPE(c_void_p, c_void_p)(self._class_name),
            "has_macos_15": CFUNCTYPE(c_bool)(lambda: self.metal.gpu.model.macos >= (15, 0)),
            "__objc_exec_class": CFUNCTYPE(None, c_void_p)(lambda module: None),
        }

    def hold(self, thing):
        self.objects[id(thing)] = thing
        self.counts[id(thing)] = self.counts.get(id(thing), 0) + 1
        return id(thing)

    def release(self, pointer):
        self.counts[pointer] -= 1
        if not self.counts[pointer]:
            del self.counts[pointer], self.objects[pointer]

    def _autoreleased(self, thing):
        require(self.pools, "an object was autoreleased outside a pool")
        self.pools[-1].append(self.hold(thing))
        return id(thing)

    def _object(self, pointer):
        if 0 < pointer <= len(self._classes):
            return self._classes[pointer - 1]
        require(pointer in self.objects, "nil or a released object was used")
        return self.objects[pointer]

    def _class(self, name):
        """Its pointer is its place in the list, from 1."""
        if name.decode() not in self._classes:
            self._classes.append(name.decode())
        return self._classes.index(name.decode()) + 1

    def _class_name(self, pointer):
        text = _Text(type(self.objects[pointer]).__name__)
        self._autoreleased(text)
        return ctypes.addressof(text.bytes)

    def _lookup(self, pointer, selector):
        receiver = getattr(self.objects.get(pointer), "receiver", None)
        return ctypes.cast(self._method(receiver, selector[0].decode().replace(":", "_")), c_void_p).value

    @cache  # noqa: B019, since there is one runtime
    def _method(self, receiver, selector):
        conversions = METHODS.get((receiver, selector), (0, ["uint"] * selector.count("_")))[1]

        def call(pointer, _, *arguments):
            try:
                return self._send(self._object(pointer), receiver, selector, conversions, arguments) or 0
            except Exception as fault:
                self.faults.append(fault)
                return 0

        types = (_ARGUMENT_TYPES.get(each, c_uint64) for each in conversions)
        return CFUNCTYPE(c_uint64, c_uint64, c_void_p, *types)(call)

    def _send(self, thing, receiver, selector, conversions, arguments):
        if (receiver, selector) not in METHODS:
            return self._send_to_foundation(thing, selector, arguments)
        result = getattr(thing, selector)(
            *(self._given(*pair, arguments) for pair in zip(conversions, arguments, strict=True))
        )
        if "out" in conversions:
            result, error = result
            if error and arguments[-1]:
                c_uint64.from_address(arguments[-1]).value = self._autoreleased(error)
        if result is None or isinstance(result, int):
            return result
        if RESULTS[receiver, selector] == "void *":
            return thing.region.address
        result = _Text(result) if isinstance(result, str) else result
        return self.hold(result) if _OWNED.match(selector) else self._autoreleased(result)

    def _given(self, conversion, raw, arguments):
        if conversion in ("2uints", "3uints"):
            return tuple(getattr(raw, name) for name, _ in raw._fields_)
        if conversion in ("out", "null"):
            return None
        if conversion.startswith("bytes@"):
            return ctypes.string_at(raw, arguments[int(conversion[6:])])
        if conversion == "NSString":
            return self._object(raw).text
        is_object = any(receiver == conversion for receiver, _ in METHODS)
        return self._object(raw) if is_object else raw

    def _send_to_foundation(self, thing, selector, arguments):
        match thing, selector:
            case "NSAutoreleasePool", "alloc":
                self.pools.append([])
                AutoreleasePool().__enter__()
                return self.hold(AutoreleasePool())
            case AutoreleasePool(), "drain":
                for pointer in (*self.pools.pop(), id(thing)):
                    self.release(pointer)
                thing.__exit__()
            case "NSString", "stringWithUTF8String_":
                return self._autoreleased(_Text(ctypes.string_at(arguments[0]).decode()))
            case str(), "alloc":
                return self.hold(getattr(self.metal, thing).alloc().init())
            case _, "init":
                return id(thing)
            case _, "retain":
                return self.hold(thing)
            case _, "release":
                self.release(id(thing))
            case _Text(), "UTF8String":
                return ctypes.addressof(thing.bytes)
            case Error(), "localizedDescription":
                return self._autoreleased(_Text(thing.localizedDescription()))
            case _:
                raise Breach(f"{thing} has no selector {selector}")
