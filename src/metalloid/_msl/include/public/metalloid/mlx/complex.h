// For mt.metal_kernel: the type of a complex64 array's elements, with its arithmetic. This file is plain MSL.
#pragma once

#include "indexing.h"

struct complex64_t {
    float real, imag;

    METALLOID_HELPER constexpr complex64_t(float real, float imag = 0) : real(real), imag(imag) {}
    METALLOID_HELPER constexpr complex64_t() : real(0), imag(0) {}
    METALLOID_HELPER constexpr complex64_t() threadgroup : real(0), imag(0) {}
};

METALLOID_HELPER complex64_t operator-(complex64_t a) { return {-a.real, -a.imag}; }
METALLOID_HELPER complex64_t operator+(complex64_t a, complex64_t b) { return {a.real + b.real, a.imag + b.imag}; }
METALLOID_HELPER complex64_t operator-(complex64_t a, complex64_t b) { return {a.real - b.real, a.imag - b.imag}; }

METALLOID_HELPER complex64_t operator*(complex64_t a, complex64_t b) {
    return {a.real * b.real - a.imag * b.imag, a.imag * b.real + a.real * b.imag};
}

METALLOID_HELPER complex64_t operator/(complex64_t a, complex64_t b) {
    complex64_t product = a * complex64_t(b.real, -b.imag);
    float norm = b.real * b.real + b.imag * b.imag;
    return {product.real / norm, product.imag / norm};
}

METALLOID_HELPER void operator+=(thread complex64_t& a, complex64_t b) { a = a + b; }
METALLOID_HELPER void operator+=(threadgroup complex64_t& a, complex64_t b) { a = a + b; }
METALLOID_HELPER void operator+=(device complex64_t& a, complex64_t b) { a = a + b; }

METALLOID_HELPER bool operator==(complex64_t a, complex64_t b) { return a.real == b.real && a.imag == b.imag; }
