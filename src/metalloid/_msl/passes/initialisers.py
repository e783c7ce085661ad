"""Computes the program-scope constants that clang could not, since a GPU runs no constructors."""

import json

from metalloid._errors import CompileError
from metalloid._msl.ir.layout import array_shape, measure, struct_members
from metalloid._msl.ir.lines import without_lines
from metalloid._msl.ir.module import Module
from metalloid._msl.ir.syntax import byte_string, mentioned_globals
from metalloid._msl.toolchain import cache

from .pipeline import Build
from .symbols import INITIALISER, LOG_BEGIN, LOG_END, LOG_VALUE

# No kernel is running, so there is no log.
_WITHOUT_A_THREAD = "".join(
    f"define internal {header} {{\n  {body}\n}}\n"
    for header, body in (
        (f"i64 @{LOG_BEGIN}()", "ret i64 0"),
        (f"void @{LOG_VALUE}(i64, i32, i64)", "ret void"),
        (f"void @{LOG_END}(i64, ptr)", "ret void"),
    )
)


def bake_initialisers(build: Build) -> None:
    module = build.module
    if INITIALISER not in module.functions:
        return
    from metalloid._msl.toolchain import jit

    written = {
        name: module.variables[name].type
        for initialiser in mentioned_globals(module.functions[INITIALISER].source)[1:]
        for name in mentioned_globals(str(module.functions[initialiser]))
        if name in module.variables and not module.variables[name].is_constant
    }
    runnable = without_lines(module)
    runnable.add(_WITHOUT_A_THREAD)
    for name in written:
        runnable.variables[name] = runnable.variables[name].exported()
    exports = [INITIALISER, *written]
    code = jit.this_processor().object_code(str(runnable), exports=exports)
    request = json.dumps([code.hex(), {name: measure(module, type_)[0] for name, type_ in written.items()}])
    values = json.loads(cache.cached("initialised", [request], lambda: _run(request)))
    for name, type_ in written.items():
        if _holds_pointer(module, type_):
            raise CompileError(
                "error: a program-scope pointer whose initialiser is not a constant expression is not "
                "supported.\nCompute the pointer inside the kernel."
            )
        data = byte_string(bytes.fromhex(values[name]))
        alignment = max(measure(module, type_)[1], module.variables[name].alignment)
        module.add(f"@{name} = internal constant {data}, align {alignment}")
    del module.functions[INITIALISER]


def _run(request: str) -> bytes:
    from metalloid._msl.toolchain import jit

    ending = jit.run_apart(INITIALISER, request)
    if ending.status or ending.excess:
        raise CompileError(
            f"error: the initialiser of a program-scope constant {ending.excess or 'crashed'}.\n"
            f"Look in it for an endless loop or a bad index. {ending.messages}".rstrip()
        )
    return ending.data


def _holds_pointer(module: Module, type_: str) -> bool:
    if shape := array_shape(type_):
        return _holds_pointer(module, shape[1])
    return type_ == "ptr" or any(_holds_pointer(module, each) for each in struct_members(module, type_) or ())
