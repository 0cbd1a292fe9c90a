/* The best split of one feature: the copy of trainer/_numpy_splitting.py. */
#include <math.h>

#include "common/vector.h"
#include "core/hash.h"
#include "trainer/grower.h"

typedef struct {
    double gradient, hessian, count;
} sum;

/* All that the gain of a candidate needs, besides its left side. */
typedef struct {
    sum node;
    double l2, min_count, min_hessian, bar;
} scorer;

/* Room for running sums that were thinned, reordered or taken apart. */
typedef struct {
    double sums[3 * N_BINS];
    uint8_t bins[N_BINS];
} rearranged;

typedef struct {
    int direction, position;
} choice;

static sum sum_at(running_sums sums, int position) {
    return (sum){sums.gradient[position], sums.hessian[position], sums.count[position]};
}

static void put(running_sums sums, int position, sum value) {
    sums.gradient[position] = value.gradient, sums.hessian[position] = value.hessian, sums.count[position] = value.count;
}

static sum plus(sum a, sum b) { return (sum){a.gradient + b.gradient, a.hessian + b.hessian, a.count + b.count}; }
static sum minus(sum a, sum b) { return (sum){a.gradient - b.gradient, a.hessian - b.hessian, a.count - b.count}; }

static scorer scorer_for(const grower *tree, sum node, int n_levels) {
    const sp_tree_settings *settings = tree->settings;
    const double penalty = settings->category_penalty * tree->dispersion * (double)larger(n_levels - 2, 0);
    const double parent = node.gradient * node.gradient / (node.hessian + settings->l2);
    return (scorer){node, settings->l2, settings->min_samples_leaf, tree->min_hessian,
                    parent * settings->parent_margin + penalty};
}

static inline double gain_of(const scorer *by, sum left, double if_too_small) {
    const sum right = minus(by->node, left);
    const double left_weight = left.hessian + by->l2, right_weight = right.hessian + by->l2;
    const double score = (left.gradient * left.gradient * right_weight + right.gradient * right.gradient * left_weight) /
                         (left_weight * right_weight);
    const double count = left.count < right.count ? left.count : right.count;
    const double hessian = left.hessian < right.hessian ? left.hessian : right.hessian;
    return (count >= by->min_count) & (hessian >= by->min_hessian) ? score - by->bar : if_too_small;
}

/* Returns the highest gain, or 0. Positive doubles order as their bits do, whose maximum can be vectorised. */
SP_VECTORIZED static double find_gains(scorer by, running_sums sums, sum without, double *restrict gains) {
    int64_t highest = 0;
    for (int i = 0; i < sums.size; i++) {
        gains[i] = gain_of(&by, minus(sum_at(sums, i), without), -INFINITY);
        highest = larger(highest, bits_of(gains[i]));
    }
    return from_bits((uint64_t)highest);
}

SP_VECTORIZED static void add_gains(scorer by, running_sums sums, sum without, double *restrict gains) {
    for (int i = 0; i < sums.size; i++) gains[i] += gain_of(&by, minus(sum_at(sums, i), without), 0);
}

static void as_rule_sums(sum value, double *sums) {
    sums[SP_COUNT] = value.count, sums[SP_GRADIENT] = value.gradient, sums[SP_HESSIAN] = value.hessian;
}

/* Unless it standardises, a rule's score rises with the gain alone, so most verdicts follow from earlier ones. */
static void count_root_candidates(grower *tree, const scorer *by, running_sums sums, sum without, const double *gains,
                                  int first) {
    const sp_rule *rule = tree->job->rule;
    double highest_failed = -INFINITY, lowest_passed = INFINITY, left[SP_N_SUMS] = {0}, right[SP_N_SUMS] = {0};
    int n_passing = 0, n_candidates = 0;
    for (int i = first; i < sums.size; i++) {
        n_candidates += gains[i] > -INFINITY;
        n_passing += gains[i] >= lowest_passed;
        if (gains[i] <= highest_failed || gains[i] >= lowest_passed) continue;
        as_rule_sums(minus(sum_at(sums, i), without), left);
        as_rule_sums(minus(by->node, minus(sum_at(sums, i), without)), right);
        const bool passes = sp_root_score(rule, gains[i], tree->root, left, right) > rule->state[SP_THRESHOLD];
        n_passing += passes;
        if (rule->kind != SP_STANDARDIZED) *(passes ? &lowest_passed : &highest_failed) = gains[i];
    }
    tree->n_passing += n_passing;
    tree->n_candidates += n_candidates;
}

/* Returns the first position, from `first` on, that beats the best split so far; or -1. */
static int scan(grower *tree, int32_t node, const scorer *by, running_sums sums, sum without, int first, split *best) {
    double gains[N_BINS];
    const running_sums rest = {sums.size - first, sums.gradient + first, sums.hessian + first, sums.count + first};
    const double highest = find_gains(*by, rest, without, gains + first);
    if (node == 0) count_root_candidates(tree, by, sums, without, gains, first);
    if (highest <= best->gain) return -1;
    int position = first;
    while (gains[position] != highest) position++;
    best->gain = highest;
    best->left_hessian = sums.hessian[position] - without.hessian;
    return position;
}

/* Positions 1 to p go left, and position 0 goes either way. */
static choice scan_in_order(grower *tree, int32_t node, running_sums sums, int n_levels, split *best) {
    const scorer by = scorer_for(tree, sum_at(sums, sums.size - 1), n_levels);
    const int right = scan(tree, node, &by, sums, sum_at(sums, 0), 1, best);
    const int left = sums.count[0] ? scan(tree, node, &by, sums, (sum){0}, 1, best) : -1;
    return left < 0 ? (choice){MISSING_RIGHT, right} : (choice){MISSING_LEFT, left};
}

static bool missing_goes_left(const double *counts, int size, choice chosen) {
    return counts[0] ? chosen.direction == MISSING_LEFT : 2 * counts[chosen.position] > counts[size - 1];
}

/* ---- Thresholds ---- */

static int bin_at(running_sums sums, int position) { return sums.bin ? sums.bin[position] : position; }

static int first_reaching(const double *counts, int size, double count) {
    int at = 0;
    for (; size > 1; size -= size / 2) at += counts[at + size / 2 - 1] < count ? size / 2 : 0;
    return at;
}

/* The lowest bin that a node tries as a threshold; the others follow at the stride. */
static int first_tried(const grower *tree, uint32_t node_key, int32_t feature, running_sums sums) {
    const double missing = sums.count[0], all = sums.count[sums.size - 1];
    uint32_t lowest = 0, highest = 0;
    if (all > missing) {
        lowest = (uint32_t)bin_at(sums, sums.bin ? 1 : first_reaching(sums.count, sums.size, missing + 1));
        highest = (uint32_t)bin_at(sums, sums.bin ? sums.size - 1 : first_reaching(sums.count, sums.size, all));
    }
    const uint32_t stride = (uint32_t)tree->settings->stride;
    const uint32_t anchor = lowest + sp_draw(node_key, (uint32_t)feature) % (uint32_t)larger(highest - lowest, 1);
    return (int)((anchor + stride - 1) % stride + 1);
}

/* Keeps bin 0, the thresholds that are tried, and the total. */
static running_sums thin(const grower *tree, int32_t node, int32_t feature, running_sums sums, rearranged *room) {
    const int stride = tree->settings->stride, first = first_tried(tree, tree->nodes[node].key, feature, sums);
    running_sums kept = sums_at(room->sums, N_BINS);
    put(kept, 0, sum_at(sums, 0));
    int size = 1;
    if (sums.bin) {
        const uint32_t inverse = (1u << 20) / (uint32_t)stride + 1; /* divides exactly, for numbers this small */
        for (int i = 1; i < sums.size - 1; i++) {
            const int tried = first + stride * (int)((uint32_t)(sums.bin[i] - first + stride - 1) * inverse >> 20);
            put(kept, size, sum_at(sums, i));
            room->bins[size] = (uint8_t)tried;
            size += tried < sums.bin[i + 1];
        }
    } else {
        for (int bin = first; bin < sums.size - 1; bin += stride) {
            put(kept, size, sum_at(sums, bin));
            room->bins[size++] = (uint8_t)bin;
        }
    }
    put(kept, size, sum_at(sums, sums.size - 1));
    kept.size = size + 1, kept.bin = room->bins;
    return kept;
}

static void set_threshold(const grower *tree, int32_t feature, running_sums sums, choice chosen, split *best) {
    const bool all_values_left = sums.count[chosen.position] == sums.count[sums.size - 1];
    best->feature = feature;
    best->split_bin = (uint8_t)(all_values_left ? count_bins(tree->job->bins, feature) - 1 : bin_at(sums, chosen.position));
    best->missing_left = missing_goes_left(sums.count, sums.size, chosen);
}

static void search_thresholds(grower *tree, int32_t node, int32_t feature, running_sums sums, split *best) {
    rearranged room;
    if (tree->settings->stride > 1) sums = thin(tree, node, feature, sums, &room);
    const choice chosen = scan_in_order(tree, node, sums, 0, best);
    if (chosen.position >= 0) set_threshold(tree, feature, sums, chosen, best);
}

/* ---- Categories ---- */

static running_sums take_apart(running_sums sums, rearranged *room) {
    const running_sums single = sums_at(room->sums, sums.size);
    put(single, 0, sum_at(sums, 0));
    for (int bin = 1; bin < sums.size; bin++) put(single, bin, minus(sum_at(sums, bin), sum_at(sums, bin - 1)));
    return single;
}

static void set_one_level(int32_t feature, int bin, split *best) {
    best->feature = feature, best->split_bin = 0, best->missing_left = bin == 0;
    memset(best->set, 0, sizeof best->set);
    best->set[bin / 8] = (uint8_t)(1 << bin % 8);
}

static void search_one_against_rest(grower *tree, int32_t node, int32_t feature, running_sums sums, split *best) {
    rearranged room;
    const scorer by = scorer_for(tree, sum_at(sums, sums.size - 1), 0);
    const int bin = scan(tree, node, &by, take_apart(sums, &room), (sum){0}, 0, best);
    if (bin >= 0) set_one_level(feature, bin, best);
}

/* A stable sort by counting, for each key, those that come before it: quadratic, but it never branches. */
SP_VECTORIZED static void sort_levels(int n_levels, const double *means, const uint8_t *levels, uint8_t *sorted) {
    for (int i = 0; i < n_levels; i++) {
        int64_t rank = 0;
        for (int64_t j = 0; j < n_levels; j++) rank += (means[j] < means[i]) | ((means[j] == means[i]) & (j < i));
        sorted[rank] = levels[i];
    }
}

static running_sums order_levels(const grower *tree, running_sums sums, rearranged *room) {
    const sum node = sum_at(sums, sums.size - 1);
    const double smoothing = tree->settings->category_smoothing, pull = smoothing * (node.gradient / node.hessian);
    double means[N_BINS];
    uint8_t levels[N_BINS];
    int n_levels = 0;
    for (int bin = 1; bin < sums.size; bin++) {
        const sum level = minus(sum_at(sums, bin), sum_at(sums, bin - 1));
        means[n_levels] = (level.gradient + pull) / (level.hessian + smoothing);
        levels[n_levels] = (uint8_t)bin;
        n_levels += (level.count >= tree->settings->min_category_rows) & (level.hessian > 0);
    }
    if (n_levels) sort_levels(n_levels, means, levels, room->bins + 1);
    running_sums ordered = sums_at(room->sums, n_levels + 1);
    sum running = node; /* what is left when every level is taken off is the pool */
    for (int position = n_levels; position > 0; position--) {
        put(ordered, position, running);
        running = plus(minus(running, sum_at(sums, room->bins[position])), sum_at(sums, room->bins[position] - 1));
    }
    put(ordered, 0, running);
    ordered.bin = room->bins;
    return ordered;
}

static void search_sorted_levels(grower *tree, int32_t node, int32_t feature, running_sums sums, split *best) {
    rearranged room;
    sums = order_levels(tree, sums, &room);
    const choice chosen = scan_in_order(tree, node, sums, sums.size - 1, best);
    if (chosen.position < 0) return;
    best->feature = feature, best->split_bin = 0;
    best->missing_left = missing_goes_left(sums.count, sums.size, chosen);
    memset(best->set, best->missing_left ? 0xFF : 0, sizeof best->set);
    for (int position = 1; position < sums.size; position++)
        if ((position <= chosen.position) != best->missing_left)
            best->set[sums.bin[position] / 8] ^= (uint8_t)(1 << sums.bin[position] % 8);
}

/* Replaces `best` if the feature has a better split. The node's hessian must be positive. */
void sp_search_feature(grower *tree, int32_t node, int32_t feature, running_sums sums, split *best) {
    if (!tree->job->bins->categorical[feature])
        search_thresholds(tree, node, feature, sums, best);
    else if (tree->settings->oblivious || sums.size - 1 <= tree->settings->max_onehot)
        search_one_against_rest(tree, node, feature, sums, best);
    else
        search_sorted_levels(tree, node, feature, sums, best);
}

/* ---- Oblivious levels ---- */

static running_sums root_counts(const grower *tree, int32_t feature) {
    const sp_bins *bins = tree->job->bins;
    return (running_sums){.size = count_bins(bins, feature), .count = tree->root_counts + first_bin(bins, feature)};
}

void sp_add_level_gains(const grower *tree, int32_t feature, running_sums sums, double gains[2][N_BINS]) {
    const scorer by = scorer_for(tree, sum_at(sums, sums.size - 1), 0);
    if (tree->job->bins->categorical[feature]) {
        rearranged room;
        add_gains(by, take_apart(sums, &room), (sum){0}, gains[MISSING_RIGHT]);
        return;
    }
    add_gains(by, sums, sum_at(sums, 0), gains[MISSING_RIGHT]);
    if (root_counts(tree, feature).count[0]) add_gains(by, sums, (sum){0}, gains[MISSING_LEFT]);
}

void sp_search_level_gains(const grower *tree, int32_t feature, double gains[2][N_BINS], split *best) {
    const running_sums root = root_counts(tree, feature);
    if (tree->job->bins->categorical[feature]) {
        for (int bin = 0; bin < root.size; bin++)
            if (gains[MISSING_RIGHT][bin] > best->gain)
                best->gain = gains[MISSING_RIGHT][bin], set_one_level(feature, bin, best);
        return;
    }
    const int first = first_tried(tree, tree->nodes[tree->level_begin].key, feature, root), last = root.size - 1;
    for (int direction = MISSING_RIGHT; direction <= (root.count[0] > 0); direction++)
        for (int step = first, bin = 0; bin < last; step += tree->settings->stride) {
            bin = (int)smaller(step, last);
            if (gains[direction][bin] <= best->gain) continue;
            best->gain = gains[direction][bin];
            set_threshold(tree, feature, root, (choice){direction, bin}, best);
        }
}

/* One node's share of its level's gain, from rows of a proposal's sums. */
double sp_level_gain(const grower *tree, const double *node, const double *left) {
    const scorer by = scorer_for(tree, (sum){node[SP_GRADIENT], node[SP_HESSIAN], node[SP_COUNT]}, 0);
    return gain_of(&by, (sum){left[SP_GRADIENT], left[SP_HESSIAN], left[SP_COUNT]}, 0);
}
