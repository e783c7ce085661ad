// Runs the vertex function, one thread for each vertex.

kernel void __mt_draw_vertices($parameters device float* corners, unsigned vertex_id [[thread_position_in_grid]]) {
    namespace draw = ::metal::__mt_draw;
    auto output = draw::Function(&::$function)($arguments);
    device float* slots = corners + vertex_id * draw::slot_count;
    $outputs
}
