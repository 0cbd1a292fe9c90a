/* These features are searched column by column, for all the nodes of a level at once. A node's cells exist only
 * while it is searched, and only if it holds some of the feature's entries. So time follows the entries. */
#include "trainer/rare.h"

#include "trainer/oblivious.h"
#include "trainer/sampling.h"
#include "trainer/splitting.h"

enum { NONE = -1, TASK_FEATURES = 2048, AHEAD = 16 };

/* A row gets its node's place in the level, or NONE if it is out of the bag or its node is not searched. */
static void label_rows(grower *tree) {
    memset(tree->row_labels, 0xFF, (size_t)tree->job->n_rows * sizeof *tree->row_labels);
    for (int32_t node = tree->level_begin; node < tree->n_nodes; node++) {
        if (!tree->nodes[node].searched) continue;
        const row_label label = {node - tree->level_begin, tree->nodes[node].first_draw,
                                 tree->nodes[node].window_width};

        int64_t gradient = 0, hessian = 0;
        for (int32_t stripe = 0; stripe < tree->data->n_stripes; stripe++) {
            const span part = *span_of(tree, node, stripe);
            for (int32_t i = part.begin[IN_BAG]; i < part.end[IN_BAG]; i++) {
                const int32_t row = tree->rows[i];
                tree->row_labels[row] = label;
                gradient += tree->derivatives[row].gradient, hessian += tree->derivatives[row].hessian;
            }
        }
        tree->nodes[node].total = full_cell_of(gradient, hessian, tree->nodes[node].n_rows);
    }
}

/* Lists the entries whose nodes have drawn the feature, without a branch, and returns their number. */
static int32_t find_tried_entries(const grower *tree, const column *values, uint32_t draw, int32_t *restrict entries) {
    int32_t n_found = 0;
    for (int32_t entry = 0; entry < values->n_entries; entry++) {
        const row_label label = tree->row_labels[values->rows[entry]];
        entries[n_found] = entry;
        n_found += (label.place != NONE) & (draw - label.first_draw <= label.window_width);
    }
    return n_found;
}

/* Links those entries into a chain for each node, and returns how many nodes have one. They are listed in order. */
static int32_t chain_entries(const grower *tree, workspace *space, const column *values, int32_t n_entries) {
    int32_t n_touched = 0;
    for (int32_t i = 0; i < n_entries; i++) {
        const int32_t entry = space->tried_entries[i], place = tree->row_labels[values->rows[entry]].place;
        entry_chain *chain = space->chains + place;
        if (!chain->length++) {
            int32_t at = n_touched++;
            for (; at && space->touched[at - 1] > place; at--) space->touched[at] = space->touched[at - 1];
            space->touched[at] = place;
        }
        space->previous_entries[entry] = chain->last, chain->last = entry;
    }
    return n_touched;
}

static block_cells fill_cells(const grower *tree, workspace *space, int32_t node, const column *values,
                              entry_chain chain) {
    const cell_array cells = {{space->cells, tree->nodes[node].n_rows > MAX_CELL_ROWS ? space->cells + N_BINS : NULL}};
    full_cell rest = tree->nodes[node].total;
    for (int32_t entry = chain.last; chain.length--; entry = space->previous_entries[entry]) {
        const rounded row = tree->derivatives[values->rows[entry]];
        const full_cell one = full_cell_of(row.gradient, row.hessian, 1);
        const uint8_t bin = entry_bin(values, entry);
        for (int plane = 0; plane < count_planes(cells); plane++)
            cells.planes[plane][bin] = sp_plus(cells.planes[plane][bin], one.planes[plane]);
        rest = without(rest, one);
    }
    for (int plane = 0; plane < count_planes(cells); plane++)
        cells.planes[plane][values->zero_bin] = rest.planes[plane];
    return (block_cells){space, cells, NULL};
}

/* `best` has a split for each node of the level. */
static void search_feature(grower *tree, workspace *space, int64_t index, split *best) {
    const int32_t *feature = tree->data->layout.rare.features + index;
    const bool shared = shares_one_split(tree), one_window = shared || tree->depth == 0;
    if (!in_tree(tree, *feature) || (one_window && !tries(tree, tree->level_begin, *feature))) return;
    const column values = tree->data->layout.rare_columns[index];
    const int32_t n_entries = find_tried_entries(tree, &values, tree->draws[*feature], space->tried_entries);
    if (n_entries < tree->settings->min_samples_leaf) return;
    const feature_block block = {&tree->data->layout.rare, 1, feature};
    const int32_t n_touched = chain_entries(tree, space, &values, n_entries), size = layout_of(tree, *feature)->size;
    if (shared) sp_clear_level_gains(space, size);
    for (int32_t i = 0; i < n_touched; i++) {
        const int32_t place = space->touched[i], node = tree->level_begin + place;
        const entry_chain chain = space->chains[place];
        space->chains[place].length = 0;
        if (chain.length < tree->settings->min_samples_leaf) continue;
        const block_cells cells = fill_cells(tree, space, node, &values, chain);
        if (shared)
            sp_add_level_gains(tree, &block, cells);
        else if (tries(tree, node, *feature))
            sp_search_block(tree, node, &block, cells, best + place);
        for (int plane = 0; plane < count_planes(cells.cells); plane++)
            memset(cells.cells.planes[plane], 0, (size_t)size * sizeof(cell));
    }
    if (shared) sp_search_level_gains(tree, space, &block, best);
}

static void search_some(void *context, int64_t task, int thread) {
    grower *tree = context;
    workspace *space = tree->workspaces + thread;
    const tile *rare = &tree->data->layout.rare;
    const int64_t end = smaller((task + 1) * TASK_FEATURES, rare->n_features);
    for (int64_t k = task * TASK_FEATURES; k < end && !tree->data->status; k++) {
        const int32_t ahead = rare->features[smaller(k + AHEAD, end - 1)];
        sp_prefetch(tree->draws + ahead), sp_prefetch(layout_of(tree, ahead));
        search_feature(tree, space, k, space->level_best);
    }
}

void sp_search_rare_features(grower *tree) {
    const int32_t n_features = tree->data->layout.rare.n_features;
    if (!n_features) return;
    label_rows(tree);
    const int32_t width = shares_one_split(tree) ? 1 : tree->n_nodes - tree->level_begin;
    const workspace *end = tree->workspaces + sp_pool_size(tree->pool);
    for (const workspace *space = tree->workspaces; space < end; space++)
        for (int32_t place = 0; place < width; place++)
            space->level_best[place] = tree->nodes[tree->level_begin + place].best;
    sp_pool_run(tree->pool, search_some, tree, ceiling_ratio(n_features, TASK_FEATURES));
    for (const workspace *space = tree->workspaces; space < end; space++)
        for (int32_t place = 0; place < width; place++)
            sp_offer_split(tree, tree->level_begin + place, space->level_best + place);
}
