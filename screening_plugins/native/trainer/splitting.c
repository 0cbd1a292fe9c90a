/* Scores candidate splits and picks the best: the copy of `Scorer` in engines/_numpy_splitting.py. */
#include <math.h>

#include "common/vector.h"
#include "trainer/grower.h"

enum { VECTOR = 8 };

/* All that the gain of a candidate needs, besides its left side. */
typedef struct {
    sum node;
    double l2, min_count, min_hessian, bar, gradient_zero, hessian_zero;
} scorer;

static sum minus(sum a, sum b) { return (sum){a.gradient - b.gradient, a.hessian - b.hessian, a.count - b.count}; }

static scorer scorer_for(const grower *tree, sum node) {
    const sp_tree_settings *settings = tree->settings;
    const double parent = node.gradient * node.gradient / (node.hessian + settings->l2);
    return (scorer){node, settings->l2, settings->min_samples_leaf, tree->min_hessian, parent * settings->parent_margin,
                    WHOLE_NUMBERS * tree->gradient_unit, WHOLE_NUMBERS * tree->hessian_unit};
}

static inline double gain_of(const scorer *by, sum left, double penalty, double if_too_small) {
    const sum right = minus(by->node, left);
    const double left_weight = left.hessian + by->l2, right_weight = right.hessian + by->l2;
    const double score = (left.gradient * left.gradient * right_weight + right.gradient * right.gradient * left_weight) /
                         (left_weight * right_weight);
    const double count = left.count < right.count ? left.count : right.count;
    const double hessian = left.hessian < right.hessian ? left.hessian : right.hessian;
    return (count >= by->min_count) & (hessian >= by->min_hessian) ? score - (by->bar + penalty) : if_too_small;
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

/* ---- One node ---- */

/* Returns the first candidate of the highest gain, or -1 if none is positive. Positive doubles order as their
 * bits do, whose maximum can be vectorised. */
SP_VECTORIZED static int64_t find_gains(const grower *tree, scorer by, cell_array left, candidate_list *restrict list) {
    const int64_t size = left.planes[WIDE] ? list->size : pad(list, (cell){0, 0});
    const uint64_t *packed = (const uint64_t *)list->left[PACKED];
    int64_t highest = 0, first = size;
    if (left.planes[WIDE])
        for (int64_t i = 0; i < size; i++) {
            list->gains[i] = gain_of(&by, sum_of(tree, cell_at(left, i)), list->penalties[i], -INFINITY);
            highest = larger(highest, bits_of(list->gains[i]));
        }
    else
        for (int64_t i = 0; i < size; i++) {
            list->gains[i] = gain_of(&by, unpacked(&by, packed[2 * i], packed[2 * i + 1]), list->penalties[i], -INFINITY);
            highest = larger(highest, bits_of(list->gains[i]));
        }
    for (int64_t i = 0; i < size; i++) {
        first = smaller(first, bits_of(list->gains[i]) == highest ? i : size);
        list->penalties[i] = 0;
    }
    return highest ? first : -1;
}

static void as_rule_sums(sum value, double *sums) {
    sums[SP_COUNT] = value.count, sums[SP_GRADIENT] = value.gradient, sums[SP_HESSIAN] = value.hessian;
}

/* Unless it standardises, a rule's score rises with the gain alone, so most verdicts follow from earlier ones. */
static void count_root_candidates(grower *tree, sum root, cell_array sums, const candidate_list *list) {
    const sp_rule *rule = tree->job->rule;
    double highest_failed = -INFINITY, lowest_passed = INFINITY, left[SP_N_SUMS] = {0}, right[SP_N_SUMS] = {0};
    int n_passing = 0, n_candidates = 0;
    for (int i = 0; i < list->size; i++) {
        const double gain = list->gains[i];
        n_candidates += gain > -INFINITY;
        n_passing += gain >= lowest_passed;
        if ((gain <= highest_failed) | (gain >= lowest_passed)) continue;
        as_rule_sums(sum_of(tree, cell_at(sums, i)), left);
        as_rule_sums(minus(root, sum_of(tree, cell_at(sums, i))), right);
        const bool passes = sp_root_score(rule, gain, tree->root, left, right) > rule->threshold;
        n_passing += passes;
        if (rule->kind != SP_STANDARDIZED) *(passes ? &lowest_passed : &highest_failed) = gain;
    }
    tree->n_passing += n_passing;
    tree->n_candidates += n_candidates;
}

static void flip(split *by, int bin) { by->set[bin / 8] ^= (uint8_t)(1 << bin % 8); }

static split one_level(double gain, int32_t feature, int bin) {
    split found = {gain, feature, .missing_left = bin == 0};
    flip(&found, bin);
    return found;
}

/* Rows are counted as `n_left` without the missing ones. If there are none, they will follow the larger side. */
static bool missing_goes_left(int direction, int64_t n_left, int64_t n_missing, int64_t n_rows) {
    return n_missing ? direction == MISSING_LEFT : 2 * n_left > n_rows;
}

static split at_threshold(const grower *tree, double gain, int32_t feature, int direction, int bin, int64_t n_left,
                          int64_t n_missing, int64_t n_rows) {
    const int split_bin = n_left + n_missing == n_rows ? layout_of(tree, feature)->size - 1 : bin;
    return (split){gain, feature, (uint8_t)split_bin, missing_goes_left(direction, n_left, n_missing, n_rows)};
}

static split describe(const grower *tree, int64_t n_rows, const candidate_list *list, const candidate_run *run,
                      int position, full_cell left) {
    const double gain = list->gains[run->first + position];
    const int64_t n_left = count_of(left) - (run->direction == MISSING_LEFT ? run->n_missing : 0);
    const int bin = bin_of(list, run, position);
    if (run->direction == ONE_LEVEL) return one_level(gain, run->feature, bin);
    if (!layout_of(tree, run->feature)->categorical)
        return at_threshold(tree, gain, run->feature, run->direction, bin, n_left, run->n_missing, n_rows);
    split found = {gain, run->feature, .missing_left = missing_goes_left(run->direction, n_left, run->n_missing, n_rows)};
    memset(found.set, found.missing_left ? 0xFF : 0, sizeof found.set);
    for (int i = 0; i < run->size; i++)
        if ((i <= position) != found.missing_left) flip(&found, bin_of(list, run, i));
    return found;
}

/* Replaces `best` if the list has a better split, and empties the list. */
static void score_list(grower *tree, int32_t node, const scorer *by, block_cells cells, split *best) {
    candidate_list *list = &cells.space->list;
    const cell_array left = left_sums(list, cells.cells);
    const int64_t winner = find_gains(tree, *by, left, list);
    if (node == 0) count_root_candidates(tree, by->node, left, list);
    if (winner >= 0 && list->gains[winner] >= best->gain) {
        const candidate_run *run = list->runs;
        while (winner >= run->first + run->size) run++;
        if (beats(list->gains[winner], run->feature, best)) {
            *best = describe(tree, tree->nodes[node].n_rows, list, run, (int)winner - run->first, cell_at(left, winner));
            best->left = cell_at(left, winner);
        }
    }
    list->size = list->n_runs = 0;
}

/* Replaces `best` if one of the block's features that the node tries has a better split. */
void sp_search_block(grower *tree, int32_t node, const feature_block *block, block_cells cells, split *best) {
    const scorer by = scorer_for(tree, sum_of(tree, tree->nodes[node].total));
    candidate_list *list = &cells.space->list;
    list->size = list->n_runs = 0;
    if (block->part->kind == FLAGS) {
        for (int32_t first = 0; first < block->part->n_features; first += N_BINS) {
            sp_list_flags(tree, node, block->part, first, cells.cells, list);
            if (list->size >= FULL_LIST) score_list(tree, node, &by, cells, best);
        }
    } else {
        const feature_block tried = sp_tried_features(tree, cells.space, node, block);
        for (int32_t k = 0; k < tried.n_features; k++) {
            sp_list_feature(tree, node, tried.features[k], cells_of(cells, layout_of(tree, tried.features[k])), list);
            if (list->size >= FULL_LIST) score_list(tree, node, &by, cells, best);
        }
    }
    if (list->size) score_list(tree, node, &by, cells, best);
}

/* ---- Oblivious levels ---- */

static int32_t *root_counts(const grower *tree, int32_t feature) {
    return tree->root_counts + first_bin(tree->job->bins, feature);
}

void sp_keep_root_counts(const grower *tree, const feature_block *block, block_cells cells) {
    for (int32_t k = 0; k < block->n_features; k++) {
        const feature_layout *own = layout_of(tree, block->features[k]);
        const cell_array bins = cells_of(cells, own);
        int32_t *counts = root_counts(tree, block->features[k]), running = 0;
        for (int bin = 0; bin < own->size; bin++) counts[bin] = running += (int32_t)count_of(cell_at(bins, bin));
    }
}

/* Adds the gains of the list's candidates, each with `also` on its left. */
SP_VECTORIZED static void add_gains(const grower *tree, scorer by, cell_array left, full_cell also, candidate_list *list,
                                    double *restrict gains) {
    if (left.planes[WIDE]) {
        for (int64_t i = 0; i < list->size; i++) gains[i] += gain_of(&by, sum_of(tree, with(cell_at(left, i), also)), 0, 0);
        return;
    }
    const uint64_t *packed = (const uint64_t *)list->left[PACKED];
    const uint64_t gradient = also.planes[PACKED][0], rest = also.planes[PACKED][1];
    const int64_t size = pad(list, -also.planes[PACKED]);
    for (int64_t i = 0; i < size; i++)
        gains[i] += gain_of(&by, unpacked(&by, packed[2 * i] + gradient, packed[2 * i + 1] + rest), 0, 0);
}

void sp_add_level_gains(const grower *tree, int32_t node, const feature_block *block, block_cells cells) {
    const feature_block tried = sp_tried_features(tree, cells.space, node, block);
    candidate_list *list = &cells.space->list;
    const cell_array left = left_sums(list, cells.cells);
    full_cell total = {0};
    scorer by = {0};
    for (int32_t k = 0; k < tried.n_features; k++) {
        const int32_t feature = tried.features[k];
        const feature_layout *own = layout_of(tree, feature);
        const cell_array bins = cells_of(cells, own);
        if (k == 0) {
            for (int bin = 0; bin < own->size; bin++) total = with(total, cell_at(bins, bin));
            by = scorer_for(tree, sum_of(tree, total));
        }
        if (count_of(total) - count_of(cell_at(bins, own->commonest)) < tree->settings->min_samples_leaf) continue;
        sp_list_every_bin(feature, own, bins, list);
        const int first = own->cell + bin_of(list, list->runs, 0);
        add_gains(tree, by, left, (full_cell){0}, list, cells.space->level_gains[MISSING_RIGHT] + first);
        if (!own->categorical && root_counts(tree, feature)[0])
            add_gains(tree, by, left, cell_at(bins, 0), list, cells.space->level_gains[MISSING_LEFT] + first);
    }
}

static void search_level_thresholds(const grower *tree, const workspace *space, int32_t feature, split *best) {
    const feature_layout *own = layout_of(tree, feature);
    const int32_t *counts = root_counts(tree, feature);
    const int last = own->size - 1;
    for (int direction = MISSING_RIGHT; direction <= (counts[0] > 0); direction++)
        for (int bin = 1; bin <= last; bin++) {
            const double gain = space->level_gains[direction][own->cell + bin];
            if (gain > best->gain)
                *best = at_threshold(tree, gain, feature, direction, bin, counts[bin] - counts[0], counts[0], counts[last]);
        }
}

void sp_search_level_gains(const grower *tree, workspace *space, const feature_block *block, split *best) {
    const feature_block tried = sp_tried_features(tree, space, tree->level_begin, block);
    for (int32_t k = 0; k < tried.n_features; k++) {
        const feature_layout *own = layout_of(tree, tried.features[k]);
        const double *gains = space->level_gains[MISSING_RIGHT] + own->cell;
        if (!own->categorical) search_level_thresholds(tree, space, tried.features[k], best);
        for (int bin = 0; bin < own->size && own->categorical; bin++)
            if (gains[bin] > best->gain) *best = one_level(gains[bin], tried.features[k], bin);
    }
}

/* One node's share of its level's gain, from rows of a proposal's sums. */
double sp_level_gain(const grower *tree, const double *node, const double *left) {
    const scorer by = scorer_for(tree, (sum){node[SP_GRADIENT], node[SP_HESSIAN], node[SP_COUNT]});
    return gain_of(&by, (sum){left[SP_GRADIENT], left[SP_HESSIAN], left[SP_COUNT]}, 0, 0);
}
