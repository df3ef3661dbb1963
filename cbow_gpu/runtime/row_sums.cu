// The GPU backend's sums over gathered rows. Each sum has a fixed order, so results are reproducible.

// sums[segment] = the sum of weights[entry] * table[rows[entry]] over the segment's entries. One thread per element.
extern "C" __global__ void sum_segments(
    const float* __restrict__ table, const int* __restrict__ rows, const float* __restrict__ weights,
    const long long* __restrict__ starts, float* __restrict__ sums, long long segment_count, long long width) {
    const long long element = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    const long long segment = element / width, column = element % width;
    if (segment >= segment_count) return;
    float sum = 0;
#pragma unroll 8
    for (long long entry = starts[segment]; entry < starts[segment + 1]; ++entry)
        sum += weights[entry] * table[rows[entry] * width + column];
    sums[element] = sum;
}

// products[pair] = the dot product of left[left_rows[pair]] and right[right_rows[pair]]. One warp per pair.
extern "C" __global__ void dot_rows(
    const float* __restrict__ left, const int* __restrict__ left_rows, const float* __restrict__ right,
    const int* __restrict__ right_rows, float* __restrict__ products, long long pair_count, long long width) {
    const long long pair = ((long long)blockIdx.x * blockDim.x + threadIdx.x) / 32;
    const int lane = threadIdx.x % 32;
    if (pair >= pair_count) return;
    float sum = 0;
    for (long long column = lane; column < width; column += 32)
        sum += left[left_rows[pair] * width + column] * right[right_rows[pair] * width + column];
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(0xffffffff, sum, distance);
    if (lane == 0) products[pair] = sum;
}
