#include "trainer/splitting.h"

#include <math.h>

#include "common/vector.h"
#include "trainer/candidates.h"
#include "trainer/gains.h"

/* An infinite penalty rules a candidate out. */
static void apply_directions(const grower *tree, const scorer *by, cell_array left, candidate_list *list) {
    for (const candidate_run *run = list->runs; run < list->runs + list->n_runs; run++) {
        const int direction = direction_of(tree, run->feature);
        for (int i = run->first; direction && i < run->first + run->size; i++)
            list->penalties[i] = runs_against(by, sum_of(tree, cell_at(left, i)), direction) ? INFINITY : 0;
    }
}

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
            list->gains[i] =
                gain_of(&by, unpacked(&by, packed[2 * i], packed[2 * i + 1]), list->penalties[i], -INFINITY);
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
SP_VECTORIZED static void count_root_candidates(grower *tree, sum root, cell_array sums, workspace *space) {
    const sp_rule *rule = tree->job->rule;
    const double *gains = space->list.gains, failed = space->highest_failed, passed = space->lowest_passed;
    int64_t n_passing = 0, n_candidates = 0, n_open = 0;
    for (int64_t i = 0; i < space->list.size; i++)
        n_candidates += gains[i] > -INFINITY, n_passing += gains[i] >= passed,
            n_open += (gains[i] > failed) & (gains[i] < passed);
    for (int64_t i = 0; n_open; i++) {
        if (!((gains[i] > failed) & (gains[i] < passed))) continue;
        n_open--;
        bool passes = gains[i] >= space->lowest_passed;
        if (!passes && gains[i] > space->highest_failed) {
            double left[SP_N_SUMS] = {0}, right[SP_N_SUMS] = {0};
            as_rule_sums(sum_of(tree, cell_at(sums, i)), left);
            as_rule_sums(minus(root, sum_of(tree, cell_at(sums, i))), right);
            passes = sp_root_score(rule, gains[i], tree->root, left, right) > rule->threshold;
            if (rule->kind != SP_STANDARDIZED) *(passes ? &space->lowest_passed : &space->highest_failed) = gains[i];
        }
        n_passing += passes;
    }
    tree->n_passing += n_passing;
    tree->n_candidates += n_candidates;
}

static split describe(const grower *tree, int64_t n_rows, const candidate_list *list, const candidate_run *run,
                      int position, full_cell left) {
    const double gain = list->gains[run->first + position];
    const int64_t n_left = count_of(left) - (run->direction == MISSING_LEFT ? run->n_missing : 0);
    const int bin = bin_of(list, run, position);
    if (run->direction == ONE_LEVEL) return one_level(gain, run->feature, bin);
    if (!layout_of(tree, run->feature)->categorical)
        return at_threshold(tree, gain, run->feature, run->direction, bin, n_left, run->n_missing, n_rows);
    split found = {gain, run->feature,
                   .missing_left = missing_goes_left(run->direction, n_left, run->n_missing, n_rows)};
    memset(found.set, found.missing_left ? 0xFF : 0, sizeof found.set);
    for (int i = 0; i < run->size; i++)
        if ((i <= position) != found.missing_left) flip(&found, bin_of(list, run, i));
    return found;
}

/* Replaces `best` if the list has a better split, and empties the list. */
static void score_list(grower *tree, int32_t node, const scorer *by, block_cells cells, split *best) {
    candidate_list *list = &cells.space->list;
    const cell_array left = left_sums(list, cells.cells);
    if (tree->job->constraints.directions) apply_directions(tree, by, left, list);
    const int64_t winner = find_gains(tree, *by, left, list);
    if (node == 0) count_root_candidates(tree, by->node, left, cells.space);
    if (winner >= 0 && list->gains[winner] >= best->gain) {
        const candidate_run *run = list->runs;
        while (winner >= run->first + run->size) run++;
        if (beats(list->gains[winner], run->feature, best)) {
            *best =
                describe(tree, tree->nodes[node].n_rows, list, run, (int)winner - run->first, cell_at(left, winner));
            best->left = cell_at(left, winner);
        }
    }
    list->size = list->n_runs = 0;
}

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
        for (int32_t k = 0; k < block->n_features; k++) {
            sp_list_feature(tree, node, block->features[k], cells_of(cells, layout_of(tree, block->features[k])), list);
            if (list->size >= FULL_LIST) score_list(tree, node, &by, cells, best);
        }
    }
    if (list->size) score_list(tree, node, &by, cells, best);
}

void sp_offer_split(grower *tree, int32_t node, const split *found) {
    if (!(found->gain > 0)) return;
    split *best = &tree->nodes[node].best;
    const bool is_shared = sp_pool_size(tree->pool) > 1;
    if (is_shared) sp_lock_acquire(tree->locks + node % N_LOCKS);
    if (beats(found->gain, found->feature, best)) *best = *found;
    if (is_shared) sp_lock_release(tree->locks + node % N_LOCKS);
}
