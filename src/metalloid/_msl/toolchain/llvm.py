"""Runs LLVM's linker and optimiser. Importing this module is slow, so a cache hit never does."""

import os
from collections.abc import Collection
from functools import cache
from typing import Any, TypeAlias

import llvmlite.binding as binding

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
    """Vectorising is left to clang: see host.py."""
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


def simplify(module: Parsed, target: Machine) -> Parsed:
    """The first half of optimisation, which leaves loops in a shape that the second can still vectorise."""
    for function in module.functions:
        if not function.is_declaration:
            builder = _builder(target)
            _run_once(builder.getFunctionPassManager(), function, builder)
    return run_passes(module, target, "global_dead_code_eliminate")


def optimise(module: Parsed, target: Machine) -> Parsed:
    builder = _builder(target)
    _run_once(builder.getModulePassManager(), module, builder)
    return module
