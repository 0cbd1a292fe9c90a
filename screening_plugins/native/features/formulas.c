#include <math.h>
#include <string.h>

#include "common/pool.h"
#include "common/vector.h"
#include "features/api.h"

enum { BLOCK = 256, FORMULAS_A_TASK = 8 };

/* In 128ths of the sample. The tails are cut finer, as rare events gather there. */
static const int QUANTILES[SP_CUTS] = {2, 6, 12, 20, 30, 41, 52, 64, 76, 87, 98, 108, 116, 122, 126};

static SP_ALWAYS_INLINE void compute(const sp_formula_rows *rows, const sp_formula *formula, int64_t first, int count,
                                     double *restrict values) {
    const double *left = rows->operands + formula->left * rows->n_rows + first;
    const double *right = rows->operands + formula->right * rows->n_rows + first;
    double factor = formula->factor;
    if (formula->operation == SP_SUM)
        for (int i = 0; i < count; i++) values[i] = left[i] + factor * right[i];
    else if (formula->operation == SP_PRODUCT)
        for (int i = 0; i < count; i++) values[i] = left[i] * right[i];
    else
        for (int i = 0; i < count; i++) values[i] = left[i] / (right[i] == 0 ? NAN : right[i]);
}

/* A value that holds two of the quantiles gets a cell to itself. */
static SP_ALWAYS_INLINE void find_cuts(const sp_formula_rows *rows, const sp_formula *formula, double *cuts) {
    double values[SP_CUT_ROWS], by_rank[SP_CUT_ROWS];
    int count = rows->n_rows < SP_CUT_ROWS ? (int)rows->n_rows : SP_CUT_ROWS, n_known = 0;
    compute(rows, formula, 0, count, values);
    for (int i = 0; i < SP_CUT_ROWS; i++) by_rank[i] = NAN;
    /* Counting ranks has no branch to mispredict, which makes it quicker than sorting so few. */
    for (int i = 0; i < count; i++) {
        if (isnan(values[i])) continue;
        int64_t rank = 0;
        for (int j = 0; j < count; j++) rank += values[j] < values[i];
        by_rank[rank] = values[i];
        n_known++;
    }
    for (int cut = 0; cut < SP_CUTS; cut++) {
        int rank = QUANTILES[cut] * n_known / 128;
        while (rank > 0 && isnan(by_rank[rank])) rank--;
        cuts[cut] = by_rank[rank];
    }
    for (int cut = 0; cut + 1 < SP_CUTS; cut++)
        if (cuts[cut] == cuts[cut + 1]) cuts[cut] = nextafter(cuts[cut], -INFINITY);
}

static SP_ALWAYS_INLINE void find_cells(const sp_formula_rows *rows, const sp_formula *formula, const double *cuts,
                                        int64_t first, int count, int64_t *restrict cells) {
    double values[BLOCK];
    compute(rows, formula, first, count, values);
    for (int i = 0; i < count; i++) {
        int64_t cell = 0;
        SP_UNROLL(15)
        for (int cut = 0; cut < SP_CUTS; cut++) cell += values[i] > cuts[cut];
        cells[i] = values[i] == values[i] ? cell : SP_CELLS - 1;
    }
}

static SP_ALWAYS_INLINE void add_rows(const int32_t *restrict lanes, int stride, int width, const int64_t *cells,
                                      int count, int32_t *restrict sums) {
    for (int i = 0; i < count; i++) {
        int32_t *sum = sums + cells[i] * stride;
        for (int lane = 0; lane < width; lane++) sum[lane] += lanes[i * stride + lane];
    }
}

static int rows_in_block(const sp_formula_rows *rows, int64_t first) {
    return rows->n_rows - first < BLOCK ? (int)(rows->n_rows - first) : BLOCK;
}

SP_VECTORIZED static double score(const sp_formula_rows *rows, const sp_formula *formula) {
    int n_lanes = rows->n_lanes;
    int32_t sums[SP_CELLS * SP_MOST_LANES];
    int64_t cells[BLOCK];
    double cuts[SP_CUTS], total = 0;
    memset(sums, 0, sizeof(int32_t) * SP_CELLS * (size_t)n_lanes);
    find_cuts(rows, formula, cuts);
    for (int64_t first = 0; first < rows->n_rows; first += BLOCK) {
        int count = rows_in_block(rows, first);
        const int32_t *lanes = rows->lanes + first * n_lanes;
        find_cells(rows, formula, cuts, first, count, cells);
        if (n_lanes == 2)
            add_rows(lanes, 2, 2, cells, count, sums);
        else
            for (int lane = 0; lane < n_lanes; lane += SP_LANE_STEP)
                add_rows(lanes + lane, n_lanes, SP_LANE_STEP, cells, count, sums + lane);
    }
    for (int i = 0; i < SP_CELLS * n_lanes; i += 2)
        if (sums[i + 1] > 0) total += (double)sums[i] * sums[i] / sums[i + 1] - 1;
    return total;
}

typedef struct {
    const sp_formula_rows *rows;
    const sp_formula *formulas;
    int64_t n_formulas;
    double *scores;
} scoring;

static void score_some(void *context, int64_t task, int thread) {
    const scoring *job = context;
    (void)thread;
    for (int64_t i = task * FORMULAS_A_TASK; i < (task + 1) * FORMULAS_A_TASK && i < job->n_formulas; i++)
        job->scores[i] = score(job->rows, job->formulas + i);
}

void sp_score_formulas(sp_pool *pool, const sp_formula_rows *rows, const sp_formula *formulas, int64_t n_formulas,
                       double *scores) {
    scoring job = {rows, formulas, n_formulas, scores};
    sp_pool_run(pool, score_some, &job, (n_formulas + FORMULAS_A_TASK - 1) / FORMULAS_A_TASK);
}

void sp_formula_cells(const sp_formula_rows *rows, const sp_formula *formula, uint8_t *cells) {
    int64_t block[BLOCK];
    double cuts[SP_CUTS];
    find_cuts(rows, formula, cuts);
    for (int64_t first = 0; first < rows->n_rows; first += BLOCK) {
        int count = rows_in_block(rows, first);
        find_cells(rows, formula, cuts, first, count, block);
        for (int i = 0; i < count; i++) cells[first + i] = (uint8_t)block[i];
    }
}
