// The embedding and the context, as in nn/embedding.py and nn/contexts.py: from a group's words to its hidden vectors,
// and back.

#include "examples.cuh"
#include "rows.cuh"

// The warp trains a copy of the position weights, and adds its changes to the table every FLUSH_GROUPS groups.
struct Positions {
    static constexpr int SLOT_COUNT = POSITION_DIMS ? SLOTS : 1;
    Table<POSITION_DIMS, POSITION_WIDTH> table;
    float lr_scale;                        // the copy's, which is not damped
    Prefix weights[SLOT_COUNT], pending[SLOT_COUNT];  // the copy, and the sum of -lr * gradient since the last flush
    Prefix vectors[SLOT_COUNT][GROUP];          // the group's context vectors, kept for the backward pass

    __device__ void load_weights() {
        UNROLLED for (int slot = 0; slot < SLOT_COUNT; ++slot) weights[slot] = table.load_row(slot), pending[slot] = {};
    }
    __device__ void flush_updates() {
        UNROLLED for (int slot = 0; slot < SLOT_COUNT; ++slot) table.update_row(slot, pending[slot]);
    }
};

struct Body {
    static constexpr int MAX_UNROLLED_SLOTS = 24;  // with more, the position weights would not fit in the registers

    Table<WIDTH> inputs, subwords;
    const long long* ngram_starts;
    const int* ngram_rows;

    __device__ Row embed_word(int word) const {
        Row vector = inputs.load_row(word);
        if (SUBWORDS) {
            for (auto i = ngram_starts[word]; i < ngram_starts[word + 1]; ++i)
                vector += subwords.load_row(ngram_rows[i]);
            vector = vector * get_row_weight(word);
        }
        return vector;
    }

    __device__ void update_word(int word, float lr_scale, Row change) const {
        if (SUBWORDS) {
            if (EXACT) change = change * get_row_weight(word);
            for (auto i = ngram_starts[word]; i < ngram_starts[word + 1]; ++i)
                subwords.update_row(ngram_rows[i], change);
        }
        inputs.add_to_row(word, change * lr_scale);
    }

    __device__ float get_row_weight(int word) const { return 1.0f / (1 + ngram_starts[word + 1] - ngram_starts[word]); }

    // Calls `visit` for each slot that a member has. With constant slots, position weights can stay in registers.
    template <class F> __device__ static void visit_slots(const Group& group, F visit) {
        int first = SLOTS, last = 0;
        FOR_EACH_MEMBER if (group.has_member(g)) {
            first = min(first, group.members[g].first);
            last = max(last, group.members[g].last);
        }
        if (POSITION_DIMS && !SUBWORDS && SLOTS <= MAX_UNROLLED_SLOTS) {
            UNROLLED for (int slot = 0; slot < Positions::SLOT_COUNT; ++slot)
                if (first <= slot && slot < last) visit(slot);
        } else {
            for (int slot = first; slot < last; ++slot) visit(slot);
        }
    }

    __device__ void forward(const Group& group, Positions& positions, Row (&hidden)[GROUP]) const {
        visit_slots(group, [&](int slot) {
            Row vectors[GROUP] = {};  // all are requested before any is used
            FOR_EACH_MEMBER if (group.members[g].has_slot(slot)) vectors[g] = embed_word(group.get_word(g, slot));
            FOR_EACH_MEMBER {
                hidden[g] += vectors[g];
                if (POSITION_DIMS) {
                    positions.vectors[slot][g] = take_prefix<POSITION_DIMS>(vectors[g]);
                    hidden[g] += positions.weights[slot] * vectors[g];
                }
            }
        });
        FOR_EACH_MEMBER hidden[g] = hidden[g] * group.members[g].get_mean_weight();
    }

    // Trains the context's rows and the position weights, given `changes`, which are -lr d_hidden.
    __device__ void backward(const Group& group, Positions& positions, Row (&changes)[GROUP]) const {
        if (EXACT) FOR_EACH_MEMBER changes[g] = changes[g] * group.members[g].get_mean_weight();
        visit_slots(group, [&](int slot) {
            float lr_scales[GROUP];  // all are requested before any is used
            FOR_EACH_MEMBER
                lr_scales[g] = group.members[g].has_slot(slot) ? inputs.lr_scales[group.get_word(g, slot)] : 0;
            Prefix position_change = {};
            FOR_EACH_MEMBER if (group.members[g].has_slot(slot)) {
                Row change = changes[g];
                if (POSITION_DIMS) {
                    change += positions.weights[slot] * changes[g];
                    position_change += positions.vectors[slot][g] * changes[g];
                }
                update_word(group.get_word(g, slot), lr_scales[g], change);
            }
            if (POSITION_DIMS) {
                positions.weights[slot] += position_change * positions.lr_scale;
                positions.pending[slot] += position_change;
            }
        });
    }
};
