"""Every Mac needs our host-side code too. Here it is built and linked as Mach-O for arm64, though not run."""

import re
from pathlib import Path

import llvmlite.binding as binding
import pytest

import metalloid as mt
from metalloid._msl.toolchain.glue import load_glue
from metalloid._msl.toolchain.jit import Processor, this_processor

MAC = Processor("arm64-apple-darwin24.0.0", "apple-m1")
IN_LIBSYSTEM = """
    bzero clock_gettime free malloc memcpy memmove memset raise sched_yield sigaction sigaltstack
    pthread_cond_init pthread_cond_signal pthread_cond_wait pthread_create pthread_getspecific pthread_key_create
    pthread_mutex_init pthread_mutex_lock pthread_mutex_unlock pthread_self pthread_setspecific
"""


@pytest.mark.parametrize(
    ("file", "exports"),
    [
        ("_backends/cpu/runtime.cpp", ["__mt_dispatch", "__mt_replay", "__mt_run_tiles", "__mt_platform"]),
        ("_arguments/call_cache.cpp", ["__mt_call", "__mt_fill", "__mt_shared"]),
    ],
)
def test_it_links_against_libsystem_and_python_alone(file, exports):
    glue = load_glue(Path(mt.__file__).parent / file)
    builder = binding.JITLibraryBuilder().add_object_img(MAC.object_code(glue, exports=exports))
    machine = this_processor().machine()
    # A JIT for Darwin can be made only there, where it adds Mach-O's underscore by itself.
    prefix = "" if "darwin" in machine.triple else "_"
    for name in {*IN_LIBSYSTEM.split(), *re.findall(r"@(Py\w+)", glue)}:
        builder.import_symbol(prefix + name, id(builder))
    for name in exports:
        builder.export_symbol(prefix + name)
    jit = binding.create_lljit_compiler(machine, use_jit_link=True)
    tracker = builder.link(jit, "mac")
    assert len({tracker[prefix + name] for name in exports} - {0}) == len(exports)
    tracker.close()
