/* A candidate's gain, and the split that it stands for: the copy of `Gains` in boosting/engines/_numpy_splitting.py.
 */
#ifndef SP_GAINS_H
#define SP_GAINS_H
#include "trainer/state.h"

enum { VECTOR = 8 };

/* All that the gain of a candidate needs, besides its left side. */
typedef struct {
    sum node;
    double l2, min_count, min_hessian, bar, gradient_zero, hessian_zero;
} scorer;

static inline sum minus(sum a, sum b) {
    return (sum){a.gradient - b.gradient, a.hessian - b.hessian, a.count - b.count};
}

static inline scorer scorer_for(const grower *tree, sum node) {
    const sp_tree_settings *settings = tree->settings;
    const double parent = node.gradient * node.gradient / (node.hessian + settings->l2);
    return (scorer){node,
                    settings->l2,
                    settings->min_samples_leaf,
                    tree->min_hessian,
                    parent * settings->parent_margin,
                    WHOLE_NUMBERS * tree->gradient_unit,
                    WHOLE_NUMBERS * tree->hessian_unit};
}

static inline double gain_of(const scorer *by, sum left, double penalty, double if_too_small) {
    const sum right = minus(by->node, left);
    const double left_weight = left.hessian + by->l2, right_weight = right.hessian + by->l2;
    const double score =
        (left.gradient * left.gradient * right_weight + right.gradient * right.gradient * left_weight) /
        (left_weight * right_weight);
    const double count = left.count < right.count ? left.count : right.count;
    const double hessian = left.hessian < right.hessian ? left.hessian : right.hessian;
    return (count >= by->min_count) & (hessian >= by->min_hessian) ? score - (by->bar + penalty) : if_too_small;
}

static inline int direction_of(const grower *tree, int32_t feature) {
    return tree->job->constraints.directions ? tree->job->constraints.directions[feature] : 0;
}

/* Whether the two sides' Newton values run against a monotone constraint. */
static inline bool runs_against(const scorer *by, sum left, int direction) {
    const sum right = minus(by->node, left);
    return direction * (left.gradient * (right.hessian + by->l2) - right.gradient * (left.hessian + by->l2)) < 0;
}

/* What `sum_of` makes of a packed cell, by steps that any vector unit has. */
static inline sum unpacked(const scorer *by, uint64_t gradient, uint64_t rest) {
    return (sum){from_bits(bits_of(by->gradient_zero) + gradient) - by->gradient_zero,
                 from_bits(bits_of(by->hessian_zero) + (rest >> COUNT_BITS)) - by->hessian_zero,
                 from_bits(bits_of(WHOLE_NUMBERS) + (rest & COUNT_MASK)) - WHOLE_NUMBERS};
}

/* Fills up the last vector with candidates that send nothing left, and returns the length with them. */
static inline int64_t pad(candidate_list *list, cell nothing) {
    for (int i = 0; i < VECTOR; i++) list->left[PACKED][list->size + i] = nothing;
    return (list->size + VECTOR - 1) & -VECTOR;
}

static inline void flip(split *by, int bin) { by->set[bin / 8] ^= (uint8_t)(1 << bin % 8); }

static inline split one_level(double gain, int32_t feature, int bin) {
    split found = {gain, feature, .missing_left = bin == 0};
    flip(&found, bin);
    return found;
}

/* Rows are counted as `n_left` without the missing ones. If there are none, they will follow the larger side. */
static inline bool missing_goes_left(int direction, int64_t n_left, int64_t n_missing, int64_t n_rows) {
    return n_missing ? direction == MISSING_LEFT : 2 * n_left > n_rows;
}

static inline split at_threshold(const grower *tree, double gain, int32_t feature, int direction, int bin,
                                 int64_t n_left, int64_t n_missing, int64_t n_rows) {
    const int split_bin = n_left + n_missing == n_rows ? layout_of(tree, feature)->size - 1 : bin;
    return (split){gain, feature, (uint8_t)split_bin, missing_goes_left(direction, n_left, n_missing, n_rows)};
}

#endif
