/* Adds trees to margins. Every path adds a row's trees in their order, so all give the same bits. */
#include <string.h>

#include "common/pool.h"
#include "common/portable.h"
#include "predict/sweep.h"

enum { TREES_AT_ONCE = 128 };

typedef struct {
    const sp_plan *plan;
    const uint8_t *binned;
    int64_t stride, n_rows;
    double *margins;
    int64_t margin_stride;
    row_mask *masks; /* for each thread, one for each of the plan's tests */
} prediction;

/* Where one row is in one tree. */
typedef struct {
    int32_t node, lane;
} position;

static inline int answer(const sp_plan *plan, bin_test test, const uint8_t *row, int64_t stride) {
    return goes_right(plan->sets[test.set], row[test.feature * stride]);
}

static inline int32_t oblivious_leaf(const sp_plan *plan, const tree_plan *tree, const uint8_t *row, int64_t stride) {
    const walk_node *levels = plan->walk_nodes + tree->first_node;
    int32_t leaf = 0;
    for (int32_t level = 0; level < tree->n_nodes; level++)
        leaf = 2 * leaf + answer(plan, levels[level].test, row, stride);
    return tree->first_leaf + leaf;
}

/* Lane k finds the leaf of its row `k * row_step` in its tree `k * tree_step`. All lanes take one step before any takes
   the next, so that none waits for memory alone. */
static SP_ALWAYS_INLINE void walk(const sp_plan *plan, int n_lanes, const tree_plan *trees, int tree_step,
                                  const uint8_t *rows, int row_step, int64_t stride, int32_t *restrict ends) {
    position walking[SP_BLOCK_ROWS];
    int n_walking = 0;
    for (int lane = 0; lane < n_lanes * tree_step; lane++) sp_prefetch(plan->walk_nodes + trees[lane].first_node);
    for (int32_t lane = 0; lane < n_lanes; lane++) {
        const tree_plan *tree = trees + lane * tree_step;
        if (tree->oblivious)
            ends[lane] = oblivious_leaf(plan, tree, rows + lane * row_step, stride);
        else
            walking[n_walking++] = (position){tree->first_node, lane};
    }
    while (n_walking) {
        for (int k = 0; k < n_walking; k++) {
            const walk_node *node = plan->walk_nodes + walking[k].node;
            walking[k].node = node->children[answer(plan, node->test, rows + walking[k].lane * row_step, stride)];
        }
        int n_left = 0;
        for (int k = 0; k < n_walking; k++) {
            const position next = walking[k];
            ends[next.lane] = ~next.node;
            sp_prefetch(plan->walk_nodes + (next.node < 0 ? 0 : next.node));
            walking[n_left] = next;
            n_left += next.node >= 0;
        }
        n_walking = n_left;
    }
}

void sp_walk_trees(const sp_plan *plan, const tree_plan *trees, int64_t n_trees, const uint8_t *row, int64_t stride,
                   int32_t *leaves) {
    for (int64_t done = 0; done < n_trees; done += TREES_AT_ONCE)
        walk(plan, (int)smaller(n_trees - done, TREES_AT_ONCE), trees + done, 1, row, 0, stride, leaves + done);
}

static void walk_trees(const prediction *job, const tree_plan *trees, const uint8_t *rows, int n_rows,
                       double *margins) {
    int32_t leaves[TREES_AT_ONCE];
    for (int64_t done = 0; done < job->plan->n_rounds; done += TREES_AT_ONCE)
        for (int row = 0; row < n_rows; row++) {
            const int64_t n_trees = smaller(job->plan->n_rounds - done, TREES_AT_ONCE);
            sp_walk_trees(job->plan, trees + done, n_trees, rows + row, job->stride, leaves);
            for (int k = 0; k < n_trees; k++) margins[row] += job->plan->leaves[leaves[k]];
        }
}

static void walk_rows(const prediction *job, const tree_plan *tree, const uint8_t *rows, int n_rows, double *margins) {
    int32_t leaves[SP_BLOCK_ROWS];
    walk(job->plan, n_rows, tree, 0, rows, 1, job->stride, leaves);
    for (int row = 0; row < n_rows; row++) margins[row] += job->plan->leaves[leaves[row]];
}

/* A test's mask is made when a tree first needs it, so that it is still in the cache. */
static void sweep_trees(const prediction *job, const tree_plan *trees, const uint8_t *rows, int n_rows, row_mask *masks,
                        double *margins) {
    const sp_plan *plan = job->plan;
    row_mask labels[LEAF_GROUP][8];
    _Alignas(MASK_BYTES) double block[SP_BLOCK_ROWS] = {0};
    memcpy(block, margins, (size_t)n_rows * sizeof(double));
    for (const tree_plan *end = trees + plan->n_rounds; trees < end;) {
        int size = 0;
        while (size < smaller(end - trees, LEAF_GROUP) && trees[size].n_leaves <= MAX_SWEPT_LEAVES) size++;
        const tree_plan *next = trees + (size ? size : 1);
        sp_mask_tests(plan, trees == plan->trees ? 0 : trees[-1].n_tests, next[-1].n_tests, rows, job->stride, masks);
        for (int k = 0; k < size; k++) sp_sweep(plan, trees + k, masks, labels[k]);
        if (size)
            sp_add_leaves(plan, trees, size, (const uint8_t *)labels, block);
        else
            walk_rows(job, trees, rows, n_rows, block);
        trees = next;
    }
    memcpy(margins, block, (size_t)n_rows * sizeof(double));
}

static bool is_swept(const prediction *job, int64_t first_row) {
    return job->n_rows - first_row > SP_FEW_ROWS && job->stride - first_row >= SP_BLOCK_ROWS;
}

static void predict_block(void *context, int64_t block, int thread) {
    const prediction *job = context;
    const sp_plan *plan = job->plan;
    const int64_t first_row = block * SP_BLOCK_ROWS;
    const int n_rows = (int)smaller(job->n_rows - first_row, SP_BLOCK_ROWS);
    const uint8_t *rows = job->binned + first_row;
    for (int32_t output = 0; output < plan->n_outputs; output++) {
        const tree_plan *trees = plan->trees + output * plan->n_rounds;
        double *margins = job->margins + output * job->margin_stride + first_row;
        if (is_swept(job, first_row))
            sweep_trees(job, trees, rows, n_rows, job->masks + (int64_t)thread * plan->n_tests, margins);
        else
            walk_trees(job, trees, rows, n_rows, margins);
    }
}

int sp_add_trees(sp_pool *pool, const sp_plan *plan, const uint8_t *binned, int64_t stride, int64_t n_rows,
                 double *margins, int64_t margin_stride) {
    prediction job = {plan, binned, stride, n_rows, margins, margin_stride, NULL};
    if (is_swept(&job, 0)) {
        const size_t n_masks = (size_t)plan->n_tests * (size_t)(pool ? sp_pool_size(pool) : 1);
        if (!(job.masks = sp_aligned_alloc(MASK_BYTES, (n_masks + 1) * MASK_BYTES))) return 0;
    }
    sp_pool_run(pool, predict_block, &job, (n_rows + SP_BLOCK_ROWS - 1) / SP_BLOCK_ROWS);
    sp_aligned_free(job.masks);
    return 1;
}
