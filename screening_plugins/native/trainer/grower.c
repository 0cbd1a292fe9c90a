/* The copy of boosting/engines/_numpy_grower.py. */
#include "trainer/grower.h"

#include <math.h>
#include <stdlib.h>

#include "common/memory.h"
#include "trainer/constraints.h"
#include "trainer/level.h"
#include "trainer/oblivious.h"
#include "trainer/rows.h"
#include "trainer/sampling.h"

static const int64_t HISTOGRAM_BUDGET = 256 << 20; /* bytes kept for subtraction, over all growers */
enum { SMALLEST_PIECE = MIN_PIECE_ROWS / 2 };

/* Each array of a grower, with its length. */
#define GROWER_ARRAYS(X)                                     \
    X(rows, n_rows)                                          \
    X(row_labels, data->layout.rare.n_features ? n_rows : 0) \
    X(draws, n_features)                                     \
    X(bucketed_draws, n_features)                            \
    X(bucket_starts, n_features + 1)                         \
    X(bucket_is_sorted, n_features)                          \
    X(live_groups, n_nodes * job->constraints.n_words)       \
    X(block_features, n_features)                            \
    X(blocks, n_features)                                    \
    X(nodes, n_nodes)                                        \
    X(spans, n_nodes * data->n_stripes)                      \
    X(planned, n_nodes)                                      \
    X(pieces, n_rows / SMALLEST_PIECE + n_nodes)             \
    X(left, n_nodes)                                         \
    X(right, n_nodes)                                        \
    X(origin, n_nodes)                                       \
    X(gain, n_nodes)                                         \
    X(value, n_nodes)                                        \
    X(sums, (SP_N_SUMS * n_nodes))                           \
    X(outputs, n_nodes)                                      \
    X(rho, n_nodes)                                          \
    X(keep, n_nodes)                                         \
    X(scratch, (SP_SCRATCH_PER_NODE * n_nodes))

bool sp_grower_init(grower *tree, training_rows *data, sp_pool *pool, workspace *workspaces, int n_growers) {
    const sp_training_job *job = data->job;
    const int64_t n_rows = job->n_rows, n_features = job->bins->n_features, n_nodes = job->max_nodes;

    tree->data = data, tree->job = job, tree->settings = &job->settings, tree->pool = pool,
    tree->workspaces = workspaces;
    tree->max_histograms = larger(HISTOGRAM_BUDGET / n_growers / (int64_t)sp_histogram_bytes(tree), 1);
    for (int lock = 0; lock < N_LOCKS; lock++) sp_lock_init(tree->locks + lock);
#define ALLOCATE(name, length) \
    if (!(tree->name = calloc((size_t)(length) + 1, sizeof *tree->name))) return false;
    GROWER_ARRAYS(ALLOCATE)
    return (tree->derivatives = sp_scattered_alloc((size_t)n_rows * sizeof *tree->derivatives));
}

void sp_free_histograms(grower *tree) {
    while (tree->free_histograms) {
        cell *histogram = tree->free_histograms;
        memcpy(&tree->free_histograms, histogram, sizeof histogram);
        sp_aligned_free(histogram);
    }
}

void sp_grower_free(grower *tree) {
    if (!tree->data) return;
    sp_free_histograms(tree);
    for (int lock = 0; lock < N_LOCKS; lock++) sp_lock_destroy(tree->locks + lock);
#define FREE(name, length) free(tree->name);
    GROWER_ARRAYS(FREE)
    sp_aligned_free(tree->derivatives), free(tree->message);
}

/* ---- Growing ---- */

static double unit_for(const sp_tree_settings *settings, double largest) {
    int exponent;
    frexp(nextafter(fmax(largest, settings->min_magnitude), 0), &exponent);
    return ldexp(1, exponent - settings->gradient_bits);
}

static void start_tree(grower *tree, const double largest[2]) {
    tree->gradient_unit = unit_for(tree->settings, largest[0]);
    tree->hessian_unit = unit_for(tree->settings, largest[1]);
    tree->min_hessian = fmax(tree->settings->min_hessian, tree->hessian_unit);
    sp_round_derivatives(tree);
    const double *root = tree->root;
    tree->dispersion = root[SP_HESSIAN] ? root[SP_SQUARES] / root[SP_HESSIAN] : 0;
    const totals *bag = &span_of(tree, 0, 0)->sums;
    tree->nodes[0] = (tree_node){
        .n_rows = (int32_t)bag->count, .place = 1, .total = full_cell_of(bag->gradient, bag->hessian, bag->count)};
    tree->level_begin = 0, tree->n_nodes = 1, tree->left[0] = tree->right[0] = LEAF;
    tree->n_passing = 0;
    tree->n_candidates = 0;
    for (int thread = 0; thread < sp_pool_size(tree->pool); thread++)
        tree->workspaces[thread].highest_failed = -INFINITY, tree->workspaces[thread].lowest_passed = INFINITY;
    sp_choose_features(tree);
    sp_start_groups(tree);
}

static void prepare_level(grower *tree) {
    const sp_tree_settings *settings = tree->settings;
    for (tree_node *node = tree->nodes + tree->level_begin; node < tree->nodes + tree->n_nodes; node++) {
        sp_choose_window(tree, node, settings->oblivious ? tree->nodes[tree->level_begin].place : node->place);
        const bool has_total = !settings->oblivious || tree->depth == 0;
        const bool light = has_total && (double)hessian_of(node->total) * tree->hessian_unit < 2 * tree->min_hessian;
        node->searched = node->n_rows >= 2 * settings->min_samples_leaf && !light;
    }
}

static void split_level(grower *tree) {
    int32_t next = tree->n_nodes;
    for (int32_t index = tree->level_begin; index < tree->n_nodes; index++) {
        const tree_node *node = tree->nodes + index;
        if (!(node->best.gain > 0)) {
            sp_release_histogram(tree, index);
            continue;
        }
        tree->left[index] = next, tree->right[index] = next + 1;
        sp_narrow_groups(tree, index);
        const full_cell sides[] = {node->best.left, without(node->total, node->best.left)};
        for (uint32_t side = 0; side < 2; side++, next++) {
            tree->nodes[next] = (tree_node){.place = 2 * node->place + side, .total = sides[side]};
            tree->left[next] = tree->right[next] = LEAF;
        }
    }
    sp_partition_level(tree, next);
    tree->level_begin = tree->n_nodes, tree->n_nodes = next;
}

static void grow_levels(grower *tree) {
    for (tree->depth = 0; tree->depth < tree->settings->max_depth && tree->level_begin < tree->n_nodes; tree->depth++) {
        if (tree->data->status) break;
        prepare_level(tree);
        sp_search_level(tree);
        if (tree->data->status) break;
        split_level(tree);
    }
    for (int32_t node = 0; node < tree->n_nodes; node++) sp_release_histogram(tree, node);
}

/* ---- Screening ---- */

static const double *node_sums(const grower *tree, int64_t node) { return tree->sums + node * SP_N_SUMS; }

static double newton_value(const grower *tree, const double *sums) {
    const double weight = sums[SP_HESSIAN] + tree->settings->l2;
    return weight > 0 ? -sums[SP_GRADIENT] / weight : 0;
}

static void find_gains_and_values(grower *tree) {
    tree->value[0] = newton_value(tree, tree->sums);
    for (int32_t node = 0; node < tree->n_nodes; node++) {
        const int32_t left = tree->left[node];
        tree->gain[node] = 0;
        if (left == LEAF) continue;
        const split *by = &tree->nodes[node].best;
        tree->gain[node] = tree->settings->oblivious
                               ? sp_level_gain(tree, by->feature, node_sums(tree, node), node_sums(tree, left))
                               : by->gain;
        for (int32_t child = left; child <= left + 1; child++) {
            const double *sums = node_sums(tree, child);
            const bool large_enough =
                sums[SP_COUNT] >= tree->settings->min_samples_leaf && sums[SP_HESSIAN] >= tree->min_hessian;
            tree->value[child] = large_enough ? newton_value(tree, sums) : tree->value[node];
        }
    }
}

/* Writes the nodes that the kept splits reach, and returns their number. */
static int32_t write_pruned(const grower *tree, sp_tree_node *out) {
    int32_t *origin = tree->origin, n_written = 1;
    origin[0] = 0;
    for (int32_t index = 0; index < n_written; index++) {
        const int32_t node = origin[index];
        sp_tree_node *written = out + index;
        *written = (sp_tree_node){.value = tree->outputs[node],
                                  .hessian = node_sums(tree, node)[SP_HESSIAN],
                                  .left = LEAF,
                                  .count = tree->nodes[node].n_rows};
        if (!tree->keep[node]) continue;
        const split *by = &tree->nodes[node].best;
        written->gain = tree->gain[node], written->rho = tree->rho[node], written->left = n_written;
        written->feature = by->feature, written->split_bin = by->split_bin, written->missing_left = by->missing_left;
        written->categorical = tree->job->bins->categorical[by->feature];
        memcpy(written->set, by->set, sizeof by->set);
        origin[n_written++] = tree->left[node];
        origin[n_written++] = tree->right[node];
    }
    return n_written;
}

void sp_grow_tree(grower *tree, const double largest[2], sp_tree_node *nodes, tree_figures *figures) {
    start_tree(tree, largest);
    grow_levels(tree);
    if (tree->data->status) return;
    sp_sum_nodes(tree);
    if (tree->data->status) return;
    find_gains_and_values(tree);
    const sp_proposal proposal = {tree->n_nodes, tree->left, tree->right, tree->gain, tree->value, tree->sums};
    const sp_verdict verdict = {tree->keep, tree->outputs, tree->rho};
    sp_screen(tree->job->rule, &proposal, tree->settings->learning_rate, &verdict, tree->scratch);
    sp_clamp_outputs(tree);
    sp_update_margins(tree);
    figures->n_nodes = write_pruned(tree, nodes);
    figures->proposed = tree->n_nodes / 2, figures->kept = figures->n_nodes / 2;
    figures->n_passing = tree->n_passing, figures->n_candidates = tree->n_candidates;
}
