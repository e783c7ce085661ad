// Sets up the triangles. It has none of the user's code, so all draws share it. A row of the grid works on one
// triangle, and its threads share out the spans and the planes.
//
// Nothing is clipped. In homogeneous coordinates, three edges and the near and far planes bound just what is
// visible, even of a triangle that reaches behind the eye.

namespace metal {
namespace __mt_draw {

struct Pass {
    uint width;
    uint height;
    uint triangles;
    uint is_strip;
    uint slot_count;
    Interpolation interpolations[$most_slots];
};

constexpr constant int subpixels = 256;
constexpr constant float farthest_snapped = 1048576.0f;  // keeps products of coordinates within 64 bits

struct Corner {
    float3 point;  // (x w, y w, w), with x and y in pixels
    float z;
    bool is_snapped;
    long x, y;  // in subpixels, if snapped
};

inline Corner corner_at(const device float* slots, constant Pass& pass) {
    float4 clip = float4(slots[0], slots[1], slots[2], slots[3]);
    float2 half_size = 0.5f * float2(float(pass.width), float(pass.height));
    float2 scaled = float2(clip.w + clip.x, clip.w - clip.y) * half_size;
    float2 pixel = scaled / clip.w;
    bool is_snapped = clip.w > 0.0f && fabs(pixel.x) <= farthest_snapped && fabs(pixel.y) <= farthest_snapped;
    float2 fixed = rint(pixel * float(subpixels));
    if (is_snapped) scaled = fixed * (clip.w / float(subpixels));
    else fixed = float2(0.0f);
    return {float3(scaled, clip.w), clip.z, is_snapped, long(fixed.x), long(fixed.y)};
}

// The pixel in column x and row y is inside if a x + b y + c >= 0.
struct Edge {
    long a, b, c;
};

// From the coefficients of a line in pixel coordinates.
inline Edge edge_along(float3 line) {
    float largest = fmax(fmax(fabs(line.x), fabs(line.y)), fabs(line.z) / farthest_snapped);
    if (!(largest > 0.0f)) return {0, 0, 0};
    float3 whole = line / largest * 1073741824.0f;
    long a = long(whole.x), b = long(whole.y);
    return {2 * a, 2 * b, 2 * long(whole.z) + a + b};
}

// Exactly through a snapped corner, so that the edges which meet there agree on its pixel.
inline Edge edge_from(Corner p, Corner q) {
    long dx = q.x - p.x, dy = q.y - p.y;
    if (!q.is_snapped) {
        float2 direction = q.point.xy - float2(float(p.x), float(p.y)) / float(subpixels) * q.point.z;
        direction = direction / fmax(fabs(direction.x), fabs(direction.y)) * (farthest_snapped * subpixels);
        dx = long(direction.x), dy = long(direction.y);
    }
    return {-dy * subpixels, dx * subpixels, dx * (subpixels / 2 - p.y) - dy * (subpixels / 2 - p.x)};
}

inline bool precedes(Corner p, Corner q) {
    if (p.is_snapped != q.is_snapped) return p.is_snapped;
    float3 u = p.point, v = q.point;
    return u.x != v.x ? u.x < v.x : u.y != v.y ? u.y < v.y : u.z < v.z;
}

// Two triangles that share an edge get exact opposites, so the top-left rule gives each pixel to one of them.
inline Edge edge_between(Corner p, Corner q, long winding) {
    bool in_order = precedes(p, q);
    Corner first = in_order ? p : q, second = in_order ? q : p;
    Edge edge = first.is_snapped ? edge_from(first, second) : edge_along(cross(first.point, second.point));
    if (!in_order) winding = -winding;
    edge = {edge.a * winding, edge.b * winding, edge.c * winding};
    bool is_top_left = edge.a > 0 || (edge.a == 0 && edge.b > 0);
    if (!is_top_left) edge.c -= 1;
    return edge;
}

// Narrows the columns [span.x, span.y) of a row to those inside an edge.
inline int2 inside(Edge edge, uint row, int2 span) {
    long at_zero = edge.b * long(row) + edge.c;
    if (edge.a == 0) return at_zero >= 0 ? span : int2(0);
    // A float finds the crossing to within a column, at much less cost than a 64-bit division.
    int nearest = int(rint(clamp(-float(at_zero) / float(edge.a), -2.0f, farthest_snapped)));
    int is_inside = edge.a * nearest + at_zero >= 0;
    if (edge.a > 0) return int2(max(span.x, nearest + 1 - is_inside), span.y);
    return int2(span.x, min(span.y, nearest + is_inside));
}

struct Triangle {
    Corner p, q, r;
    float determinant;  // positive if clockwise
    float3 weight_p, weight_q, weight_r;  // lines that give each corner's screen-space weight over its w

    Triangle(Corner p, Corner q, Corner r, constant Pass& pass) : p(p), q(q), r(r) {
        // Measured from a corner, a small triangle far from the origin keeps its precision.
        float2 size = float2(float(pass.width), float(pass.height));
        float2 origin = clamp(float2(float(p.x), float(p.y)) / float(subpixels), float2(0.0f), size);
        float3 shift = float3(origin, 0.0f);
        float3 u = p.point - shift * p.point.z, v = q.point - shift * q.point.z, w = r.point - shift * r.point.z;
        determinant = dot(u, cross(v, w));
        if (p.is_snapped && q.is_snapped && r.is_snapped) {
            long area = (q.x - p.x) * (r.y - p.y) - (q.y - p.y) * (r.x - p.x);
            determinant = float(area) / float(subpixels * subpixels) * u.z * v.z * w.z;
        }
        weight_p = weight(cross(v, w), shift);
        weight_q = weight(cross(w, u), shift);
        weight_r = weight(cross(u, v), shift);
    }

    float3 weight(float3 line, float3 shift) const {
        line /= determinant;
        return float3(line.x, line.y, line.z - dot(line, shift));
    }

    float3 corners_w() const { return float3(p.point.z, q.point.z, r.point.z); }
    float3 corners_z() const { return float3(p.z, q.z, r.z); }

    // The line that takes the value `values / w` at each corner.
    float3 line_over_w(float3 values) const { return values.x * weight_p + values.y * weight_q + values.z * weight_r; }

    // With a base, what is the same at all corners is exactly that everywhere.
    float4 plane_over_w(float3 values) const {
        float base = p.is_snapped ? values.x / p.point.z : 0.0f;
        return float4(base, line_over_w(values - base * corners_w()));
    }

    // The part that is visible of a plane that clips. `distances` are those of the corners.
    Edge clipping_edge(float3 distances) const {
        return all(distances >= 0.0f) ? Edge{0, 0, 0} : edge_along(line_over_w(distances));
    }

    // A flat value is that of the first corner.
    float4 plane(Interpolation how, float at_p, float at_q, float at_r) const {
        if (how == Interpolation::flat) return float4(at_p, 0.0f, 0.0f, 0.0f);
        float3 changes = float3(0.0f, at_q - at_p, at_r - at_p);
        return float4(at_p, line_over_w(how == Interpolation::perspective ? changes : changes * corners_w()));
    }

    void write_builtins(device float4* planes, uint number, constant Pass& pass) const {
        bool is_reversed = pass.is_strip && number % 2 == 1;
        planes[inverse_w_slot] = plane_over_w(float3(1.0f));
        planes[depth_slot] = plane_over_w(corners_z());
        planes[front_facing_slot] = float4(to_slot((determinant > 0.0f) != is_reversed));
        planes[primitive_id_slot] = float4(to_slot(number));
    }

    void write_spans(device uint2* spans, uint first_row, uint row_step, uint number, constant Pass& pass) const {
        bool is_drawn = determinant != 0.0f && isfinite(determinant) && all(isfinite(corners_z()));
        long winding = determinant > 0.0f ? 1 : -1;
        Edge pq = edge_between(p, q, winding), qr = edge_between(q, r, winding), rp = edge_between(r, p, winding);
        Edge near = clipping_edge(corners_z()), far = clipping_edge(corners_w() - corners_z());
        // The row after the last is for quads that overhang the target.
        for (uint row = first_row; row <= pass.height; row += row_step) {
            int2 span = int2(0, is_drawn && row < pass.height ? int(pass.width) : 0);
            span = inside(pq, row, inside(qr, row, inside(rp, row, inside(near, row, inside(far, row, span)))));
            spans[row * pass.triangles + number] = uint2(uint(span.x), uint(max(span.y - span.x, 0)));
        }
    }
};

}  // namespace __mt_draw
}  // namespace metal

using namespace metal;
using namespace metal::__mt_draw;

kernel void triangle_setup(const device float* corners, device float4* planes, device uint2* spans,
                           constant Pass& pass, uint2 place [[thread_position_in_grid]],
                           uint2 grid [[threads_per_grid]]) {
    uint number = place.y;
    const device float* p = corners + (pass.is_strip ? number : 3 * number) * pass.slot_count;
    const device float* q = p + pass.slot_count;
    const device float* r = q + pass.slot_count;
    Triangle triangle(corner_at(p, pass), corner_at(q, pass), corner_at(r, pass), pass);

    triangle.write_spans(spans, place.x, grid.x, number, pass);
    planes += number * pass.slot_count;
    if (place.x == 0) triangle.write_builtins(planes, number, pass);
    for (uint slot = first_varying_slot + place.x; slot < pass.slot_count; slot += grid.x) {
        planes[slot] = triangle.plane(pass.interpolations[slot], p[slot], q[slot], r[slot]);
    }
}
