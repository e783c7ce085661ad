import pytest

import metalloid as mt
from metalloid._backends.block import usual_variant
from metalloid._backends.cuda.codegen import generate_ptx
from metalloid._backends.cuda.shapes import Form

BODIES = {
    "if (simd != 0) return; a[i] = simd_sum(lane < 8 ? a[i] : 0);": True,
    "int x = a[i]; for (uint k = 0; k < n; k++) x = simd_shuffle_xor(x, k); a[i] = x;": True,
    "int x = a[i]; while (simd_any(x > 0)) x -= lane + 1; a[i] = x;": True,
    "if (i >= n) return; a[i] = simd_sum(a[i]);": False,
    "if (a[0] > 0) a[i + 1] = simd_sum(a[i + 1]);": False,
    "uint k = 0; while (k * k < lane) k++; if (k > n) a[i] = simd_sum(a[i]);": False,
    "uint k = n; if (lane == 3) k = a[i]++ * 0 + 1; if (k > 2) a[i] = simd_sum(a[i]);": False,
    "if (simd_prefix_inclusive_sum(n) > 9) a[i] = simd_sum(a[i]);": False,
}


@pytest.fixture(scope="module")
def lib():
    inputs = "device int* a, constant uint& n, uint i [[thread_position_in_grid]], "
    inputs += "uint lane [[thread_index_in_simdgroup]], uint simd [[simdgroup_index_in_threadgroup]]"
    kernels = (f"kernel void k{number}({inputs}) {{ {body} }}" for number, body in enumerate(BODIES))
    return mt.device("cpu").compile("#include <metal_stdlib>\nusing namespace metal;\n" + "\n".join(kernels))


@pytest.mark.parametrize(("number", "together"), list(enumerate(BODIES.values())))
def test_a_warp_asks_who_is_active_only_where_lanes_may_part(lib, number, together):
    entry = lib[f"k{number}"]._entry
    assert (
        "activemask" not in generate_ptx(entry, usual_variant(entry), 90, "k", Form.FULL_BLOCKS)
    ) == together
