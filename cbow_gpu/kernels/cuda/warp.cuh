// The lanes of a warp, and how they exchange values.

#define UNROLLED _Pragma("unroll")
#define FOR_EACH_MEMBER UNROLLED for (int g = 0; g < GROUP; ++g)

using u64 = unsigned long long;
constexpr unsigned ALL_LANES = 0xffffffff;

__device__ inline int get_lane() { return threadIdx.x % 32; }
__device__ inline long long get_warp() { return (blockIdx.x * blockDim.x + threadIdx.x) / 32; }
template <class T> __device__ inline T read_lane(int source, T value) {
    return __shfl_sync(ALL_LANES, value, source % 32);
}

// Returns, in lane l, the sum over all lanes of sums[l % GROUP]. Each shuffle halves the sums that a lane holds.
__device__ inline float sum_by_member(float (&sums)[GROUP]) {
    UNROLLED for (int half = GROUP / 2; half > 0; half /= 2) {
        const bool is_upper = get_lane() & half;
        UNROLLED for (int g = 0; g < half; ++g) {
            const float kept = is_upper ? sums[g + half] : sums[g], sent = is_upper ? sums[g] : sums[g + half];
            sums[g] = kept + __shfl_xor_sync(ALL_LANES, sent, half);
        }
    }
    UNROLLED for (int bit = GROUP; bit < 32; bit *= 2) sums[0] += __shfl_xor_sync(ALL_LANES, sums[0], bit);
    return sums[0];
}

// The lanes with `has_item` append to a list of `size` items. Returns this lane's index, and increases `size`.
__device__ inline int append_item(bool has_item, int& size) {
    const unsigned lanes = __ballot_sync(ALL_LANES, has_item);
    const int index = size + __popc(lanes & ((1u << get_lane()) - 1));
    size += __popc(lanes);
    return index;
}
