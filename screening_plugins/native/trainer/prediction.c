/* Adds trees to margins, a block of rows at a time. */
#include <string.h>

#include "common/pool.h"
#include "common/vector.h"
#include "trainer/api.h"
#include "trainer/partition.h"

enum { BLOCK_ROWS = 2048, SET_BYTES = 32 };

typedef struct {
    const sp_trees *trees;
    int64_t first, last;
    const uint8_t *binned;
    int64_t n_rows;
    double *margins;
    int64_t margin_stride;
} prediction;

/* One tree and one block. Rows count from the block's first. */
typedef struct {
    const sp_trees *trees;
    int64_t root;
    const uint8_t *binned;
    int64_t stride;
    double *margins;
    int32_t *spare;
} walk;

static sp_test test_of(const walk *at, int64_t node) {
    const sp_trees *trees = at->trees;
    const int64_t set = trees->category_set[node];
    return (sp_test){at->binned + trees->feature[node] * at->stride,
                     set < 0 ? NULL : trees->category_sets + set * SET_BYTES, trees->split_bin[node],
                     trees->missing_left[node]};
}

/* Recursing only into the smaller side bounds the stack, however deep a loaded tree is. */
static void descend(const walk *at, int64_t node, int32_t *rows, int32_t n_rows) {
    if (!n_rows) return;
    while (at->trees->left[node] >= 0) {
        const sp_test test = test_of(at, node);
        const int32_t n_left = sp_partition(&test, rows, n_rows, at->spare), n_right = n_rows - n_left;
        const int64_t left = at->root + at->trees->left[node];
        if (n_left < n_right) {
            descend(at, left, rows, n_left);
            node = left + 1, rows += n_left, n_rows = n_right;
        } else {
            descend(at, left + 1, rows + n_left, n_right);
            node = left, n_rows = n_left;
        }
    }
    const double value = at->trees->value[node];
    for (int32_t i = 0; i < n_rows; i++) at->margins[rows[i]] += value;
}

/* Tests every row at every split, 32 or more rows to an instruction. Nodes are numbered in a byte. */
SP_VECTORIZED static void sweep(const walk *at, int n_nodes, int32_t n_rows) {
    const int32_t *left = at->trees->left + at->root;
    uint8_t reached[BLOCK_ROWS];
    memset(reached, 0, (size_t)n_rows);
    for (int node = 0; node < n_nodes; node++) {
        if (left[node] < 0) continue;
        const sp_test test = test_of(at, at->root + node);
        const uint8_t here = (uint8_t)node, right = (uint8_t)(left[node] + 1);
        const uint8_t lowest = !test.missing_left, highest = test.split_bin - lowest;
        for (int32_t row = 0; row < n_rows; row++) {
            const uint8_t child = right - ((uint8_t)(test.column[row] - lowest) <= highest);
            reached[row] = reached[row] == here ? child : reached[row];
        }
    }
    const double *restrict value = at->trees->value + at->root;
    double *restrict margins = at->margins;
    for (int32_t row = 0; row < n_rows; row++) margins[row] += value[reached[row]];
}

static bool suits_sweep(const sp_trees *trees, int64_t tree, int32_t n_rows) {
    const int64_t begin = trees->offsets[tree], end = trees->offsets[tree + 1];
    if (end - begin > 256 || n_rows < 64) return false;
    for (int64_t node = begin; node < end; node++)
        if (trees->category_set[node] >= 0) return false;
    return true;
}

static void predict_block(void *context, int64_t block, int thread) {
    const prediction *job = context;
    const sp_trees *trees = job->trees;
    const int64_t first_row = block * BLOCK_ROWS;
    const int32_t n_rows = (int32_t)(job->n_rows - first_row < BLOCK_ROWS ? job->n_rows - first_row : BLOCK_ROWS);
    int32_t rows[BLOCK_ROWS], spare[BLOCK_ROWS];
    /* Partitioning only reorders the rows, so one list serves every tree. */
    for (int32_t row = 0; row < n_rows; row++) rows[row] = row;
    for (int64_t tree = job->first; tree < job->last; tree++) {
        double *margins = job->margins + tree % trees->n_outputs * job->margin_stride + first_row;
        const walk at = {trees, trees->offsets[tree], job->binned + first_row, job->n_rows, margins, spare};
        if (suits_sweep(trees, tree, n_rows))
            sweep(&at, (int)(trees->offsets[tree + 1] - at.root), n_rows);
        else
            descend(&at, at.root, rows, n_rows);
    }
}

void sp_add_trees(sp_pool *pool, const sp_trees *trees, int64_t first, int64_t last, const uint8_t *binned,
                  int64_t n_rows, double *margins, int64_t margin_stride) {
    prediction job = {trees, first, last, binned, n_rows, margins, margin_stride};
    sp_pool_run(pool, predict_block, &job, (n_rows + BLOCK_ROWS - 1) / BLOCK_ROWS);
}
