"""What the front end leaves in the IR, and what its errors say."""

import re

import pytest

from metalloid._errors import CompileError
from metalloid._msl.frontend.preprocess import preprocess, read_source
from metalloid._msl.frontend.translate import Translator
from metalloid._msl.source import Options, Source


def ir_of(source, **options):
    source = Source("<source>", source) if isinstance(source, str) else source
    return Translator(preprocess(source, Options(**options)), source, Options(**options)).ir()


def error_of(source):
    with pytest.raises(CompileError) as caught:
        ir_of(source)
    message = str(caught.value)
    assert not re.search(r"__mt|address_space|<stdin>|_msl|candidate|annotate|metal::", message), message
    return message


def test_debug_info_has_the_users_files_types_and_field_attributes(tmp_path):
    (tmp_path / "a.h").write_text("\ninline int helper() { return 1; }")
    text = """#include "a.h"
        namespace physics { struct Unused { float3 p; }; }
        typedef struct { float4 p [[position]]; [[id(1 + 2), flat]] int q[2]; float r [[user(x)]]; } Varying;
        kernel void k(device int* concept) { struct Local { int a [[id(0)]]; }; *concept = helper(); }"""
    ir = ir_of(Source("my shader.metal", text, tmp_path))
    assert 'filename: "my shader.metal"' in ir
    assert re.search(r'filename: ".*a\.h"', ir)
    assert re.search(r'DISubprogram\(name: "k",.* line: 4,', ir)
    assert re.search(r'DISubprogram\(name: "helper",.* line: 2,', ir)
    assert re.search(r'name: "Unused",.* size: 128', ir)
    assert 'name: "concept"' in ir
    fields = dict(re.findall(r'name: "__mt_field_(\w+)".*extraData: i32 (\d+)', ir))
    assert fields.pop("user__r").isdigit()  # a hash of the name
    assert fields == {"position__p": "0", "id__q": "3", "flat__q": "0"}


@pytest.mark.parametrize(
    ("pragma", "math", "fuses"),
    [
        ("", "safe", True),
        ("#pragma METAL fp contract(off)", "safe", False),
        ("#pragma METAL fp contract(off)", "fast", False),
    ],
)
def test_contraction(pragma, math, fuses):
    ir = ir_of(f"{pragma}\nkernel void k(device float* a) {{ a[0] = a[1] * a[2] + a[3]; }}", math=math)
    assert ("fmuladd" in ir or "contract" in ir) == fuses


def test_undefined_constant_arithmetic_is_not_poison():
    body = "a[0] = 1u << 33; a[1] = 8 >> -1; a[2] = 1 / 0; a[3] = 1 % (2 - 2);"
    body += "a[4] = INT_MIN / -1; a[5] = INT_MIN % -1;"
    assert "i32 poison" not in ir_of(f"kernel void k(device int* a) {{ {body} }}")


@pytest.mark.parametrize(
    ("line", "culprit", "message"),
    [
        ("a[0] =   /* é */ 1.0h + nope;", "nope", "undeclared identifier 'nope'"),
        ("\tthreadgroup  float t[2], u = 1;  int*  q = a;", "q =", "type 'device float4*'"),
        ("a[0].x = M_PI_F + BROKEN(1) + M_PI_F;", "BROKEN", "undeclared identifier 'oops'"),
        ("a[0].x = SAME(missing);", "missing", "undeclared identifier 'missing'"),
        ("a[0].x = as_type<float>(a[1]);", "as_type", "same size"),
        ("a[0] = float3(1);", "=", "'float3'"),
        ("a[0] = 1; double x;", "double", "no 64-bit floats"),
        ("a[0] = M_PI;", "M_PI", "M_PI_F"),
        ('#include "absent.h"', '"absent', "include_dirs"),
    ],
)
def test_an_error_shows_the_original_line_and_a_caret(line, culprit, message):
    macros = "#define SAME(x) x\n#define BROKEN(x) x + oops\n"
    text = f"{macros}kernel void k(device float4* a [[buffer(0)]]) {{\n{line}\n}}"
    heading, shown, caret = error_of(text).split("\n")
    assert heading.startswith(f"<source>:4:{line.index(culprit) + 1}: error: ")
    assert message in heading
    assert shown == f"    {line}"
    assert caret.index("^") == shown.index(culprit)


def test_an_error_in_an_included_template_names_both_files(tmp_path):
    (tmp_path / "é.h").write_bytes(b"// \xe9\r\ntemplate <class T> T f(T x) { return x.nope; }\r\n")
    (tmp_path / "a b.metal").write_text('#include "é.h"\n\nkernel void k() { f(1); }', encoding="utf-8")
    lines = error_of(read_source(tmp_path / "a b.metal")).split("\n")
    assert lines[0].startswith(f"{tmp_path / 'é.h'}:2:39: error: ")
    assert lines[1] == "    template <class T> T f(T x) { return x.nope; }"
    assert lines[3].startswith(f"{tmp_path / 'a b.metal'}:3:19: note: in instantiation of")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kernel void k(device int* a [[buffer(nope)]]) {}", "1:38: error: use of undeclared identifier"),
        ("kernel void k(device int* a [[buffer]]) {}", "'buffer' needs an integer"),
        ("constant float x [[buffer(0)]];", "at program scope is not supported"),
        ("kernel void k() {", "expected '}'"),
        ("\n#error stop here", "<source>:2:2: error: stop here"),
        ("template <int N> struct R : R<N + 1> {}; R<0> r;", "exceeded maximum depth"),
    ],
)
def test_refusals(text, message):
    assert message in error_of(text)
