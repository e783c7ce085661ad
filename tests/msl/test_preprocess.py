import codecs

import pytest

from metalloid._errors import CompileError
from metalloid._msl.frontend import preprocess
from metalloid._msl.frontend.preprocess import read_source
from metalloid._msl.source import Options, Source
from metalloid._msl.toolchain import clang

TEXT = "// café\nint a;\nint b;"
ENCODED = {
    "utf-8": TEXT.encode(),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "bom": codecs.BOM_UTF8 + TEXT.encode(),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16-be": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "utf-16-le, no mark": TEXT.encode("utf-16-le"),
    "latin-1": TEXT.encode("latin-1"),
}


def code(source, **options):
    """The preprocessed text on one line, without its markers."""
    lines = preprocess.preprocess(source, Options(**options)).split("\n")
    return " ".join(word for line in lines if not line.startswith("#") for word in line.split())


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("encoding", ENCODED)
def test_encodings_of_files_and_their_includes(tmp_path, encoding):
    path = tmp_path / "mes fichiers" / "été 1.h"
    path.parent.mkdir()
    path.write_bytes(ENCODED[encoding])
    assert read_source(path) == Source(str(path), TEXT, path.parent)
    assert code(Source("main", '#include "été 1.h"', path.parent)) == "int a; int b;"


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("absent.metal", None, r"absent\.metal: no such file"),
        ("default.metallib", b"", r"default\.metallib is compiled"),
        ("renamed.metal", b"MTLB\1\x80\2\0", r"renamed\.metal is compiled"),
        ("picture.png", b"\x89PNG\r\n\x1a\n\0\0", "binary file"),
        ("", None, "it is a folder"),
    ],
)
def test_what_is_not_source_is_refused(tmp_path, name, data, message):
    if data is not None:
        (tmp_path / name).write_bytes(data)
    with pytest.raises(CompileError, match=message):
        read_source(tmp_path / name)


def test_includes_are_relative_to_their_includer_and_imports_happen_once(tmp_path):
    main = '#import "sub/a.h"\n#import "sub/a.h"\n#include "../up.h"\n#include <far.h>'
    files = {"src/sub/a.h": '#include "b.h"', "src/sub/b.h": "near", "src/b.h": "wrong", "up.h": "up"}
    write(tmp_path, files | {"src/main.metal": main, "inc/far.h": "far"})
    assert code(read_source(tmp_path / "src/main.metal"), include_dirs=(tmp_path / "inc",)) == "near up far"


def test_letter_case_is_ignored_as_on_a_mac(tmp_path):
    write(tmp_path, {"Shared/Types.h": '#pragma once\n#include "inner.H"\n', "Shared/Inner.h": "inner"})
    assert code(Source("main", '#include "shared/types.h"\n#include "Shared/Types.h"', tmp_path)) == "inner"


@pytest.mark.parametrize(
    "directive", ['#include "a.h"', '# /* */ include \\\n "a.h"', '#define NAME "a.h"\n#include NAME']
)
def test_changed_and_shadowing_includes_are_never_stale(tmp_path, directive):
    source = Source("main", directive, tmp_path)
    write(tmp_path, {"far/a.h": '#include "b.h"', "far/b.h": "one"})
    assert code(source, include_dirs=(tmp_path / "far",)) == "one"
    write(tmp_path, {"far/b.h": "two"})
    assert code(source, include_dirs=(tmp_path / "far",)) == "two"
    write(tmp_path, {"a.h": "shadow"})
    assert code(source, include_dirs=(tmp_path / "far",)) == "shadow"


def test_a_new_file_changes_has_include(tmp_path):
    source = Source("main", '#if __has_include("a.h")\nyes\n#else\nno\n#endif', tmp_path)
    assert code(source) == "no"
    write(tmp_path, {"a.h": ""})
    assert code(source) == "yes"


def test_a_hit_does_not_run_clang(tmp_path, monkeypatch):
    monkeypatch.setenv("METALLOID_CACHE_DIR", str(tmp_path / "cache"))
    write(tmp_path, {"a.h": "text"})
    source = Source("main", '#include <metal_stdlib>\n#include "a.h" // #include ME', tmp_path)
    code(source)
    monkeypatch.delattr(clang, "run")
    assert code(source) == "text"


def test_defines_and_predefined_macros():
    source = Source("main", "__METAL_VERSION__ __cplusplus N TWICE(2) M_PI linux __NVPTX__")
    defines = (("N", "1 + 2"), ("TWICE(x)", "x x"))
    assert code(source, defines=defines) == "320 201402L 1 + 2 2 2 M_PI linux __NVPTX__"


@pytest.mark.parametrize("define", [("two words", "1"), ("", "1"), ("N", "1\nint x;")])
def test_bad_defines_are_refused(define):
    with pytest.raises(CompileError, match="defines: "):
        code(Source("main", ""), defines=(define,))


def test_host_headers_and_the_working_folder_are_out_of_reach(tmp_path, monkeypatch):
    write(tmp_path, {"here.h": ""})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CPATH", str(tmp_path))
    for name in ("<stdio.h>", "<here.h>", '"here.h"'):
        with pytest.raises(CompileError, match="file not found"):
            code(Source("main", f"#include {name}"))


def test_runaway_macros_are_stopped(monkeypatch):
    monkeypatch.setattr(preprocess, "LIMITS", clang.Limits(output=1 << 20))
    doubling = "".join(f"#define A{n + 1} A{n} A{n}\n" for n in range(50))
    with pytest.raises(CompileError, match=r"main: .*macro"):
        code(Source("main", f"{doubling}A50"))
