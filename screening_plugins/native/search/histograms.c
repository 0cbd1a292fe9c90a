/* One joint histogram holds the sums of every conjunction over a tuple of columns. Axis by axis, its codes
   are replaced by the column's terms, until each cell is a conjunction. */
#include <string.h>

#include "common/vector.h"
#include "search/score.h"

enum { ROWS_A_BLOCK = 1024 };

typedef struct {
    int32_t column, n_codes, size; /* size: how many of the conjunction's gates come from this column */
    const sp_terms *terms;
    int32_t first_term, n_terms;
} axis;

typedef struct {
    int32_t n_axes;
    int64_t n_cells;
    axis axes[SP_MAX_DEGREE];
} shape;

typedef struct {
    sp_query *query;
    const sp_tuples *tuples;
    const sp_terms *terms;
    const uint8_t *codes;
    sp_sums *stored, *scratch;
    int64_t volume;
    double *best;
} batch;

static void describe(const sp_tuples *tuples, int64_t tuple, shape *result) {
    const int32_t *columns = tuples->columns + tuple * tuples->degree;
    result->n_axes = 0;
    result->n_cells = 1;
    for (int32_t i = 0; i < tuples->degree; i++) {
        if (!i || columns[i] != columns[i - 1]) {
            result->axes[result->n_axes++] = (axis){columns[i], tuples->n_codes[columns[i]]};
            result->n_cells *= tuples->n_codes[columns[i]];
        }
        result->axes[result->n_axes - 1].size++;
    }
}

SP_VECTORIZED static void add_residuals(const shape *layout, const uint8_t *codes, const sp_sums *restrict residuals,
                                        int64_t n_rows, sp_sums *restrict histogram) {
    for (int64_t start = 0; start < n_rows; start += ROWS_A_BLOCK) {
        const int64_t length = n_rows - start < ROWS_A_BLOCK ? n_rows - start : ROWS_A_BLOCK;
        uint32_t cells[ROWS_A_BLOCK];
        const uint8_t *column = codes + layout->axes[0].column * n_rows + start;
        for (int64_t i = 0; i < length; i++) cells[i] = column[i];
        for (const axis *next = layout->axes + 1; next < layout->axes + layout->n_axes; next++) {
            const uint32_t n_codes = (uint32_t)next->n_codes;
            column = codes + next->column * n_rows + start;
            for (int64_t i = 0; i < length; i++) cells[i] = cells[i] * n_codes + column[i];
        }
        SP_UNROLL(4)
        for (int64_t i = 0; i < length; i++) sp_add(&histogram[cells[i]], residuals[start + i]);
    }
}

static inline void accumulate(double *cells, int32_t n_codes, int64_t width) {
    for (int32_t code = 1; code < n_codes; code++) {
        double *restrict slab = cells + code * width;
        const double *restrict previous = slab - width;
        for (int64_t i = 0; i < width; i++) slab[i] += previous[i];
    }
}

/* Signs alternate, so each partial result is the sum of some rows, and exact. */
static inline void sum_term(const axis *along, int32_t term, const double *cumulative, int64_t width,
                            double *restrict sums) {
    const sp_terms *terms = along->terms;
    const int32_t *edge_starts = terms->edge_starts + along->first_term;
    /* Nearly every term has one edge or two, which one loop serves. */
    const int32_t first = edge_starts[term], end = edge_starts[term + 1], second = first + (first + 1 < end);
    const double *a = cumulative + terms->edge_codes[first] * width, a_sign = terms->edge_signs[first];
    const double *b = cumulative + terms->edge_codes[second] * width, b_sign = second > first ? -a_sign : 0;
    for (int64_t i = 0; i < width; i++) sums[i] = a_sign * a[i] + b_sign * b[i];
    for (int32_t edge = first + 2; edge < end; edge++) {
        const double *more = cumulative + terms->edge_codes[edge] * width, sign = terms->edge_signs[edge];
        for (int64_t i = 0; i < width; i++) sums[i] += sign * more[i];
    }
}

/* (n_slices, codes, width) becomes (n_slices, terms, width). */
static inline void contract(const axis *along, int64_t n_slices, int64_t width, double *cells, double *sums) {
    for (int64_t slice = 0; slice < n_slices; slice++, cells += along->n_codes * width) {
        accumulate(cells, along->n_codes, width);
        for (int32_t term = 0; term < along->n_terms; term++, sums += width) sum_term(along, term, cells, width, sums);
    }
}

static void consider(const shape *layout, int64_t position, const double *sums, int32_t output, sp_group *group) {
    int32_t gates[SP_MAX_DEGREE], degree = 0;
    for (int32_t i = layout->n_axes; i--;) {
        const axis *along = &layout->axes[i];
        const int64_t term = along->first_term + position % along->n_terms;
        position /= along->n_terms;
        for (int32_t j = 0; j < along->size; j++) gates[degree++] = along->terms->gates[term * along->size + j];
    }
    sp_group_consider(group, (sp_sums){(int64_t)sums[0], (int64_t)sums[1]}, output, gates, degree);
}

static inline bool any_may_reach(sp_scorer scorer, const double *sums, int64_t n_sums, double floor) {
    int64_t count = 0;
    for (int64_t i = 0; i < n_sums; i++) count += sp_may_reach(&scorer, sums[2 * i], sums[2 * i + 1], floor);
    return count;
}

/* `cells` and `spare` hold pairs of doubles. The first axis is streamed, so the whole result never exists. */
SP_VECTORIZED static void score_cells(const shape *layout, const sp_scorer *scorer, int32_t output, double *cells,
                                      double *spare, sp_group *group) {
    int64_t n_slices = layout->n_cells, n_sums = 1;
    for (const axis *along = layout->axes + layout->n_axes - 1; along > layout->axes; along--) {
        n_slices /= along->n_codes;
        /* The constant width lets the compiler unroll the innermost axis. */
        if (n_sums == 1)
            contract(along, n_slices, 2, cells, spare);
        else
            contract(along, n_slices, 2 * n_sums, cells, spare);
        n_sums *= along->n_terms;
        double *used = cells;
        cells = spare;
        spare = used;
    }
    const axis *first = layout->axes;
    accumulate(cells, first->n_codes, 2 * n_sums);
    for (int32_t term = 0; term < first->n_terms; term++) {
        sum_term(first, term, cells, 2 * n_sums, spare);
        if (!any_may_reach(*scorer, spare, n_sums, group->floor)) continue;
        for (int64_t i = 0; i < n_sums; i++)
            if (sp_may_reach(scorer, spare[2 * i], spare[2 * i + 1], group->floor))
                consider(layout, term * n_sums + i, &spare[2 * i], output, group);
    }
}

static void score_tuple(void *context, int64_t tuple, int thread) {
    const batch *job = context;
    sp_query *query = job->query;
    shape layout;
    describe(job->tuples, tuple, &layout);
    for (axis *along = layout.axes; along < layout.axes + layout.n_axes; along++) {
        along->terms = &job->terms[along->size - 1];
        along->first_term = along->terms->column_starts[along->column];
        along->n_terms = along->terms->column_starts[along->column + 1] - along->first_term;
    }
    sp_sums *own = job->scratch + 3 * thread * job->volume;
    double *cells = (double *)(own + job->volume), *spare = cells + 2 * job->volume;
    sp_group group;
    sp_group_open(&group, query, thread);
    if (job->best) group.floor = 0;
    for (int32_t output = 0; output < query->n_outputs; output++) {
        const sp_sums *histogram = own;
        if (job->stored) {
            histogram = job->stored + job->tuples->cell_starts[tuple] + output * layout.n_cells;
        } else {
            memset(own, 0, (size_t)layout.n_cells * sizeof *own);
            add_residuals(&layout, job->codes, query->residuals + output * query->n_rows, query->n_rows, own);
        }
        for (int64_t i = 0; i < layout.n_cells; i++) {
            cells[2 * i] = (double)histogram[i].gradient;
            cells[2 * i + 1] = (double)histogram[i].hessian;
        }
        const sp_scorer scorer = sp_scorer_for(query, output, job->tuples->degree);
        score_cells(&layout, &scorer, output, cells, spare, &group);
    }
    if (job->best) job->best[tuple] = group.found ? group.best.above : 0;
    sp_group_submit(&group);
}

void sp_histograms_score(sp_query *query, const sp_tuples *tuples, const sp_terms *terms, const uint8_t *codes,
                         sp_sums *stored, sp_sums *scratch, int64_t volume, double *best) {
    batch job = {query, tuples, terms, codes, stored, scratch, volume, best};
    sp_query_run(query, score_tuple, &job, tuples->n_tuples);
}

void sp_histograms_add(const sp_tuples *tuples, const uint8_t *codes, const sp_sums *residuals, int32_t n_outputs,
                       int64_t n_rows, sp_sums *stored) {
    for (int64_t tuple = 0; tuple < tuples->n_tuples; tuple++) {
        shape layout;
        describe(tuples, tuple, &layout);
        for (int32_t output = 0; output < n_outputs; output++)
            add_residuals(&layout, codes, residuals + output * n_rows, n_rows,
                          stored + tuples->cell_starts[tuple] + output * layout.n_cells);
    }
}
