"""The language around the library: preprocessor, kernels, linking, address spaces and names."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import metalloid as mt

HEADER = "#include <metal_stdlib>\nusing namespace metal;\n"


def output(dev, kernel, shape, *arguments, dtype=np.int32, **launch):
    """What a kernel leaves in its first argument."""
    out = dev.zeros(shape, dtype)
    kernel(out, *arguments, **(launch or {"threads": 1}))
    return out.numpy()


def test_includes_imports_and_macros(dev, tmp_path):
    (tmp_path / "Shared.h").write_text("""
        #include <simd/simd.h>
        typedef struct { vector_float4 colour; simd_float4x4 view; matrix_float3x3 normal; } Uniforms;
        """)
    (tmp_path / "body.h").write_text("out[0] = sizeof(Uniforms);")
    topics = "stdlib math common integer relational geometric matrix compute atomic pack texture simdgroup"
    headers = "".join(f"#include <metal_{topic}>\n" for topic in topics.split())
    (tmp_path / "main.metal").write_text(
        headers
        + r"""
        #include <stdint.h>
        #include <TargetConditionals.h>
        #import "Shared.h"
        #import "shared.h"
        #define KERNEL(name, T) kernel void name##_##T(device T* out [[buffer(0)]])
        #define UNROLL _Pragma("clang loop unroll(full)")
        #define COUNT 4
        #pragma METAL internals : enable
        KERNEL(fill, int) {
            #include "body.h"
            UNROLL for (uint8_t i = 0; i < COUNT; ++i) out[1] += i;
            #pragma unroll(COUNT)
            for (int i = 0; i < COUNT; ++i) out[2] += FROM_HOST;
        }"""
    )
    lib = dev.load(tmp_path / "main.metal", defines={"FROM_HOST": 5})
    assert_array_equal(output(dev, lib.fill_int, 3), [16 + 64 + 48, 6, 20])


def test_predefined_macros(dev):
    single, half = np.finfo(np.float32), np.finfo(np.float16)
    expected = {
        "__METAL_VERSION__": 320,
        "__METAL__ + __METAL_MACOS__ + __HAVE_BFLOAT__": 3,
        "TARGET_OS_SIMULATOR": 0,
        "M_PI_F": math.pi,
        "M_PI_2_F": math.pi / 2,
        "M_1_PI_F": 1 / math.pi,
        "M_E_F": math.e,
        "M_LN2_F": math.log(2),
        "M_SQRT1_2_F": math.sqrt(0.5),
        "M_PI_H": np.float16(math.pi),
        "INFINITY": math.inf,
        "HUGE_VALH": math.inf,
        "NAN": math.nan,
        "FLT_MAX": single.max,
        "FLT_MIN": single.tiny,
        "FLT_EPSILON": single.eps,
        "MAXHALF": half.max,
        "HALF_MIN": half.tiny,
        "HALF_EPSILON": half.eps,
        "INT_MIN": -(2**31),
        "INT_MAX % 1000": (2**31 - 1) % 1000,
        "UINT_MAX % 1000": (2**32 - 1) % 1000,
        "ULONG_MAX % 1000": (2**64 - 1) % 1000,
        "USHRT_MAX": 65535,
    }
    body = "".join(f"out[{index}] = same({text});\n" for index, text in enumerate(expected))
    lib = dev.compile(f"""{HEADER}
        constant float M_PI = 3;
        METAL_FUNC float same(float x) {{ return x; }}
        kernel void k(device float* out) {{ {body} }}""")
    assert_array_equal(output(dev, lib.k, len(expected), dtype=np.float32), np.float32([*expected.values()]))


def test_literals_and_contraction(dev):
    lib = dev.compile(f"""{HEADER}
        #pragma METAL fp contract(off)
        kernel void k(device float* out, constant float& x) {{
            out[0] = sizeof(1.0) * 100 + sizeof(1.0h) * 10 + sizeof(1.5bf);
            out[1] = 0.1h;
            out[2] = 1.00390625bf;
            out[3] = x * x - 1.0;
        }}""")
    x = np.float32(1 + 2**-13)
    expected = np.float32([422, np.float16(0.1), 1, x * x - np.float32(1)])
    assert_array_equal(output(dev, lib.k, 4, x, dtype=np.float32), expected)


def test_ways_to_declare_a_kernel(dev):
    lib = dev.compile(f"""{HEADER}
        enum Slot {{ SlotOut = 3 }};
        enum class Scoped : char {{ in = 7 }};
        constant int base = 10;
        struct Varying {{ float4 position [[position]]; float2 uv [[user(locn0)]]; int layer [[flat]]; }};
        typedef struct {{ float3 position [[attribute(0)]]; }} Corner;
        struct Pixel {{ half4 colour [[color(0)]]; float depth [[depth(any)]]; }};
        vertex Varying corner(Corner in [[stage_in]], uint id [[vertex_id]]) {{
            return {{float4(in.position, 1), float2(id), 0}};
        }}
        [[early_fragment_tests]] fragment Pixel shade(Varying in [[stage_in]], bool front [[front_facing]]) {{
            if (!front) discard_fragment();
            return {{half4(in.position), fwidth(in.uv.x) + dfdx(in.uv).x}};
        }}

        [[kernel, max_total_threads_per_threadgroup(64)]]
        void indexed(device void* out [[buffer(SlotOut)]], constant int in [[buffer(Scoped::in)]] [2],
                     const device int rows[][2] [[buffer(base + 1), maybe_unused]],
                     uint [[thread_index_in_simdgroup]], [[thread_position_in_grid]] uint i) {{
            i += 1;
            ((device int*)out)[i] = in[1] * rows[1][0] + i;
        }}
        [[max_total_threads_per_threadgroup(32)]] void kernel bare(device int* out, device int*) {{
            *out = 9;
        }}
        """)
    assert {"indexed", "bare"} <= set(lib.kernels)
    pair, rows = dev.array(np.int32([2, 3])), dev.array(np.int32([[4, 5], [6, 7]]))
    assert_array_equal(output(dev, lib.indexed, 3, pair, rows, threads=2), [0, 19, 20])
    assert_array_equal(output(dev, lib.bare, 1, pair), [9])


def test_built_ins_at_program_scope(dev):
    lib = dev.compile("""
        uint2 position [[thread_position_in_grid]];
        constant uint2 size [[threads_per_grid]];
        uint flat() { return position.y * size.x + position.x; }
        kernel void k(device int* out) { out[flat()] = flat() + 1; }""")
    assert_array_equal(output(dev, lib.k, 15, threads=(5, 3)), np.arange(1, 16))


def test_files_link(dev, tmp_path):
    shared = "struct Pair { int a, b; }; int total(Pair p); inline int one() { return 1; }"
    (tmp_path / "shared.h").write_text(shared)
    (tmp_path / "a.metal").write_text("""#include "shared.h"
        static int own() { return 100; }
        kernel void k(device int* out) { *out = total({2, 3}) + own() + one(); }""")
    (tmp_path / "b.metal").write_text("""#include "shared.h"
        static int own() { return 10; }
        int total(Pair p) { return (p.a + p.b) * own() + one(); }""")
    assert_array_equal(output(dev, dev.load(tmp_path / "a.metal", tmp_path / "b.metal").k, 1), [152])
    with pytest.raises(mt.CompileError, match="total"):
        output(dev, dev.load(tmp_path / "a.metal").k, 1)


def test_constants_in_every_position(dev):
    lib = dev.compile(f"""{HEADER}
        float twice(float x) {{ return 2 * x; }}
        constant int count = 3;
        constexpr constant float3 axis = float3(1, 2, 3);
        constant float computed = twice(4) + sqrt(4.0);
        constant float2 table[count] = {{float2(computed), float2(twice(1), 5), normalize(float2(0, 2))}};
        constant float2x2 turn = float2x2(float2(0, 1), float2(-1, 0));
        constant float weights[count] = {{10, 20, 30}}, offset = 4;
        struct Limits {{
            static constant constexpr int most = 7;
            static constant float scale = 0.5;
          public:
            static constant float2 corner = float2(8, 9);
        }};
        kernel void k(device float* out, constant float& a, float const constant* b, device float& c,
                      uint i [[thread_position_in_grid]]) {{
            constant float* chosen = weights + i;
            out += 6 * i;
            out[0] = axis[i];
            out[1] = table[i].y;
            out[2] = *chosen + offset;
            out[3] = Limits::most * Limits::scale + Limits::corner[i % 2];
            out[4] = a + *b + c;
            out[5] = (turn * float2(computed, i)).y;
        }}""")
    result = output(dev, lib.k, (3, 6), 1.0, 2.0, dev.array(np.float32([4])), dtype=np.float32, threads=3)
    assert_array_equal(result.T, [[1, 2, 3], [10, 5, 1], [14, 24, 34], [11.5, 12.5, 11.5], [7] * 3, [10] * 3])


def test_a_constant_local_can_differ_between_threads(dev):
    if dev.name == "metal":
        pytest.skip("Apple's compiler takes no constant local")
    lib = dev.compile("""kernel void k(device int* out, uint i [[thread_position_in_grid]]) {
        constant int weights[4] = {10, 20, 30, 40}, offset = 4;
        constant int* chosen = weights + i;
        constant int fixed = 3, scaled = fixed * i;
        out[i] = scaled + *chosen + offset;
    }""")
    assert_array_equal(output(dev, lib.k, 4, threads=4), [14, 27, 40, 53])


def test_threadgroup_variables_and_parameters(dev):
    lib = dev.compile(f"""{HEADER}
        int corner(threadgroup int tile[2][4]) {{ return tile[1][3]; }}
        kernel void k(device int* out, threadgroup int* extra [[threadgroup(0)]],
                      uint t [[thread_index_in_threadgroup]], uint g [[threadgroup_position_in_grid]]) {{
            threadgroup int line[8], *alias = line, tile[2][4], seed = 100 * g;
            int threadgroup leader;
            threadgroup int& same = leader;
            threadgroup atomic_int arrivals = {{5}};
            alignas(16) threadgroup int steps[3] = {{1, 2, 3}};
            threadgroup vec<int, 2> pair(6, 7);
            alias[t] = t + g;
            tile[t / 4][t % 4] = 10 * t;
            extra[t] = -int(t);
            if (t == 0) same = g + 50;
            atomic_fetch_add_explicit(&arrivals, 1, memory_order_relaxed);
            threadgroup_barrier(mem_flags::mem_threadgroup);
            out += 7 * (8 * g + t);
            out[0] = line[7 - t];
            out[1] = corner(tile);
            out[2] = extra[7 - t];
            out[3] = leader;
            out[4] = seed;
            out[5] = atomic_load_explicit(&arrivals, memory_order_relaxed);
            out[6] = steps[t % 3] + pair.y;
        }}""")
    expected = [[7 - t + g, 70, t - 7, g + 50, 100 * g, 13, t % 3 + 8] for g in range(5) for t in range(8)]
    assert_array_equal(output(dev, lib.k, (40, 7), 8, groups=5, group_size=8), expected)


def test_address_spaces_are_types(dev):
    lib = dev.compile(f"""{HEADER}
        int space(const device int*) {{ return 1; }}
        int space(constant int*) {{ return 2; }}
        int space(threadgroup int*) {{ return 3; }}
        int space(thread int*) {{ return 4; }}
        kernel void k(device int* out, int const device* in, constant int4& given) {{
            threadgroup int shared[4];
            int own = 0;
            constant int* first = (constant int*)&given;
            out[0] = space(in) * 1000 + space(first) * 100 + space(shared) * 10 + space(&own);
            const device int4* wide = reinterpret_cast<const device int4*>(in);
            out[1] = (in[0] ? wide[0] : int4(0)).w;
            out[2] = (in[0] < 0 ? wide[0] : in[1] ? given : int4(0)).z;
            atomic_fetch_add_explicit((device atomic_int*)&out[3], 6, memory_order_relaxed);
        }}""")
    assert_array_equal(
        output(dev, lib.k, 4, dev.array(np.int32([1, 2, 3, 4])), (5, 6, 7, 8)), [1234, 4, 7, 6]
    )


def test_a_packed_struct_packs_its_vectors(dev):
    lib = dev.compile(f"""{HEADER}
        struct __attribute__((packed)) Front {{ float weight; float4 place; }};
        typedef struct {{ uchar flag; packed_float3 place; }} __attribute__((packed)) Back;
        struct Padded {{ float weight; float4 place; }};
        kernel void k(device float* out, const device void* data) {{
            const device Front* items = (const device Front*)data;
            float4 place = items[1].place;
            out[0] = place.x, out[1] = items[1].place.w, out[2] = sizeof(Back), out[3] = sizeof(Padded);
        }}""")
    assert_array_equal(
        output(dev, lib.k, 4, np.arange(10, dtype=np.float32), dtype=np.float32), [6, 9, 13, 32]
    )


def test_big_structs_are_copied_whole_between_spaces(dev):
    lib = dev.compile(f"""{HEADER}
        struct Big {{ int values[75]; }};
        kernel void k(device Big* out, constant Big* in, uint i [[thread_position_in_grid]]) {{
            threadgroup Big staged[2];
            Big own = in[i];
            own.values[i] = -1;
            staged[i] = own;
            threadgroup_barrier(mem_flags::mem_threadgroup);
            out[i] = staged[1 - i];
        }}""")
    given = np.zeros(2, lib.dtype("Big"))
    given["values"] = np.arange(150).reshape(2, 75)
    result = output(dev, lib.k, 2, dev.array(given), dtype=given.dtype, groups=1, group_size=2)
    given["values"][[0, 1], [0, 1]] = -1
    assert_array_equal(result["values"], given["values"][::-1])


def test_constant_shifts_are_masked_and_dividing_by_zero_is_harmless(dev):
    lib = dev.compile("""
        constant uint global = 1u << 34;
        template <int N> uint bit() { return 1u << N; }
        kernel void k(device int* out) {
            out[0] = 1u << 33;
            out[1] = global;
            out[2] = bit<35>() + bit<4>();
            out[3] = 1;
            out[3] <<= 37;
            out[4] = (1 / 0) & 0;
            out[5] = (INT_MIN / -1) & 0;
        }""")
    assert_array_equal(output(dev, lib.k, 6), [2, 4, 24, 32, 0, 0])


def test_users_own_every_name(dev):
    functions = ["erf", "log1p", "random", "rand", "abort", "index", "y0", "gamma", "norm", "memcpy", "expf"]
    variables = ["min", "distance", "matrix", "array", "texture", "shared", "threadIdx", "module", "import"]
    variables += ["concept", "requires", "char8_t", "co_await", "co_yield", "consteval", "constinit"]
    definitions = "".join(
        f"float {name}(float x) {{ return x + {n}; }}\n" for n, name in enumerate(functions)
    )
    calls = "".join(f"*out++ = {name}(0.5f);\n" for name in functions)
    uses = "".join(f"float {name};\n{name} = {n};\n*out++ = {name};\n" for n, name in enumerate(variables))
    lib = dev.compile(f"""
        #define size 3
        #define T float
        #define N 2
        #define MAX(a, b) ((a) > (b) ? (a) : (b))
        {HEADER}{definitions}
        kernel void step(device T* out, constant T& least) {{ {calls}{uses} *out = MAX(size, least); }}
        kernel void concept(device T* out, constant T& requires) {{ *out = requires; }}""")
    expected = [*(np.arange(len(functions)) + 0.5), *range(len(variables)), 3]
    assert_array_equal(output(dev, lib.step, len(expected), 1.0, dtype=np.float32), expected)
    assert_array_equal(output(dev, lib.concept, 1, dtype=np.float32, requires=2.0, threads=1), [2])


def test_a_compile_error_points_at_the_users_line(dev):
    with pytest.raises(mt.CompileError, match=r"<source>:2:12: error: .*'nope'\n +\*out = nope;\n +\^"):
        dev.compile("kernel void k(device int* out) {\n    *out = nope;\n}")


def test_a_string_that_looks_like_ir_stays_text(dev):
    texts = [
        "a !dbg !3",
        ", !dbg !99999",
        " convergent ",
        " = external ",
        "addrspace(3) ",
        ", align 4096",
        " #1",
    ]
    texts += ["emissionKind: LineTablesOnly", " constant global ", "@llvm.nvvm poison %0"]
    declared = "".join(f'constant char text{n}[] = "{text}";\n' for n, text in enumerate(texts))
    copies = "".join(f"if (i < sizeof(text{n})) out[{32 * n} + i] = text{n}[i];" for n in range(len(texts)))
    lib = dev.compile(
        f"{declared}kernel void k(device char* out, uint i [[thread_position_in_grid]]) {{ {copies} }}"
    )
    out = dev.zeros(32 * len(texts), np.int8)
    with dev.record() as graph:
        lib.k(out, threads=32)
    graph.run(repeat=2)
    assert out.numpy().tobytes() == b"".join(text.encode().ljust(32, b"\0") for text in texts)
