/* Plans which histograms to build, builds and searches them. All sums are exact, so the plan and the number of
 * threads change the time and nothing else. */
#include "trainer/level.h"

#include "trainer/histogram.h"
#include "trainer/oblivious.h"
#include "trainer/peers.h"
#include "trainer/rare.h"
#include "trainer/sampling.h"
#include "trainer/splitting.h"

enum { PIECES_PER_THREAD = 2, WAVE_BYTES = 16 << 20 };

/* ---- Kept histograms ---- */

/* Searches read a little past the last cell. */
size_t sp_histogram_bytes(const grower *tree) {
    const sp_peers *peers = tree->job->peers;
    const size_t n_planes = (peers ? peers->n_rows : tree->job->n_rows) > MAX_CELL_ROWS ? 2 : 1;
    return (n_planes * (size_t)tree->data->layout.n_cells + LIST_PADDING) * sizeof(cell);
}

static cell *take_histogram(grower *tree) {
    cell *histogram = tree->free_histograms;
    if (histogram)
        memcpy(&tree->free_histograms, histogram, sizeof histogram);
    else if (!(histogram = sp_aligned_alloc(LINE_CELLS * sizeof(cell), sp_histogram_bytes(tree))))
        tree->data->status = SP_TRAINER_NO_MEMORY;
    tree->n_histograms += histogram != NULL;
    return histogram;
}

void sp_release_histogram(grower *tree, int32_t node) {
    cell *histogram = tree->nodes[node].histogram;
    if (!histogram) return;
    memcpy(histogram, &tree->free_histograms, sizeof histogram);
    tree->free_histograms = histogram;
    tree->nodes[node].histogram = NULL;
    tree->n_histograms--;
}

static block_cells kept_cells(const grower *tree, workspace *space, int32_t node, const feature_block *block) {
    cell *packed = tree->nodes[node].histogram + block->part->first_cell;
    const bool wide = tree->nodes[node].n_rows > MAX_CELL_ROWS;
    return (block_cells){space, {{packed, wide ? packed + tree->data->layout.n_cells : NULL}}, NULL};
}

/* ---- The plan ---- */

/* Subtraction reads only the smaller child's rows, but for every feature, tried or not, and moves every cell. */
static bool subtraction_pays(const grower *tree, double small_rows, double large_rows) {
    return small_rows * tree->row_cost + tree->cell_cost < (small_rows + large_rows) * tree->tried_row_cost;
}

static bool worth_keeping(const grower *tree, const tree_node *node) {
    return node->searched && tree->depth + 1 < tree->settings->max_depth && tree->n_histograms < tree->max_histograms &&
           subtraction_pays(tree, 0.2 * node->n_rows, 0.8 * node->n_rows);
}

static void plan_children(grower *tree, int32_t parent) {
    const int32_t left = tree->left[parent];
    const int32_t small = left + (tree->nodes[left + 1].n_rows < tree->nodes[left].n_rows),
                  large = 2 * left + 1 - small;
    tree_node *nodes = tree->nodes;
    if (nodes[parent].histogram && (nodes[large].searched || nodes[small].searched) &&
        subtraction_pays(tree, nodes[small].n_rows, nodes[large].n_rows)) {
        nodes[large].histogram = nodes[parent].histogram, nodes[parent].histogram = NULL;
        if (worth_keeping(tree, nodes + small)) nodes[small].histogram = take_histogram(tree);
        tree->builds[tree->n_builds++] = (build){small, large, true};
        return;
    }
    sp_release_histogram(tree, parent);
    for (int32_t child = left; child <= left + 1; child++)
        if (nodes[child].searched) tree->builds[tree->n_builds++] = (build){child, LEAF, false};
}

static void plan_builds(grower *tree) {
    tree->builds = tree->planned, tree->n_builds = 0;
    if (tree->depth == 0 && tree->nodes->searched) {
        if (worth_keeping(tree, tree->nodes)) tree->nodes->histogram = take_histogram(tree);
        tree->builds[tree->n_builds++] = (build){0, LEAF, tree->nodes->histogram != NULL};
    }
    /* Breadth first, the parents of this level are the last nodes before it that have children. */
    int32_t parent = tree->level_begin;
    while (parent > 0 && (tree->left[parent - 1] == LEAF || tree->left[parent - 1] >= tree->level_begin)) parent--;
    for (; parent < tree->level_begin; parent++)
        if (tree->left[parent] != LEAF) plan_children(tree, parent);
}

/* A build is cut into pieces if it would overflow the cells, leave other threads idle, or be added to peers'. */
static void plan_pieces(grower *tree) {
    int64_t n_rows = 0, piece_rows = MAX_CELL_ROWS;
    for (int32_t i = 0; i < tree->n_builds; i++) n_rows += count_own_rows(tree, tree->builds[i].node);
    const int n_threads = sp_pool_size(tree->pool);
    if (n_threads > 1) {
        const int64_t even_share = ceiling_ratio(n_rows * tree->n_blocks, n_threads * PIECES_PER_THREAD);
        piece_rows = smaller(larger(even_share, MIN_PIECE_ROWS), MAX_CELL_ROWS);
    }
    tree->n_pieces = 0;
    for (int32_t i = 0; i < tree->n_builds; i++) {
        tree_node *node = tree->nodes + tree->builds[i].node;
        const int64_t n_own = count_own_rows(tree, tree->builds[i].node);
        if (n_own <= piece_rows && !tree->job->peers) continue;
        if (!node->histogram && !(node->histogram = take_histogram(tree))) return;
        const size_t one_plane = (size_t)tree->data->layout.n_cells * sizeof(cell);
        memset(node->histogram, 0, node->n_rows > MAX_CELL_ROWS ? sp_histogram_bytes(tree) : one_plane);
        tree->builds[i].in_pieces = true;
        const int64_t n = ceiling_ratio(n_own, piece_rows);
        for (int64_t k = 0; k < n; k++)
            tree->pieces[tree->n_pieces++] = (piece){i, (int32_t)(n_own * k / n), (int32_t)(n_own * (k + 1) / n)};
    }
}

/* ---- The work ---- */

static feature_block features_to_build(const grower *tree, workspace *space, const build *task,
                                       const feature_block *all) {
    return task->all_features || all->part->kind != DENSE ? *all : sp_tried_features(tree, space, task->node, all);
}

static void build_piece(void *context, int64_t index, int thread) {
    grower *tree = context;
    workspace *space = tree->workspaces + thread;
    const piece *part = tree->pieces + index / tree->n_blocks;
    const build *task = tree->builds + part->build;
    const feature_block block = features_to_build(tree, space, task, tree->blocks + index % tree->n_blocks);
    if (!block.n_features || tree->data->status) return;
    const block_cells filled = sp_fill_cells(tree, space, &block, task->node, part->begin, part->end);
    sp_lock *lock = tree->locks + index % tree->n_blocks % N_LOCKS;
    sp_lock_acquire(lock);
    sp_add_cells(tree, &block, kept_cells(tree, space, task->node, &block), filled, ADD);
    sp_lock_release(lock);
    sp_clear_cells(tree, space, &block, task->node);
}

/* Copies the cells that were built to the message, or back. Returns their number, which needs no message. */
static int64_t copy_built_cells(grower *tree, cell *message, bool back) {
    int64_t n_cells = 0;
    for (const build *task = tree->builds; task < tree->builds + tree->n_builds; task++)
        for (const feature_block *all = tree->blocks; all < tree->blocks + tree->n_blocks; all++) {
            const feature_block block = features_to_build(tree, tree->workspaces, task, all);
            const block_cells kept = kept_cells(tree, tree->workspaces, task->node, &block);
            for (int32_t k = 0; k < block.n_features; k++) {
                const feature_layout *own = layout_of(tree, block.features[k]);
                for (int plane = 0; plane < count_planes(kept.cells); plane++, n_cells += own->size) {
                    cell *cells = cells_of(kept, own).planes[plane];
                    if (!message) continue;
                    memcpy(back ? cells : message + n_cells, back ? message + n_cells : cells,
                           own->size * sizeof(cell));
                }
            }
        }
    return n_cells;
}

static void add_peers_cells(grower *tree) {
    if (!tree->job->peers || tree->data->status) return;
    cell *message = sp_message(tree, (size_t)copy_built_cells(tree, NULL, false) * sizeof(cell));
    if (!message) return;
    sp_combine(tree->data, message, 2 * copy_built_cells(tree, message, false), SP_ADD_INTEGERS);
    copy_built_cells(tree, message, true);
}

static void search(grower *tree, int32_t node, const feature_block *block, block_cells cells) {
    if (!tree->nodes[node].searched) return;
    const bool as_it_is = block->features == cells.space->tried || block->part->kind == FLAGS;
    const feature_block tried = as_it_is ? *block : sp_tried_features(tree, cells.space, node, block);
    if (block->part->kind == SPARSE) sp_complete_cells(tree, &tried, cells);
    if (shares_one_split(tree)) {
        sp_add_level_gains(tree, &tried, cells);
        return;
    }
    split best = {0};
    sp_search_block(tree, node, &tried, cells, &best);
    sp_offer_split(tree, node, &best);
}

static void build_and_search(grower *tree, workspace *space, const build *task, const feature_block *all) {
    const feature_block block = features_to_build(tree, space, task, all);
    if (!block.n_features || tree->data->status) return;
    const int32_t node = task->node, sibling = task->sibling;
    const block_cells cells = task->in_pieces ? kept_cells(tree, space, node, &block)
                                              : sp_fill_cells(tree, space, &block, node, 0, tree->nodes[node].n_rows);
    if (!task->in_pieces && tree->nodes[node].histogram)
        sp_add_cells(tree, &block, kept_cells(tree, space, node, &block), cells, COPY);
    if (sibling == LEAF) {
        search(tree, node, &block, cells);
    } else {
        const block_cells rest = kept_cells(tree, space, sibling, &block);
        sp_add_cells(tree, &block, rest, cells, SUBTRACT);
        /* An oblivious level adds its nodes' gains from left to right. */
        search(tree, smaller(node, sibling), &block, node < sibling ? cells : rest);
        search(tree, larger(node, sibling), &block, node < sibling ? rest : cells);
    }
    if (!task->in_pieces) sp_clear_cells(tree, space, &block, node);
}

static void search_one_build(void *context, int64_t index, int thread) {
    grower *tree = context;
    build_and_search(tree, tree->workspaces + thread, tree->builds + index / tree->n_blocks,
                     tree->blocks + index % tree->n_blocks);
}

static void search_all_builds(void *context, int64_t index, int thread) {
    grower *tree = context;
    workspace *space = tree->workspaces + thread;
    const feature_block *block = tree->blocks + index;
    sp_clear_level_gains(space, block->part->n_cells);
    for (int32_t i = 0; i < tree->n_builds; i++) build_and_search(tree, space, tree->builds + i, block);
    split best = {0};
    sp_search_level_gains(tree, space, block, &best);
    sp_offer_split(tree, tree->level_begin, &best);
}

static void search_wave(grower *tree) {
    plan_pieces(tree);
    sp_pool_run(tree->pool, build_piece, tree, (int64_t)tree->n_pieces * tree->n_blocks);
    add_peers_cells(tree);
    if (shares_one_split(tree))
        sp_pool_run(tree->pool, search_all_builds, tree, tree->n_blocks);
    else
        sp_pool_run(tree->pool, search_one_build, tree, (int64_t)tree->n_builds * tree->n_blocks);
    /* A histogram that lacks some features is of no use to the node's children. */
    for (int32_t i = 0; i < tree->n_builds; i++)
        if (!tree->builds[i].all_features || tree->n_histograms > tree->max_histograms)
            sp_release_histogram(tree, tree->builds[i].node);
}

/* Peers hold a histogram for every build until they have added them, so they take a wide level in waves. */
void sp_search_level(grower *tree) {
    plan_builds(tree);
    const build *end = tree->builds + tree->n_builds;
    const bool in_waves = tree->job->peers && !shares_one_split(tree);
    const int64_t most = in_waves ? 1 + WAVE_BYTES / (int64_t)sp_histogram_bytes(tree) : tree->n_builds;
    for (; tree->builds < end; tree->builds += tree->n_builds) {
        tree->n_builds = (int32_t)smaller(end - tree->builds, most);
        search_wave(tree);
    }
    sp_search_rare_features(tree);
    if (shares_one_split(tree)) sp_share_level_split(tree);
}
