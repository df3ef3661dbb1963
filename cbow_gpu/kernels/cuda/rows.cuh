// Rows of weights in registers, and the tables that they are loaded from and added to.
//
// Lane l has the floats l, l + 32, and so on. So each load or atomic add covers whole 32-byte sectors, on any card.

#include "warp.cuh"

#define FOR_EACH_PART UNROLLED for (int p = 0; p < count_parts(N); ++p)

__device__ constexpr int count_parts(int floats) { return floats ? (floats + 31) / 32 : 1; }

template <int N> struct Floats {
    float part[count_parts(N)];

    // Only the first N floats of a longer row are used, and a shorter row acts as if it ended in zeros.
    template <int M> __device__ void operator+=(const Floats<M>& other) {
        FOR_EACH_PART if (p < count_parts(M)) part[p] += other.part[p];
    }
    template <int M> __device__ Floats operator*(const Floats<M>& longer) const {
        Floats product;
        FOR_EACH_PART product.part[p] = part[p] * longer.part[p];
        return product;
    }
    __device__ Floats operator*(float scale) const {
        Floats product;
        FOR_EACH_PART product.part[p] = part[p] * scale;
        return product;
    }
    __device__ float sum_parts() const {
        float sum = 0;
        FOR_EACH_PART sum += part[p];
        return sum;
    }
};
using Row = Floats<WIDTH>;
using Prefix = Floats<POSITION_DIMS>;  // the dimensions that have position weights

// Returns the first N floats of `row`, followed by zeros.
template <int N> __device__ inline Floats<N> take_prefix(const Row& row) {
    Floats<N> prefix;
    FOR_EACH_PART prefix.part[p] = get_lane() + 32 * p < N ? row.part[p] : 0;
    return prefix;
}

// A volatile read goes to L2, where the atomic adds land. A copy in L1 would be stale.
__device__ inline float load_from_l2(const volatile float* address) { return *address; }

// A table whose rows have N floats, and start STEP floats apart.
template <int N, int STEP = N> struct Table {
    float* rows;
    const float* lr_scales;

    __device__ Floats<N> load_row(long long row) const {
        Floats<N> values;
        FOR_EACH_PART
            values.part[p] = get_lane() + 32 * p < N ? load_from_l2(rows + row * STEP + get_lane() + 32 * p) : 0;
        return values;
    }
    __device__ void add_to_row(long long row, const Floats<N>& change) const {
        FOR_EACH_PART if (get_lane() + 32 * p < N) atomicAdd(rows + row * STEP + get_lane() + 32 * p, change.part[p]);
    }
    __device__ void update_row(long long row, const Floats<N>& change) const {
        add_to_row(row, change * lr_scales[row]);
    }
};
