"""Links and optimises IR in this process, through llvmlite. Importing that is slow, so a cache hit never does."""

import os
import re
from collections.abc import Collection
from functools import cache
from typing import Any, TypeAlias

import llvmlite.binding as binding

from metalloid._msl.ir.module import Module

Machine: TypeAlias = Any  # llvmlite has no annotations
Parsed: TypeAlias = Any

if hasattr(os, "register_at_fork"):
    # llvmlite holds this lock during each call. A child forked in the middle of one would wait for ever.
    _lock = binding.ffi.lib._lock._lock
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit
    )


@cache
def _initialise() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


def machine(triple: str, cpu: str, features: str = "") -> Machine:
    _initialise()
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(cpu=cpu, features=features, opt=3, reloc="pic", codemodel="small")


def link(target: Machine, *modules: str, exports: Collection[str] | None = None) -> Parsed:
    """One module for `target`. Given `exports`, every other function becomes private."""
    context = binding.create_context()  # the global one would keep every type and constant for ever
    linked, *others = (binding.parse_assembly(text, context) for text in modules)
    for module in (linked, *others):
        module._owned = True  # the context frees it; collected in one cycle, both would do so
        module.triple = target.triple
        module.data_layout = str(target.target_data)
    for module in others:
        linked.link_in(module)
    if exports is not None:
        for value in (*linked.functions, *linked.global_variables):
            if not value.is_declaration and value.name not in exports and not value.name.startswith("llvm."):
                value.linkage = "internal"
    linked.verify()
    return linked


def _builder(target: Machine) -> Any:
    """Vectorising is left to clang: see jit.py."""
    tuning = binding.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.loop_interleaving = tuning.slp_vectorization = False
    return binding.create_pass_builder(target, tuning)


def _run_once(manager: Any, subject: Any, builder: Any) -> None:
    """llvmlite never frees a pass manager: an empty `_dispose` of another base class hides the real one."""
    try:
        manager.run(subject, builder)
    finally:
        binding.NewPassManager._dispose(manager)
        manager.detach()


def run_passes(module: Parsed, target: Machine, *names: str) -> Parsed:
    manager = binding.create_new_module_pass_manager()
    for name in names:
        getattr(manager, f"add_{name}_pass")()
    _run_once(manager, module, _builder(target))
    return module


def transform(module: Module, target: Machine, *names: str) -> Module:
    """After the LLVM passes of these names."""
    return Module.parse(str(run_passes(link(target, str(module)), target, *names)))


def simplified(module: Module, target: Machine) -> Module:
    """After the first half of optimisation, which leaves loops in a shape that the second can still vectorise."""
    linked = link(target, str(module))
    for function in linked.functions:
        if not function.is_declaration:
            builder = _builder(target)
            _run_once(builder.getFunctionPassManager(), function, builder)
    text = str(run_passes(linked, target, "global_dead_code_eliminate"))
    # What could be unrolled has been. LLVM would print a warning for each request that is left.
    return Module.parse(re.sub(r'\{!"llvm\.loop\.unroll\.(enable|full|count)"', r'{!"declined.\1"', text))


def verify(ir: str) -> None:
    """Raises RuntimeError if it is not valid."""
    module = binding.parse_assembly(ir, binding.create_context())
    module._owned = True  # as in `link`
    module.verify()


def optimise(module: Parsed, target: Machine) -> Parsed:
    builder = _builder(target)
    _run_once(builder.getModulePassManager(), module, builder)
    return module
