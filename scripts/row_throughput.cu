// The memory traffic of the fused step, without its arithmetic: load each listed row, then add to it atomically.
// Its rate is the ceiling of any kernel that moves those rows. WIDTH, the floats in a row, is set at compile time.

#if __CUDA_ARCH__ >= 900  // which has a 16-byte atomic add
using Vector = float4;
__device__ inline Vector scale_vector(Vector v, float factor) {
    return {v.x * factor, v.y * factor, v.z * factor, v.w * factor};
}
#else
using Vector = float;
__device__ inline Vector scale_vector(Vector v, float factor) { return v * factor; }
#endif

constexpr int ROW_VECTORS = WIDTH * sizeof(float) / sizeof(Vector);
constexpr int ROWS_IN_FLIGHT = 8;  // for each warp: requested before any is used, to hide the latency
constexpr float DECAY = -1e-6f;    // makes each add depend on its load, and keeps the table finite

// Each block is one warp. It takes `rows_per_warp` of `row_indices`, a multiple of ROWS_IN_FLIGHT.
extern "C" __global__ void load_and_add_rows(float* table, const int* __restrict__ row_indices, int rows_per_warp) {
    const int* const indices = row_indices + blockIdx.x * rows_per_warp;
    for (int start = 0; start < rows_per_warp; start += ROWS_IN_FLIGHT) {
        for (int column = threadIdx.x; column < ROW_VECTORS; column += 32) {
            Vector *addresses[ROWS_IN_FLIGHT], values[ROWS_IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < ROWS_IN_FLIGHT; ++i) {
                addresses[i] = (Vector*)table + (long long)indices[start + i] * ROW_VECTORS + column;
                values[i] = __ldcg(addresses[i]);
            }
#pragma unroll
            for (int i = 0; i < ROWS_IN_FLIGHT; ++i) atomicAdd(addresses[i], scale_vector(values[i], DECAY));
        }
    }
}
