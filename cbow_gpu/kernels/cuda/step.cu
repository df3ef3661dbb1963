// The fused step on a GPU: what nn/ does for a logistic head and SGD, where a batch is one group of examples.
//
// `generate_examples` lists the targets of some blocks of the corpus. `train_sgd` gives each warp an equal range of
// their groups, to train one after another. Warps interact only through the tables, which they change by atomic adds;
// `lr_scales` damps the rows that many change at once. The macros in capitals are set by step.py.

#include "body.cuh"
#include "head.cuh"

extern "C" __global__ void __launch_bounds__(THREADS_PER_BLOCK, RESIDENT_BLOCKS) train_sgd(
    float* inputs, const float* __restrict__ input_lr_scales,
    float* outputs, const float* __restrict__ output_lr_scales,
    float* subwords, const float* __restrict__ subword_lr_scales,
    float* position_weights, const float* __restrict__ position_lr_scales,
    const long long* __restrict__ ngram_starts, const int* __restrict__ ngram_rows,
    const u64* __restrict__ alias, const int* __restrict__ paths, const signed char* __restrict__ codes,
    int word_count, int depth, float position_lr_scale,
    const int* __restrict__ tokens, const int* __restrict__ windows, const int* __restrict__ target_counts,
    const long long* __restrict__ starts, const float* __restrict__ rates,
    double* __restrict__ totals,  // (warp_count, 2): the summed loss, and the number of examples
    u64 key, int block_count, int width, int warp_count
) {
    if (get_warp() >= warp_count) return;
    const Body body = {{inputs, input_lr_scales}, {subwords, subword_lr_scales}, ngram_starts, ngram_rows};
    const Head head = {{outputs, output_lr_scales}, alias, paths, codes, word_count, depth};
    Positions positions = {{position_weights, position_lr_scales}, position_lr_scale};
    if (POSITION_DIMS) positions.load_weights();
    double loss = 0;
    int example_count = 0, unflushed_groups = 0;

    // The warp's range is from `begin` to `end`, in units of which each block has `warp_count`.
    const long long begin = get_warp() * block_count, end = begin + block_count;
    for (long long block = begin / warp_count; block * warp_count < end; ++block) {
        const long long group_count = (target_counts[block] + GROUP - 1) / GROUP;
        const int first_group = group_count * max(begin - block * warp_count, 0ll) / warp_count;
        const int stop_group = group_count * min(end - block * warp_count, 0ll + warp_count) / warp_count;
        for (int j = first_group; j < stop_group; ++j) {
            const u64 counter = key + starts[block] + j;
            const int radius = RANDOM_RADIUS ? 1 + scale_bits(WINDOW, draw_bits(counter, RADIUS)) : WINDOW;
            for (int pair = 0; pair < (SKIP_GRAM ? 2 * radius : 1); ++pair) {
                const Window* block_windows = (const Window*)windows + block * width;
                const Group group = assign_members(
                    {tokens, {}, counter, rates[block]}, block_windows, target_counts[block], j, radius, pair);
                int present_count = 0;
                FOR_EACH_MEMBER present_count += group.has_member(g);
                if (!present_count) break;

                Row hidden[GROUP] = {}, changes[GROUP] = {};
                body.forward(group, positions, hidden);
                loss += head.train_group(group, hidden, changes);
                body.backward(group, positions, changes);
                example_count += present_count;
                if (POSITION_DIMS && ++unflushed_groups == FLUSH_GROUPS)
                    positions.flush_updates(), positions.load_weights(), unflushed_groups = 0;
            }
        }
    }
    if (POSITION_DIMS) positions.flush_updates();
    UNROLLED for (int bit = 1; bit < GROUP; bit *= 2) loss += __shfl_xor_sync(ALL_LANES, loss, bit);
    if (get_lane() == 0) totals[2 * get_warp()] = loss, totals[2 * get_warp() + 1] = example_count;
}
