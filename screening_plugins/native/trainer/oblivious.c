#include "trainer/oblivious.h"

#include "common/vector.h"
#include "trainer/candidates.h"
#include "trainer/gains.h"
#include "trainer/peers.h"
#include "trainer/sampling.h"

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

        sp_list_for_level(tree, feature, bins, list);
        const int first = own->cell, direction = direction_of(tree, feature);
        add_gains(tree, by, left, (full_cell){0}, direction, list, cells.space->level_gains[MISSING_RIGHT] + first);
        if (!own->categorical && own->has_missing)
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
        const int32_t feature = tried.features[k];
        const feature_layout *own = layout_of(tree, feature);
        for (int direction = MISSING_RIGHT; direction <= (!own->categorical && own->has_missing); direction++) {
            const double *gains = space->level_gains[direction] + own->cell;
            const int position = find_highest(gains, own->size);
            if (!beats(gains[position], feature, best)) continue;
            const int bin =
                (int)smaller(first_threshold(tree, tree->level_begin, feature) + position * own->stride, own->size - 1);
            *best = own->categorical ? one_level(gains[position], feature, position)
                                     : (split){gains[position], feature, (uint8_t)bin, direction == MISSING_LEFT};
        }
    }
}

SP_VECTORIZED static int32_t count_bag_up_to(const grower *tree, const column *values, uint8_t bin) {
    const uint8_t *in_bag = tree->data->in_bag, *bins = values->dense;
    const int32_t n_rows = tree->job->n_rows;
    int32_t n_below = 0, n_zeros = tree->nodes->n_rows;
    if (bins) {
        for (int64_t row = 0; row < n_rows; row++) n_below += in_bag[row] & (bins[row] <= bin);
        return n_below;
    }
    for (int32_t entry = 0; entry < values->n_entries; entry++) {
        n_below += in_bag[values->rows[entry]] & (entry_bin(values, entry) <= bin);
        n_zeros -= in_bag[values->rows[entry]];
    }
    return n_below + (values->zero_bin <= bin ? n_zeros : 0);
}

/* Only the winner's rows are counted, to settle its threshold and where missing values go. */
void sp_share_level_split(grower *tree) {
    split best = tree->nodes[tree->level_begin].best;
    if (best.split_bin) {
        const column values = column_of(tree->job->rows, best.feature);
        int64_t counts[] = {layout_of(tree, best.feature)->has_missing ? count_bag_up_to(tree, &values, 0) : 0,
                            count_bag_up_to(tree, &values, best.split_bin)};
        sp_combine(tree->data, counts, 2, SP_ADD_INTEGERS);
        const int32_t n_missing = (int32_t)counts[0], n_left = (int32_t)(counts[1] - counts[0]);
        best = at_threshold(tree, best.gain, best.feature, best.missing_left ? MISSING_LEFT : MISSING_RIGHT,
                            best.split_bin, n_left, n_missing, tree->nodes->n_rows);
    }
    for (int32_t node = tree->level_begin; node < tree->n_nodes; node++) tree->nodes[node].best = best;
}

double sp_level_gain(const grower *tree, int32_t feature, const double *node, const double *left) {
    const scorer by = scorer_for(tree, (sum){node[SP_GRADIENT], node[SP_HESSIAN], node[SP_COUNT]});
    return gain_if_allowed(&by, (sum){left[SP_GRADIENT], left[SP_HESSIAN], left[SP_COUNT]},
                           direction_of(tree, feature));
}
