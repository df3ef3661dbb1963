// From blocks of token ids to groups of examples, as in nn/rng.py and nn/windows.py.

#include "warp.cuh"

constexpr int BREAK = -1;
enum Stream { KEEP, RADIUS, ORDER, NOISE };
constexpr u64 PAIR = 1ull << 48;

__device__ inline u64 draw_bits(u64 counter, u64 stream) {
    u64 z = counter * 0x9E3779B97F4A7C15 ^ (stream << 32 | stream);
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

__device__ inline int scale_bits(int limit, u64 random) { return (random >> 32) * limit >> 32; }

// A target's index in `tokens`, and its context, which is slots first..last - 1.
struct Window {
    int centre, first, last;

    __device__ bool has_slot(int slot) const { return first <= slot && slot < last; }
    __device__ int get_token_index(int slot) const { return centre + slot - WINDOW + (slot >= WINDOW); }
    __device__ float get_mean_weight() const { return last > first ? 1.0f / (last - first) : 0; }
};

// Subsamples block b, whose ids begin at ids[offsets[b]], and lists its targets. Each block has a warp.
// `tokens`, `columns` and `windows` have `width` items for each block.
extern "C" __global__ void generate_examples(
    const int* __restrict__ ids, const long long* __restrict__ offsets, const long long* __restrict__ starts,
    const unsigned* __restrict__ thresholds, int* tokens, int* columns, int* __restrict__ windows,
    int* __restrict__ target_counts, u64 key, int block_count, int width, int margin
) {
    if (get_warp() >= block_count) return;
    const int origin = get_warp() * width;
    const long long start = starts[get_warp()];
    int tokens_end = origin, windows_end = origin;
    for (int column = get_lane(); column - get_lane() < width; column += 32) {
        const int id = 0 < column && column < width - 1 ? ids[offsets[get_warp()] + column] : BREAK;
        const bool is_sampled = id == BREAK || draw_bits(key + start + column, KEEP) >> 32 <= thresholds[id];
        const bool is_kept = column < width && is_sampled;
        const int index = append_item(is_kept, tokens_end);
        if (is_kept) tokens[index] = id, columns[index] = column;
    }
    __syncwarp();  // lanes now read each other's tokens
    for (int centre = origin + get_lane(); centre - get_lane() < tokens_end; centre += 32) {
        Window window = {centre, WINDOW, WINDOW};
        const int column = centre < tokens_end && tokens[centre] != BREAK ? columns[centre] : -1;
        if (margin <= column && column < width - margin && (start + column) % STRIDE == PHASE) {
            while (window.first > 0 && tokens[window.get_token_index(window.first - 1)] != BREAK) --window.first;
            while (window.last < SLOTS && tokens[window.get_token_index(window.last)] != BREAK) ++window.last;
        }
        const bool is_target = window.last - window.first >= MIN_CONTEXT;
        const int index = append_item(is_target, windows_end);
        if (is_target) ((Window*)windows)[index] = window;
    }
    if (get_lane() == 0) target_counts[get_warp()] = windows_end - origin;
}

// A member with an empty context is absent: it has no loss, and trains nothing.
struct Group {
    const int* tokens;
    Window members[GROUP];
    u64 counter;
    float lr;

    __device__ int get_word(int g, int slot) const { return tokens[members[g].get_token_index(slot)]; }
    __device__ bool has_member(int g) const { return members[g].first < members[g].last; }
};

// Returns group j of a block, which has the j-th target of each of its GROUP equal ranges.
// Skip-gram trains it once for each `pair`.
__device__ inline Group assign_members(
    Group group, const Window* windows, int target_count, int j, int radius, int pair
) {
    const int range_size = (target_count + GROUP - 1) / GROUP;
    FOR_EACH_MEMBER {
        Window& member = group.members[g] = j + g * range_size < target_count ? windows[j + g * range_size] : Window{};
        member.first = max(member.first, WINDOW - radius) + pair;
        member.last = min(member.last, SKIP_GRAM ? min(member.first + 1, WINDOW + radius) : WINDOW + radius);
    }
    group.counter += pair * PAIR;
    return group;
}
