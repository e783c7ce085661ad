// Plain arrays and wrapped indices, which are quicker here than CUDA's textures and surfaces.
struct Rates { float2 diffusion; float feed, kill; };

KERNEL react(const float2* now, float2* next, Rates rates, uint3 size) {
    THREAD;
    unsigned left = (p.x ? p.x : size.x) - 1, right = p.x + 1 < size.x ? p.x + 1 : 0, row = p.y * size.x;
    unsigned up = (p.y ? p.y : size.y) - 1, down = p.y + 1 < size.y ? p.y + 1 : 0;
    float2 c = now[row + p.x], w = now[row + left], e = now[row + right];
    float2 n = now[up * size.x + p.x], s = now[down * size.x + p.x];
    float reacted = c.x * c.y * c.y;
    next[row + p.x] = make_float2(
        c.x + rates.diffusion.x * (w.x + e.x + n.x + s.x - 4 * c.x) + (rates.feed * (1 - c.x) - reacted),
        c.y + rates.diffusion.y * (w.y + e.y + n.y + s.y - 4 * c.y) + (reacted - (rates.feed + rates.kill) * c.y));
}

KERNEL photograph(const float2* now, float* film, unsigned frame, uint3 size) {
    THREAD;
    film[(frame * size.y + p.y) * size.x + p.x] = now[p.y * size.x + p.x].y;
}
