"""Which overload a call reaches: by address space, and beside the library's own."""

import numpy as np
import pytest

import metalloid as mt

pytestmark = pytest.mark.slow_when_simulated

HEADER = "#include <metal_stdlib>\nusing namespace metal;\n"
SPACES = """
template <class T> int pointer(thread T*) { return 1; }
template <class T> int pointer(const device T*) { return 2; }
template <class T> int pointer(const threadgroup T*) { return 3; }
template <class T> int reference(T thread&) { return 1; }
template <class T> int reference(const device T&) { return 2; }
int plain(thread float*, const device float*) { return 1; }
int plain(const device float*, const device float*) { return 2; }

template <class T> struct Loader {
    int load(thread T*);
    int load(const device T*) { return 2; }
    template <class U> int copy(thread U*);
    template <class U> int copy(const device U*) { return 2; }
};
template <class T> int Loader<T>::load(thread T*) { return 1; }
template <class T> template <class U> int Loader<T>::copy(thread U*) { return 1; }

template <class T> struct Kind { enum { value = 2 }; };
template <class T> struct Kind<thread T*> { enum { value = 1 }; };

static_assert(Kind<thread int*>::value == 1, "");
static_assert(Kind<constant int*>::value == 2, "");

struct Boxed {
    int value;
    operator int() const thread { return value + 10; }
    threadgroup Boxed& operator=(const thread int& x) threadgroup { value = x; return *this; }
    threadgroup Boxed& operator=(const thread Boxed&) threadgroup = default;
};

kernel void spaces(device int* out, device float* far) {
    threadgroup float shared[1];
    float own = 0;
    Loader<float> loader;
    out[0] = 100 * pointer(&own) + 10 * pointer(far) + pointer(shared);
    out[1] = 10 * reference(own) + reference(far[0]);
    out[2] = 10 * plain(&own, far) + plain(far, far);
    out[3] = 10 * loader.load(&own) + loader.load(far);
    out[4] = 10 * loader.copy(&own) + loader.copy(far);
    out[5] = 10 * Kind<thread float*>::value + Kind<device float*>::value;
    threadgroup Boxed box;
    box = Boxed{7};
    out[6] = box.value;
}

int bytes(thread float*) { return 1; }
int bytes(device void*) { return 2; }
kernel void unclear(device float* far) { *far = bytes(far); }
"""
NAMES = """
template <class T> T sign(T) { return 5; }
template <class T> T max(T, T) { return 5; }
template <class T> T fmod(T a, T b) { return T(fmod(float(a), float(b))) + 100; }
int pow(int, int) { return 5; }

kernel void names(device float* out, constant int& three) {
    out[0] = sign(three);
    out[1] = sign(float(three));
    out[2] = max(three, 4);
    out[3] = fmod(7, three);
    out[4] = pow(2, uint(three));
    out[5] = pow(2.0f, three);
    out[6] = all(numeric_limits<float4>::max() == float4(FLT_MAX));
}
"""
CELL = """
struct Cell {
    int value;
    constexpr Cell() thread : value(1) {}
    Cell() threadgroup : value(2) {}
    constexpr Cell(int x) thread : value(x) {}
    constexpr Cell(int x) constant : value(x + 1) {}
};
"""


@pytest.fixture(scope="module")
def lib(dev):
    return dev.compile(HEADER + SPACES + NAMES)


def test_a_thread_overload_takes_only_thread_memory(dev, lib):
    out = dev.array([0] * 7)
    lib.spaces(out, dev.zeros(1), threads=1)
    assert out.numpy().tolist() == [123, 12, 12, 12, 12, 12, 7]


def test_a_choice_that_would_be_wrong_is_refused(dev, lib):
    with pytest.raises(
        mt.CompileError, match="cannot choose by address space among the overloads of 'bytes'"
    ):
        lib.unclear(dev.zeros(1), threads=1)


def test_the_library_keeps_its_own_types_and_leaves_the_rest_to_the_user(dev, lib):
    out = dev.zeros(7)
    lib.names(out, 3, threads=1)
    assert out.numpy().tolist() == pytest.approx([5, 1, 4, 101, 5, 8, 1])


@pytest.mark.parametrize(
    "declaration",
    [
        "constant Cell x(1);",
        "Cell constant x = {1};",
        "typedef Cell Alias; constant Alias x[] = {1, 2};",
        "struct Pair { Cell a, b; }; kernel void k() { threadgroup Pair x; }",
        "struct Derived : Cell {}; kernel void k() { threadgroup Derived x[2]; }",
    ],
)
def test_a_constructor_that_cannot_be_chosen_is_refused(declaration):
    with pytest.raises(mt.CompileError, match=r"'x' may need the '\w+' constructor of 'Cell'"):
        mt.device("cpu").compile(CELL + declaration)


OWN_NAMES = """
#include <metal_stdlib>
namespace mine {
template <class T, metal::enable_if_t<metal::is_floating_point_v<T>, bool> = true> T simd_max(T x) { return x + T(1); }
template <class T> T top(T x) { return simd_max(x); }

template <class T> T abs(T x) { return x + T(2); }  // the library's is more constrained, and would win
template <class T> T size(T x) { return abs<T>(abs(x)); }

template <class T, metal::enable_if_t<sizeof(T) == 2, bool> = true> T floor(T x) { return x + T(3); }
template <class T> T down(T x) { return floor(x); }
struct Later {};
Later floor(Later x) { return x; }
}
kernel void own(device float* out [[user(slot)]], metal::texture1d<float> ones [[user(row), texture(0)]]) {
    out[0] = float(mine::top(bfloat(1))), out[1] = mine::top(float2(1)).y;
    out[2] = float(mine::size(bfloat(-8))), out[3] = mine::size(float3(-8)).z;
    out[4] = float(mine::down(bfloat(1))) * ones.read(0u).x;
}
"""


def test_a_function_in_a_namespace_hides_the_librarys_for_every_type(dev):
    out = dev.zeros(5)
    dev.compile(OWN_NAMES).own(out, dev.texture(np.ones(1, np.float32)), threads=1)
    assert out.numpy().tolist() == [2, 2, -4, -4, 4]


def test_the_library_is_still_found_through_a_vector_where_nothing_else_fits(cpu):
    source = "struct S {}; S ceil(S x) { return x; }\nkernel void up(device float2* v) { *v = ceil(*v); }"
    values = np.array([0.5, 1.5], np.float32)
    cpu.compile(source).up(values, threads=1)
    assert values.tolist() == [1, 2]


def test_a_stage_functions_resource_may_have_a_user_attribute(dev):
    source = """vertex float4 v(uint i [[vertex_id]]) { return float4(i & 2 ? 3 : -1, i & 1 ? 3 : -1, 0, 1); }
        fragment float4 f(constant float& level [[user(slot)]]) { return level; }"""
    lib, target = dev.compile(source), dev.texture(shape=(2, 2), format="r32float")
    dev.draw(lib.v, lib.f, target=target, vertices=3, fragment_args=[0.5])
    assert target.numpy().tolist() == [[0.5, 0.5]] * 2


def test_an_error_keeps_the_users_own_namespace_called_metal(cpu):
    source = (
        "namespace c10::metal { struct S {}; }\nkernel void k(device float2* v) { int x = c10::metal::S(); }"
    )
    with pytest.raises(mt.CompileError, match="'c10::metal::S' to 'int'"):
        cpu.compile(source)
