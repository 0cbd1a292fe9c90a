/* Each row's leaf, from the change in the host's running score. That is far quicker than a walk. */
#include <float.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "hosts/chunks.h"

enum { MAX_CELLS = 4096 };

typedef struct {
    double step, bound; /* the bound lies halfway to the next step */
    int32_t node;
} leaf;

/* A grid over the bounds replaces a binary search: most cells hold no bound, so most rows need no step. */
typedef struct {
    double lowest, cells_per_unit, last_cell;
} grid;

typedef struct {
    const sp_host_scores *scores;
    int output;
    const leaf *sorted;
    double tolerance, largest_score;
    int32_t *leaves;
    atomic_bool in_doubt;
    grid cells;
    int32_t bounds_below[MAX_CELLS];
} search_job;

/* Never falls as `value` rises, and sends NaN to cell 0. */
static inline int cell_of(grid cells, double value) {
    double cell = (value - cells.lowest) * cells.cells_per_unit;
    cell = cell > 0 ? cell : 0;
    return (int)(cell < cells.last_cell ? cell : cells.last_cell);
}

static inline double score_at(const void *scores, bool is_double, int64_t index) {
    return is_double ? ((const double *)scores)[index] : ((const float *)scores)[index];
}

static void search_rows(void *context, sp_chunk chunk) {
    search_job *job = context;
    const sp_host_scores scores = *job->scores;
    const grid cells = job->cells;
    bool certain = true;
    for (int64_t row = chunk.start; row < chunk.stop; row++) {
        int64_t index = row * scores.row_stride + job->output * scores.output_stride;
        double before = score_at(scores.before, scores.is_double, index);
        double change = score_at(scores.after, scores.is_double, index) - before;
        const leaf *nearest = job->sorted + job->bounds_below[cell_of(cells, change)];
        while (change > nearest->bound) nearest++;
        certain &= (fabs(before) <= job->largest_score) & (fabs(change - nearest->step) <= job->tolerance);
        job->leaves[row] = nearest->node;
    }
    if (!certain) job->in_doubt = true;
}

static int by_step(const void *first, const void *second) {
    double a = ((const leaf *)first)->step, b = ((const leaf *)second)->step;
    return (a > b) - (a < b);
}

/* Returns their number, or 0 if a step is not finite. */
static int32_t sort_leaves(const sp_host_forest *forest, int tree, double scale, leaf *sorted) {
    int32_t root = forest->starts[tree], count = 0;
    for (int32_t node = root; node < forest->starts[tree + 1]; node++) {
        if (forest->left[node] >= 0) continue;
        if (!isfinite(forest->step[node])) return 0;
        sorted[count++] = (leaf){forest->step[node] * scale, INFINITY, node - root};
    }
    qsort(sorted, (size_t)count, sizeof *sorted, by_step);
    for (int32_t rank = 0; rank + 1 < count; rank++)
        sorted[rank].bound = sorted[rank].step / 2 + sorted[rank + 1].step / 2;
    return count;
}

/* Rounding may move a change by a quarter of the least gap between steps. That bounds the scores, though
 * never below the tolerance: a sum is not further from its exact value than either term is from zero. */
static void set_limits(search_job *job, int32_t n_leaves) {
    const leaf *sorted = job->sorted;
    double gap = INFINITY, largest_step = fmax(-sorted[0].step, sorted[n_leaves - 1].step);
    for (int32_t rank = 1; rank < n_leaves; rank++) gap = fmin(gap, sorted[rank].step - sorted[rank - 1].step);
    double epsilon = job->scores->is_double ? DBL_EPSILON : FLT_EPSILON;
    job->tolerance = gap / 4;
    job->largest_score = fmax(2 * job->tolerance / epsilon - largest_step, job->tolerance);
}

static void lay_grid(search_job *job, int32_t n_leaves) {
    const leaf *sorted = job->sorted;
    int64_t wanted = 2 + job->scores->n_rows / 4;
    int n_cells = wanted < MAX_CELLS ? (int)wanted : MAX_CELLS;
    job->cells = (grid){sorted[0].step, n_cells / (sorted[n_leaves - 1].step - sorted[0].step), n_cells - 1};
    for (int32_t cell = 0, rank = 0; cell < n_cells; cell++) {
        while (rank < n_leaves - 1 && cell_of(job->cells, sorted[rank].bound) < cell) rank++;
        job->bounds_below[cell] = rank;
    }
}

bool sp_host_find_leaves(int n_threads, const sp_host_forest *forest, const sp_host_scores *scores, double scale,
                         double *scratch, int32_t *leaves) {
    search_job job = {.scores = scores, .sorted = (leaf *)scratch};
    for (int tree = 0; tree < forest->n_trees && !job.in_doubt; tree++) {
        int32_t n_leaves = sort_leaves(forest, tree, scale, (leaf *)scratch);
        if (!n_leaves) return false;
        set_limits(&job, n_leaves);
        if (job.tolerance == 0) return false;
        lay_grid(&job, n_leaves);
        job.output = tree;
        job.leaves = leaves + tree * scores->n_rows;
        sp_host_run_chunks(n_threads, scores->n_rows, search_rows, &job);
    }
    return !job.in_doubt;
}
