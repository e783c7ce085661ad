// Follows the user's file. wrappers.py fills it in.

// The type of a function's parameter, which may have no name that could be spelled here.
template <int __mt_position, typename __mt_Function> struct __mt_parameter;

template <typename __mt_First, typename... __mt_Rest> struct __mt_parameter<0, void(__mt_First, __mt_Rest...)> {
    typedef __mt_First type;
};

template <int __mt_position, typename __mt_First, typename... __mt_Rest>
struct __mt_parameter<__mt_position, void(__mt_First, __mt_Rest...)> {
    typedef typename __mt_parameter<__mt_position - 1, void(__mt_Rest...)>::type type;
};

struct alignas(32) __mt_Table { $fields };

// Values with a Variable or a Counter in them: a row for each pass, or one for all.
struct alignas(32) __mt_Live { char bytes[$live_bytes]; };

// A band of a wavefront, which narrows with the lag, or the gap below it, which widens.
struct __mt_Band {
    int low, high, low_slope, high_slope;

    __mt_Band(int number, int count, int slabs, bool is_ring, bool is_gap) {
        low = slabs * number / count;
        high = is_gap ? low : slabs * (number + 1) / count;
        low_slope = (is_gap ? -1 : 1) * (is_ring || number > 0);
        high_slope = is_gap ? low_slope : int(is_ring || number + 1 < count);
    }

    int end(int longest_lag) const { return high + (1 - high_slope) * longest_lag; }

    // The first slab that a stage takes, and how many.
    metal::int2 at(int front, int stride, int lag) const {
        int first = metal::max(front - lag, low + low_slope * lag);
        return metal::int2(first, metal::max(metal::min(front - lag + stride, high - high_slope * lag) - first, 0));
    }
};

kernel void __mt_merged(
    constant __mt_Table& __mt_table [[buffer(0)]],
    constant __mt_Live& __mt_live [[buffer(1)]],
    $buffers
    uint __mt_own [[thread_position_in_grid]])
{
    $before
    for (uint __mt_pass = 0; __mt_pass < $passes; __mt_pass++) {
        uint __mt_row = __mt_pass * $row_step;
$stages
    }
}
