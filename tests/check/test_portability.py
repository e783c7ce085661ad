"""What Apple's compiler refuses and ours accepts. A line that ends in `// words` must be reported with those words,
and every other line must not."""

import re

import numpy as np
import pytest

from metalloid._msl.portability import problems_of

SOURCE = """
struct Body {
    float mass;
    float4 place;
    float weight() const { return mass; }
    float far_weight() const device { return mass; }
    static constexpr constant int good = 1;
    static constexpr int bad = 1;  // 'bad' is at program scope
    static float twice(float x) { return 2 * x; }
    Body() = default;
};
struct Pair { float a, b; Pair(const Pair&) = delete; };  // reference 'Pair&' has no address space
struct Heavy : Body { int more; };
struct Holder { float* loose; };  // pointer 'float*' has no address space
typedef device float Far;
typedef float Near;
using Pointer = device float*;
enum class Stage { first, vertex };  // 'vertex' is a keyword
struct Mesh { float4 fragment; };  // 'fragment' is a keyword

constant float gain = 2, table[2] = {1, 2};
constant constexpr int size = 4;
constexpr sampler nearest(filter::nearest);
constant float* constant first = table;
constant bool flag [[function_constant(0)]];
uint lane [[thread_index_in_simdgroup]];
template <class T> constexpr constant bool is_wide = sizeof(T) > 4 && is_same_v<T, long> && true;
const float loose_gain = 2;  // 'loose_gain' is at program scope
constexpr int loose_size = 4;  // Write 'constant' before its type
static int counter;  // 'counter' is at program scope
float3 up(0, 1, 0);  // 'up' is at program scope
constant float* second = table;  // after the *
struct Limits { float low; } limits = {1};  // 'limits' is at program scope
constant struct { float high; } fixed_limits = {1};
typedef struct { float low; } Named;
namespace inner { const int deep[2] = {1, 2}; }  // 'deep' is at program scope

float declared(float);
float well(thread float& a, const device float* b, float const threadgroup* c, Far* d, Pointer e,
           thread float (&f)[2], device unsigned int* thread* g, coherent(device) device float* h) { return a; }
void by_reference(float& a) {}  // reference 'float&' has no address space
void by_alias(const Near* a) {}  // pointer 'Near*'
void by_template(metal::vec<int, 2>& a) {}  // reference 'vec<int, 2>&'
void by_array(float (&a)[2]) {}  // reference
void to_pointers(const device float*& a, Pointer& b) {}
template <class T> void generic(const T& a) {}  // reference 'T&'
void near(thread float& a) { a = 1; }
void near_pointer(const thread float* a) {}
int main() { return 0; }  // called 'main'
void quiet() noexcept {}
constant bool is_quiet = noexcept(quiet());  // operator 'noexcept'
struct Shape { virtual float area() { return 0; } };  // no 'virtual'
float shared_in_helper() {
    threadgroup float tile[4];  // Only a kernel can declare
    threadgroup float* view = tile;
    return ((threadgroup int*)view)[0];
}

kernel void fine(device Body* bodies, device float* out, constant float4x4& matrix, uint2 p GRID, ushort2 l LOCAL,
                 uint index [[thread_index_in_threadgroup]]) {
    threadgroup float tile[4];
    threadgroup Body shared;
    Body own = bodies[0];
    bodies[1] = own, shared = own;
    device float* next = out + 1;
    thread auto& mass = own.mass;
    float4 moved = matrix * own.place * sizeof(Body) * float4(*next)[0];
    near(own.mass);
    tile[0] = own.weight() + bodies[0].far_weight() + length(bodies[0].place.xy) + (p.x & 1) + moved.x;
    for (device float& each : *(device float (*)[2])out) each = [&] { return out[0] + tile[0]; }();
    atomic_thread_fence(mem_flags::mem_device, memory_order_seq_cst);
}
kernel void mixed(uint2 p GRID,
                  uint l LOCAL) {}  // Declare both 'uint2'
kernel void wider(uint3 p GRID, uint2 n [[threads_per_grid]]) {}  // as many components
kernel void doubled(uint p GRID, uint q GRID) {}  // twice
kernel int returns() { return 0; }  // must return void
kernel void derived(device Heavy* bodies) {}  // derived class
kernel void late() [[max_total_threads_per_threadgroup(32)]] {}  // cannot follow the parameters
[[max_total_threads_per_threadgroup(32)]] kernel void early() {}
kernel void caller() { early(); }  // A kernel cannot be called
struct Varying { float4 position [[position]]; float2x2 turn; };
vertex Varying turned() { return {}; }  // cannot return a 'float2x2'

kernel void spaces(device float* far, constant float* fixed, device Body* bodies, uint i GRID) {
    threadgroup float tile[4];
    float own = 0;
    thread float* a = far + i;  // to device memory is made a 'thread' one
    const thread float& b = fixed[0];  // to constant memory
    thread float* c = &tile[i];  // to threadgroup memory
    near(far[i]);  // to device memory
    near(bodies[i].mass);  // to device memory
    near_pointer(tile);  // to threadgroup memory
    near_pointer(table);  // to constant memory
    device float* d = (device float*)&own;  // to thread memory is made a 'device' one
    device float* e = (device float*)fixed;  // to constant memory is made a 'device' one
    *far = bodies[i].weight();  // Write 'device' after its parameters
}
kernel void statements(device float* out, device atomic_uint* count, device atomic_ulong* wide, uint i GRID) {
    auto& first = out[0];  // reference 'auto&'
    float vertex = 1;  // 'vertex' is a keyword
    first = vertex;
    static const float half_ = 0.5f;  // cannot be static
    constant float third = 0.3f;  // cannot be 'constant'
    register int quick = 0;  // no 'register'
    unsigned long long big = 0;  // no 'long long'
    if (i) goto end;  // no 'goto'
end:
    atomic_store_explicit(count, 1, memory_order_release);  // no 'memory_order_release'
    atomic_fetch_add_explicit(count, 1, memory_order_seq_cst);  // only a fence
    atomic_fetch_add_explicit(wide, 1, RELAXED);  // of 64 bits
    atomic_max_explicit(wide, 1, RELAXED);
    threadgroup atomic_float sum;
    atomic_fetch_add_explicit(&sum, 1, RELAXED);  // only in device memory
    atomic_fetch_add_explicit((device atomic_float*)out, 1, RELAXED);
    *out = simd_shuffle(long(i), 0);  // no 64-bit integer
}
kernel void runs(device float* out) { *out = loose_gain; }
kernel void also_runs(device float* out) { *out = gain; }
template <class T> kernel void instance(device T* out) {
    thread T* own = out;
    *own = 3;
}
template [[host_name("of_float")]] kernel void instance(device float*);
"""
MARKS = re.findall(r"  // (.*)", SOURCE)


def test_each_refusal_is_reported_once_at_its_line_and_the_kernel_still_runs(lib, check):
    out = np.zeros(1, np.float32)
    for kernel in (lib.runs, lib.runs, lib.also_runs):
        kernel(out, threads=1)
    assert out[0] == 2
    findings = check.dev.findings
    assert {(each.kind, each.severity, each.kernel, each.count) for each in findings} == {
        ("portability", "warning", "runs", 1)
    }
    marks = [each._source.partition("  // ")[2] for each in findings]
    assert marks == MARKS, "\n".join(map(str, findings))
    for finding, mark in zip(findings, marks, strict=True):
        assert mark in finding.message and finding.message.count("\n") == 1, finding


def test_a_template_kernel_is_looked_at_when_it_runs(lib, check):
    lib.of_float(check.dev.zeros(1), threads=1)
    assert "thread T* own = out;" in [each._source for each in check.dev.findings]


def test_the_library_needs_its_namespace(cpu):
    source = """#include <metal_stdlib>
        float step(float x) { return x; }
        using metal::sqrt;
        kernel void k(device float3* v, device metal::atomic_uint* count) {
            v[0] = step(metal::length(sqrt(*v)));
            atomic_fetch_add_explicit(count, 1, metal::memory_order_relaxed);
            v[1] = normalize(*v);
        }"""
    ((_, line, message),) = problems_of(cpu.compile(source)._compilation)
    assert line == 7 and "'metal::normalize'" in message


def test_a_header_is_named_and_inspect_lists_it(tmp_path, capsys):
    from metalloid._cli import main

    (tmp_path / "shared.h").write_text("\nconst int size = 4;\n")
    (file := tmp_path / "k.metal").write_text(
        '#include "shared.h"\nkernel void k(device int* a) { *a = size; }'
    )
    assert main(["inspect", str(file), "--device", "cpu"]) == 0
    assert (
        f"{tmp_path / 'shared.h'}:2: warning: portability\n  'size' is at program" in capsys.readouterr().out
    )
    assert main(["inspect", str(file), "--device", "cpu", "--portable"]) == 1


@pytest.mark.parametrize("header", ["simd/simd.h", "metalloid/random.h"])
def test_our_own_headers_raise_none(cpu, header):
    assert not problems_of(cpu.compile(f"#include <{header}>\nkernel void k() {{}}")._compilation)
