// Defines derivatives as differences across a quad of threads, in which bit 0 of a lane is x and bit 1 is y.
// It follows pixels.metal when the fragment function takes them.

unsigned __mt_quad_lane [[thread_index_in_quadgroup]];

float metal::__fragment_derivative(float value, int axis) {
    float beside = quad_shuffle_xor(value, ushort(1 << axis));
    return (__mt_quad_lane >> axis & 1) ? value - beside : beside - value;
}

float metal::__fragment_squared_step(float x, float y, float z) {
    vec<float, 3> place(x, y, z), across = dfdx(place), down = dfdy(place);
    return fmax(dot(across, across), dot(down, down));
}
