"""A script, so that machine code that crashes or never ends takes only this process with it.

Its arguments are the folder of llvmlite and the function to run. It reads object code and the sizes of variables,
and writes their values, both as JSON. It imports nothing of Metalloid, which would be slow.
"""

import ctypes
import json
import sys

if __name__ == "__main__":
    folder, function = sys.argv[1:]
    sys.path.append(folder)
    import llvmlite.binding as binding

    code, sizes = json.load(sys.stdin)
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    builder = binding.JITLibraryBuilder().add_object_img(bytes.fromhex(code)).add_current_process()
    for name in (function, *sizes):
        builder.export_symbol(name)
    jit = binding.create_lljit_compiler(use_jit_link=True)
    library = builder.link(jit, "apart")
    ctypes.CFUNCTYPE(None)(library[function])()
    json.dump({name: ctypes.string_at(library[name], size).hex() for name, size in sizes.items()}, sys.stdout)
    library.close()
