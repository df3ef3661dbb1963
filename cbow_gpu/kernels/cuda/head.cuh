// The logistic head, as in nn/logistic.py: from a group's hidden vectors to its loss and their changes.

#include "examples.cuh"
#include "rows.cuh"

// Each member is scored against rows of its own (its target's, or a path in the tree), and then against the
// group's noise rows. These are its terms. Lane l computes the sigmoids of member l % GROUP.
struct Head {
    static constexpr int MAX_DEPTH = 64;  // a deeper Huffman tree would need over 10^13 tokens
    static constexpr int TERMS = NEGATIVES ? 1 + NEGATIVES : MAX_DEPTH, LANES_PER_MEMBER = 32 / GROUP;
    Table<WIDTH> outputs;
    const u64* alias;
    const int* paths;
    const signed char* codes;
    int word_count, depth;

    struct Term {
        int row;
        float sign;  // 1 to raise the score, -1 to lower it, 0 to skip the term
    };

    // Returns term k of `target`, which is skipped if `target` is BREAK or has fewer terms.
    __device__ Term get_term(int k, int target, u64 counter) const {
        if (!NEGATIVES) {
            const long long index = (long long)target * depth + k;
            return target == BREAK || k >= depth ? Term{} : Term{paths[index], (float)codes[index]};
        }
        if (k == 0) return target == BREAK ? Term{} : Term{target, 1};
        const u64 random = draw_bits(counter, NOISE + k - 1);
        const int word = scale_bits(word_count, random);
        const int noise = (unsigned)random < (unsigned)alias[word] ? word : alias[word] >> 32;
        return {noise, target == BREAK || noise == target ? 0.0f : -1.0f};
    }

    __device__ static bool is_shared(int k) { return NEGATIVES && k > 0; }
    // A member's terms are distributed over its lanes. Returns the lane that holds term k of member g.
    __device__ static int get_owner_lane(int k, int g) { return k % LANES_PER_MEMBER * GROUP + g; }

    // Trains the output rows, adds -lr d_hidden to `changes`, and returns the loss of this lane's member.
    __device__ float train_group(const Group& group, const Row (&hidden)[GROUP], Row (&changes)[GROUP]) const {
        int target = BREAK, term_count = NEGATIVES ? TERMS : 0;
        FOR_EACH_MEMBER {
            const int word = group.has_member(g) ? group.tokens[group.members[g].centre] : BREAK;
            target = get_lane() % GROUP == g ? word : target;
        }
        Term kept[(TERMS + LANES_PER_MEMBER - 1) / LANES_PER_MEMBER];
        float steps[(TERMS + LANES_PER_MEMBER - 1) / LANES_PER_MEMBER];  // times the row's lr_scale
        for (int k = 0; k < (NEGATIVES ? TERMS : depth); k += LANES_PER_MEMBER) {
            kept[k / LANES_PER_MEMBER] = get_term(k + get_lane() / GROUP, target, group.counter);
            steps[k / LANES_PER_MEMBER] = outputs.lr_scales[kept[k / LANES_PER_MEMBER].row];
            if (!NEGATIVES) {
                const unsigned used_lanes = __ballot_sync(ALL_LANES, kept[k / LANES_PER_MEMBER].sign != 0);
                for (unsigned remaining = used_lanes; remaining; remaining >>= GROUP) ++term_count;
            }
        }

        // Every row is scored before any is trained, since one may occur twice.
        float loss = 0;
#pragma unroll 8
        for (int k = 0; k < term_count; ++k) {
            Row rows[GROUP];
            float products[GROUP];
            FOR_EACH_MEMBER {
                rows[g] = is_shared(k) && g
                    ? rows[0]
                    : outputs.load_row(read_lane(get_owner_lane(k, g), kept[k / LANES_PER_MEMBER].row));
                products[g] = (rows[g] * hidden[g]).sum_parts();
            }
            const int own_lane = get_owner_lane(k, get_lane() % GROUP);
            const float sign = read_lane(own_lane, kept[k / LANES_PER_MEMBER].sign);
            const float margin = sign * sum_by_member(products);
            const float decay = __expf(-fabsf(margin));
            const float step = group.lr * sign * __fdividef(margin > 0 ? decay : 1, 1 + decay);
            loss += sign * sign * (__logf(1 + decay) + fmaxf(-margin, 0));
            FOR_EACH_MEMBER changes[g] += rows[g] * read_lane(g, step);
            if (get_lane() == own_lane) steps[k / LANES_PER_MEMBER] *= step;
        }
#pragma unroll 8
        for (int k = 0; k < term_count; ++k) {
            Row change = {};
            FOR_EACH_MEMBER {
                const int row = read_lane(get_owner_lane(k, g), kept[k / LANES_PER_MEMBER].row);
                const float step = read_lane(get_owner_lane(k, g), steps[k / LANES_PER_MEMBER]);
                change += hidden[g] * step;
                if (is_shared(k) ? g == GROUP - 1 : step != 0) outputs.add_to_row(row, change), change = {};
            }
        }
        return loss;
    }
};
