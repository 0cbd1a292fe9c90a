#include <stddef.h>

#include "common/pool.h"
#include "common/vector.h"
#include "core/hash.h"
#include "hosts/api.h"

typedef struct {
    int64_t start, stop;
} span;

static span chunk_span(int64_t n_rows, int n_chunks, int64_t chunk) {
    return (span){n_rows * chunk / n_chunks, n_rows * (chunk + 1) / n_chunks};
}

/* ---- Gradients ---- */

typedef struct {
    int n_chunks;
    const sp_host_rows *rows;
    const sp_loss *loss;
    double *scratch;
} gradient_job;

SP_VECTORIZED static void widen(int64_t count, const float *source, double *target) {
    for (int64_t i = 0; i < count; i++) target[i] = source[i];
}

SP_VECTORIZED static void narrow(int64_t count, const double *source, float *target) {
    for (int64_t i = 0; i < count; i++) target[i] = (float)source[i];
}

/* `first` is the block's place in the two-dimensional arrays. Its doubles never leave the cache. */
static void block_gradients(const gradient_job *job, int64_t first, int64_t count, double *gradients) {
    const sp_host_rows *rows = job->rows;
    double y[SP_HOST_BLOCK], weights[SP_HOST_BLOCK];
    double *hessians = gradients + (size_t)SP_HOST_BLOCK * job->loss->n_outputs;
    widen(count, rows->y + first, y);
    if (rows->weights) widen(count, rows->weights + first, weights);
    sp_gradients(job->loss, count, rows->margins + first, rows->n_rows, y, rows->weights ? weights : NULL,
                 gradients, hessians, SP_HOST_BLOCK);
    for (int64_t output = 0; output < job->loss->n_outputs; output++) {
        narrow(count, gradients + output * SP_HOST_BLOCK, rows->gradients + first + output * rows->n_rows);
        narrow(count, hessians + output * SP_HOST_BLOCK, rows->hessians + first + output * rows->n_rows);
    }
}

static void chunk_gradients(void *context, int64_t chunk, int thread) {
    const gradient_job *job = context;
    span part = chunk_span(job->rows->n_rows, job->n_chunks, chunk);
    double *scratch = job->scratch + (size_t)thread * 2 * SP_HOST_BLOCK * job->loss->n_outputs;
    for (int target = 0; target < job->rows->n_outputs / job->loss->n_outputs; target++)
        for (int64_t row = part.start; row < part.stop; row += SP_HOST_BLOCK) {
            int64_t count = part.stop - row < SP_HOST_BLOCK ? part.stop - row : SP_HOST_BLOCK;
            block_gradients(job, target * job->rows->n_rows + row, count, scratch);
        }
}

void sp_host_gradients(sp_pool *pool, int n_chunks, const sp_host_rows *rows, const sp_loss *loss,
                       double *scratch) {
    sp_pool_run(pool, chunk_gradients, &(gradient_job){n_chunks, rows, loss, scratch}, n_chunks);
}

/* ---- The bag ---- */

typedef struct {
    int n_chunks;
    const sp_host_rows *rows;
    uint32_t key;
    uint64_t cutoff;
    float scale, *bag_gradients, *bag_hessians;
} bag_job;

SP_VECTORIZED static void draw_members(bag_job job, span part, uint8_t *restrict in_bag) {
    const int64_t *positions = job.rows->positions;
    uint32_t first = (uint32_t)job.rows->first_position;
    if (positions)
        for (int64_t row = part.start; row < part.stop; row++)
            in_bag[row] = (positions[row] >= 0) & (sp_draw(job.key, (uint32_t)positions[row]) < job.cutoff);
    else
        for (int64_t row = part.start; row < part.stop; row++)
            in_bag[row] = sp_draw(job.key, first + (uint32_t)row) < job.cutoff;
}

SP_VECTORIZED static void copy_members(span part, const uint8_t *in_bag, float scale, const float *source,
                                       float *restrict target) {
    for (int64_t row = part.start; row < part.stop; row++) {
        float scaled = source[row] * scale;
        target[row] = in_bag[row] ? scaled : 0;
    }
}

static void chunk_bag(void *context, int64_t chunk, int thread) {
    const bag_job *job = context;
    const sp_host_rows *rows = job->rows;
    span part = chunk_span(rows->n_rows, job->n_chunks, chunk);
    draw_members(*job, part, rows->in_bag);
    for (int output = 0; output < rows->n_outputs; output++) {
        int64_t first = output * rows->n_rows;
        copy_members(part, rows->in_bag, job->scale, rows->gradients + first, job->bag_gradients + first);
        copy_members(part, rows->in_bag, 1, rows->hessians + first, job->bag_hessians + first);
    }
}

void sp_host_draw_bag(sp_pool *pool, int n_chunks, const sp_host_rows *rows, uint32_t key, uint64_t cutoff,
                      float scale, float *bag_gradients, float *bag_hessians) {
    bag_job job = {n_chunks, rows, key, cutoff, scale, bag_gradients, bag_hessians};
    sp_pool_run(pool, chunk_bag, &job, n_chunks);
}

/* ---- Each row's leaf, from the change in its score ---- */

enum { N_CELLS = 4096 };

/* A grid over the bounds replaces a binary search: most cells hold no bound, so most rows need no step. */
typedef struct {
    int n_chunks;
    int64_t n_rows;
    const double *changes, *bounds;
    const int32_t *nodes;
    int32_t *leaves;
    double lowest, cells_per_unit;
    int32_t bounds_below[N_CELLS];
} search_job;

/* Never falls as `value` rises, and sends NaN to cell 0. */
static inline int cell_of(const search_job *job, double value) {
    double cell = (value - job->lowest) * job->cells_per_unit;
    cell = cell > 0 ? cell : 0;
    return (int)(cell < N_CELLS - 1 ? cell : N_CELLS - 1);
}

static void chunk_search(void *context, int64_t chunk, int thread) {
    const search_job *job = context;
    span part = chunk_span(job->n_rows, job->n_chunks, chunk);
    for (int64_t row = part.start; row < part.stop; row++) {
        double change = job->changes[row];
        int32_t rank = job->bounds_below[cell_of(job, change)];
        while (change > job->bounds[rank]) rank++;
        job->leaves[row] = job->nodes[rank];
    }
}

void sp_host_find_leaves(sp_pool *pool, int n_chunks, int64_t n_rows, const double *changes, int32_t n_leaves,
                         const double *bounds, const int32_t *nodes, int32_t *leaves) {
    search_job job = {n_chunks, n_rows, changes, bounds, nodes, leaves};
    if (n_leaves > 2) {
        job.lowest = bounds[0];
        job.cells_per_unit = (N_CELLS - 2) / (bounds[n_leaves - 2] - bounds[0]);
    }
    int32_t rank = 0;
    for (int cell = 0; cell < N_CELLS; cell++) {
        while (rank < n_leaves - 1 && cell_of(&job, bounds[rank]) < cell) rank++;
        job.bounds_below[cell] = rank;
    }
    sp_pool_run(pool, chunk_search, &job, n_chunks);
}

/* ---- Sums by leaf, and the new margins ---- */

typedef struct {
    int n_chunks;
    const sp_host_rows *rows;
    int output;
    const int32_t *leaves;
    int32_t n_nodes;
    double *sums;
} sum_job;

SP_VECTORIZED static void add_rows(span part, const int32_t *leaves, const uint8_t *in_bag, const float *gradients,
                                   const float *hessians, double *restrict sums) {
    for (int64_t row = part.start; row < part.stop; row++) {
        double gradient = gradients[row];
        double terms[SP_HOST_SUMS] = {1, gradient, hessians[row], gradient * gradient};
        double *cell = sums + (2 * (int64_t)leaves[row] + in_bag[row]) * SP_HOST_SUMS;
        for (int term = 0; term < SP_HOST_SUMS; term++) cell[term] += terms[term];
    }
}

static void chunk_sums(void *context, int64_t chunk, int thread) {
    const sum_job *job = context;
    const sp_host_rows *rows = job->rows;
    int64_t first = job->output * rows->n_rows;
    add_rows(chunk_span(rows->n_rows, job->n_chunks, chunk), job->leaves, rows->in_bag, rows->gradients + first,
             rows->hessians + first, job->sums + chunk * job->n_nodes * 2 * SP_HOST_SUMS);
}

void sp_host_leaf_sums(sp_pool *pool, int n_chunks, const sp_host_rows *rows, int output, const int32_t *leaves,
                       int32_t n_nodes, double *sums) {
    sp_pool_run(pool, chunk_sums, &(sum_job){n_chunks, rows, output, leaves, n_nodes, sums}, n_chunks);
}

typedef struct {
    int n_chunks;
    int64_t n_rows;
    const int32_t *leaves;
    const double *outputs;
    double *margins;
} margin_job;

static void chunk_margins(void *context, int64_t chunk, int thread) {
    const margin_job *job = context;
    span part = chunk_span(job->n_rows, job->n_chunks, chunk);
    for (int64_t row = part.start; row < part.stop; row++) job->margins[row] += job->outputs[job->leaves[row]];
}

void sp_host_add_outputs(sp_pool *pool, int n_chunks, int64_t n_rows, const int32_t *leaves,
                         const double *outputs, double *margins) {
    sp_pool_run(pool, chunk_margins, &(margin_job){n_chunks, n_rows, leaves, outputs, margins}, n_chunks);
}
