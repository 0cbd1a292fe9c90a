#include "trainer/oblivious.h"

#include "common/vector.h"
#include "trainer/candidates.h"
#include "trainer/gains.h"
#include "trainer/sampling.h"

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

void sp_clear_level_gains(workspace *space, int32_t n_cells) {
    for (int direction = MISSING_RIGHT; direction <= MISSING_LEFT; direction++)
        memset(space->level_gains[direction], 0, (size_t)n_cells * sizeof(double));
}

static inline double gain_if_allowed(const scorer *by, sum left, int direction) {
    return runs_against(by, left, direction) ? 0 : gain_of(by, left, 0, 0);
}

/* Adds the gains of the list's candidates, each with `also` on its left. */
SP_VECTORIZED static void add_gains(const grower *tree, scorer by, cell_array left, full_cell also, int direction,
                                    candidate_list *list, double *restrict gains) {
    if (left.planes[WIDE]) {
        for (int64_t i = 0; i < list->size; i++)
            gains[i] += gain_if_allowed(&by, sum_of(tree, with(cell_at(left, i), also)), direction);
        return;
    }
    const uint64_t *packed = (const uint64_t *)list->left[PACKED];
    const uint64_t gradient = sp_first(also.planes[PACKED]), rest = sp_second(also.planes[PACKED]);
    const int64_t size = pad(list, (cell){0 - gradient, 0 - rest});
    if (direction)
        for (int64_t i = 0; i < size; i++)
            gains[i] +=
                gain_if_allowed(&by, unpacked(&by, packed[2 * i] + gradient, packed[2 * i + 1] + rest), direction);
    else
        for (int64_t i = 0; i < size; i++)
            gains[i] += gain_of(&by, unpacked(&by, packed[2 * i] + gradient, packed[2 * i + 1] + rest), 0, 0);
}

SP_VECTORIZED static full_cell sum_cells(cell_array cells, int64_t n_cells) {
    full_cell total = {0};
    for (int plane = 0; plane < count_planes(cells); plane++)
        total.planes[plane] = sum_plane(cells.planes[plane], n_cells);
    if (!cells.planes[WIDE]) total.planes[WIDE] = widened(total.planes[PACKED]);
    return total;
}

void sp_add_level_gains(const grower *tree, const feature_block *tried, block_cells cells) {
    candidate_list *list = &cells.space->list;
    const cell_array left = left_sums(list, cells.cells);
    full_cell total = {0};
    scorer by = {0};
    for (int32_t k = 0; k < tried->n_features; k++) {
        const int32_t feature = tried->features[k];
        const feature_layout *own = layout_of(tree, feature);
        const cell_array bins = cells_of(cells, own);
        if (k == 0) {
            total = sum_cells(bins, own->size);
            by = scorer_for(tree, sum_of(tree, total));
        }
        if (count_of(total) - count_of(cell_at(bins, own->commonest)) < tree->settings->min_samples_leaf) continue;
        const bool has_missing = root_counts(tree, feature)[0];
        sp_list_for_level(tree, feature, has_missing, bins, list);
        const int first = own->cell, direction = direction_of(tree, feature);
        add_gains(tree, by, left, (full_cell){0}, direction, list, cells.space->level_gains[MISSING_RIGHT] + first);
        if (!own->categorical && has_missing)
            add_gains(tree, by, left, cell_at(bins, 0), direction, list,
                      cells.space->level_gains[MISSING_LEFT] + first);
    }
}

/* The first place of the highest gain, or 0 if none is positive. Positive doubles order as their bits do. */
SP_VECTORIZED static int find_highest(const double *gains, int64_t size) {
    int64_t highest = 0, first = size;
    for (int64_t i = 0; i < size; i++) highest = larger(highest, bits_of(gains[i]));
    for (int64_t i = 0; i < size; i++) first = smaller(first, bits_of(gains[i]) == highest ? i : size);
    return highest ? (int)first : 0;
}

void sp_search_level_gains(const grower *tree, workspace *space, const feature_block *block, split *best) {
    const feature_block tried = sp_tried_features(tree, space, tree->level_begin, block);
    for (int32_t k = 0; k < tried.n_features; k++) {
        const int32_t feature = tried.features[k], *counts = root_counts(tree, feature);
        const feature_layout *own = layout_of(tree, feature);
        for (int direction = MISSING_RIGHT; direction <= (!own->categorical && counts[0]); direction++) {
            const double *gains = space->level_gains[direction] + own->cell;
            const int position = find_highest(gains, own->size);
            if (!beats(gains[position], feature, best)) continue;
            const int bin =
                (int)smaller(first_threshold(tree, tree->level_begin, feature) + position * own->stride, own->size - 1);
            *best = own->categorical ? one_level(gains[position], feature, position)
                                     : at_threshold(tree, gains[position], feature, direction, bin,
                                                    counts[bin] - counts[0], counts[0], counts[own->size - 1]);
        }
    }
}

double sp_level_gain(const grower *tree, int32_t feature, const double *node, const double *left) {
    const scorer by = scorer_for(tree, (sum){node[SP_GRADIENT], node[SP_HESSIAN], node[SP_COUNT]});
    return gain_if_allowed(&by, (sum){left[SP_GRADIENT], left[SP_HESSIAN], left[SP_COUNT]},
                           direction_of(tree, feature));
}
