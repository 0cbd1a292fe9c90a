/* Follows a set of rows through some rounds, and sums their losses after each. */
#include "common/pool.h"
#include "core/numbers.h"
#include "trainer/partition.h"

enum { LEAF = -1, NO_SET = -1 };

typedef struct {
    const sp_rows *table;
    const sp_trees *trees;

    int64_t first, last;
    double *sums;
} evaluation;

/* Only the smaller side is a call, so that the stack stays shallow in any tree. */
static void add_subtree(const evaluation *job, int64_t root, int64_t node, int32_t *rows, int32_t n_rows,
                        int32_t *spare, double *margins) {
    const sp_trees *trees = job->trees;
    while (n_rows && trees->left[node] != LEAF) {
        const int64_t set = trees->category_set[node], left = root + trees->left[node];
        const sp_test test = {column_of(job->table, trees->feature[node]),
                              set == NO_SET ? NULL : trees->category_sets + set * (N_BINS / 8), trees->split_bin[node],
                              trees->missing_left[node]};
        const int32_t n_left = sp_partition(&test, rows, n_rows, spare), n_right = n_rows - n_left;
        if (n_left < n_right) {
            add_subtree(job, root, left, rows, n_left, spare, margins);
            node = left + 1, rows += n_left, n_rows = n_right;
        } else {
            add_subtree(job, root, left + 1, rows + n_left, n_right, spare, margins);
            node = left, n_rows = n_left;
        }
    }
    const double value = trees->value[node];
    for (int32_t i = 0; i < n_rows; i++) margins[rows[i]] += value;
}

static void evaluate_block(void *context, int64_t block, int thread) {
    const evaluation *job = context;
    const sp_rows *table = job->table;
    const int32_t begin = (int32_t)(block * SP_EVALUATION_ROWS);
    const int32_t n_rows = (int32_t)smaller(SP_EVALUATION_ROWS, table->n_rows - begin);
    int32_t rows[SP_EVALUATION_ROWS], spare[SP_EVALUATION_ROWS];
    double *sums = job->sums + block * (job->last - job->first);
    for (int64_t round = job->first; round < job->last; round++) {
        for (int64_t output = 0; output < table->n_outputs; output++) {
            const int64_t root = job->trees->offsets[round * table->n_outputs + output];
            for (int32_t i = 0; i < n_rows; i++) rows[i] = begin + i;
            add_subtree(job, root, root, rows, n_rows, spare, table->margins + output * table->n_rows);
        }
        double sum = 0;
        for (int32_t k = 0; k < table->objective.n_parts; k++)
            sum += table->objective.shares[k] * sum_part_losses(table, k, begin, n_rows);
        *sums++ = sum;
    }
}

void sp_evaluate(sp_pool *pool, const sp_rows *rows, const sp_trees *trees, int64_t first, int64_t last, double *sums) {
    evaluation job = {rows, trees, first, last, sums};
    sp_pool_run(pool, evaluate_block, &job, ceiling_ratio(rows->n_rows, SP_EVALUATION_ROWS));
}
