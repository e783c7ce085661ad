// Conversions between float and half that LLVM calls on x86 processors without F16C.

using uint = unsigned int;
using ushort = unsigned short;

extern "C" float __extendhfsf2(_Float16 value) {
    uint bits = __builtin_bit_cast(ushort, value);
    uint sign = (bits & 0x8000) << 16;
    uint magnitude = (bits & 0x7fff) << 13;
    if ((bits & 0x7c00) == 0x7c00) return __builtin_bit_cast(float, sign | magnitude | 0x7f800000);
    // The product moves the exponent to float's bias, and normalises a denormal.
    float scaled = __builtin_bit_cast(float, magnitude) * 0x1p112f;
    return __builtin_bit_cast(float, sign | __builtin_bit_cast(uint, scaled));
}

extern "C" _Float16 __truncsfhf2(float value) {
    uint bits = __builtin_bit_cast(uint, value);
    uint magnitude = bits & 0x7fffffff;
    uint half;
    if (magnitude > 0x7f800000) {
        half = 0x7e00;
    } else if (magnitude >= 0x477ff000) {  // 65520 and above round to infinity
        half = 0x7c00;
    } else if (magnitude < 0x38800000) {  // a denormal: beside 0.5, a float's last bit is worth 2^-24
        half = __builtin_bit_cast(uint, __builtin_bit_cast(float, magnitude) + 0.5f) - 0x3f000000;
    } else {
        half = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    }
    return __builtin_bit_cast(_Float16, ushort(half | (bits >> 16 & 0x8000)));
}
