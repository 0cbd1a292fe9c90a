/* The passes over the rows that the rules need: gradients, the bag, sums by leaf and the new margins. */
#include <stddef.h>

#include "common/vector.h"
#include "core/hash.h"
#include "hosts/chunks.h"

/* ---- Gradients ---- */

typedef struct {
    const sp_host_rows *rows;
    const sp_loss *losses;
    double *scratch;
} gradient_job;

SP_VECTORIZED static void widen(int64_t count, const float *source, double *target) {
    for (int64_t i = 0; i < count; i++) target[i] = source[i];
}

SP_VECTORIZED static void narrow(int64_t count, const double *source, float *target) {
    for (int64_t i = 0; i < count; i++) target[i] = (float)source[i];
}

/* `first` is the block's place in the two-dimensional arrays. Its doubles never leave the cache. */
static void block_gradients(const sp_host_rows *rows, const sp_loss *loss, int64_t first, int64_t count,
                            double *gradients) {
    double y[SP_HOST_BLOCK], weights[SP_HOST_BLOCK];
    double *hessians = gradients + (size_t)SP_HOST_BLOCK * loss->n_outputs;
    widen(count, rows->y + first, y);
    if (rows->weights) widen(count, rows->weights + first, weights);
    sp_gradients(loss, count, rows->margins + first, rows->n_rows, y, rows->weights ? weights : NULL, gradients,
                 hessians, SP_HOST_BLOCK);
    for (int64_t output = 0; output < loss->n_outputs; output++) {
        narrow(count, gradients + output * SP_HOST_BLOCK, rows->gradients + first + output * rows->n_rows);
        narrow(count, hessians + output * SP_HOST_BLOCK, rows->hessians + first + output * rows->n_rows);
    }
}

static void chunk_gradients(void *context, sp_chunk chunk) {
    const gradient_job *job = context;
    double *scratch = job->scratch + (size_t)chunk.thread * 2 * SP_HOST_BLOCK * job->losses->n_outputs;
    for (int target = 0; target < job->rows->n_outputs / job->losses->n_outputs; target++)
        for (int64_t row = chunk.start; row < chunk.stop; row += SP_HOST_BLOCK) {
            int64_t count = chunk.stop - row < SP_HOST_BLOCK ? chunk.stop - row : SP_HOST_BLOCK;
            block_gradients(job->rows, job->losses + target, target * job->rows->n_rows + row, count, scratch);
        }
}

void sp_host_gradients(int n_threads, const sp_host_rows *rows, const sp_loss *losses, double *scratch) {
    sp_host_run_chunks(n_threads, rows->n_rows, chunk_gradients, &(gradient_job){rows, losses, scratch});
}

/* ---- The bag ---- */

typedef struct {
    const sp_host_rows *rows;
    uint32_t key;
    uint64_t cutoff;
    float scale, *gradients, *hessians;
} bag_job;

SP_VECTORIZED static void draw_members(bag_job job, sp_chunk chunk, uint8_t *restrict in_bag) {
    const int64_t *positions = job.rows->positions;
    uint32_t first = (uint32_t)job.rows->first_position;
    if (positions)
        for (int64_t row = chunk.start; row < chunk.stop; row++)
            in_bag[row] = (positions[row] >= 0) & (sp_draw(job.key, (uint32_t)positions[row]) < job.cutoff);
    else
        for (int64_t row = chunk.start; row < chunk.stop; row++)
            in_bag[row] = sp_draw(job.key, first + (uint32_t)row) < job.cutoff;
}

SP_VECTORIZED static void copy_members(sp_chunk chunk, const uint8_t *in_bag, float scale, const float *source,
                                       float *restrict target) {
    for (int64_t row = chunk.start; row < chunk.stop; row++) {
        float scaled = source[row] * scale;
        target[row] = in_bag[row] ? scaled : 0;
    }
}

static void chunk_bag(void *context, sp_chunk chunk) {
    const bag_job *job = context;
    const sp_host_rows *rows = job->rows;
    draw_members(*job, chunk, rows->in_bag);
    for (int output = 0; output < rows->n_outputs; output++) {
        int64_t first = output * rows->n_rows;
        copy_members(chunk, rows->in_bag, job->scale, rows->gradients + first, job->gradients + first);
        copy_members(chunk, rows->in_bag, 1, rows->hessians + first, job->hessians + first);
    }
}

void sp_host_draw_bag(int n_threads, const sp_host_rows *rows, uint32_t seed, uint32_t round, double rate, float scale,
                      float *derivatives) {
    float *hessians = derivatives + rows->n_outputs * rows->n_rows;
    bag_job job = {rows, sp_round_key(seed, round), sp_cutoff(rate), scale, derivatives, hessians};
    sp_host_run_chunks(n_threads, rows->n_rows, chunk_bag, &job);
}

/* ---- Sums by leaf ---- */

enum { COUNT, GRADIENT, HESSIAN, SQUARES };

typedef struct {
    const sp_host_rows *rows;
    const sp_host_forest *forest;
    const int32_t *leaves;
    double *parts; /* [chunk][node][in_bag][SP_HOST_SUMS] */
} sum_job;

static double *part_of(const sum_job *job, int chunk, int32_t node) {
    return job->parts + ((int64_t)chunk * job->forest->starts[job->forest->n_trees] + node) * 2 * SP_HOST_SUMS;
}

SP_VECTORIZED static void add_to_leaves(sp_chunk chunk, const int32_t *leaves, const uint8_t *in_bag,
                                        const float *gradients, const float *hessians, double *restrict sums) {
    for (int64_t row = chunk.start; row < chunk.stop; row++) {
        double gradient = gradients[row];
        double terms[SP_HOST_SUMS] = {1, gradient, hessians[row], gradient * gradient};
        double *cell = sums + (2 * (int64_t)leaves[row] + in_bag[row]) * SP_HOST_SUMS;
        for (int term = 0; term < SP_HOST_SUMS; term++) cell[term] += terms[term];
    }
}

static void chunk_sums(void *context, sp_chunk chunk) {
    const sum_job *job = context;
    const sp_host_rows *rows = job->rows;
    for (int tree = 0; tree < job->forest->n_trees; tree++) {
        int64_t first = sp_host_output(job->forest, tree) * rows->n_rows;
        add_to_leaves(chunk, job->leaves + tree * rows->n_rows, rows->in_bag, rows->gradients + first,
                      rows->hessians + first, part_of(job, chunk.number, job->forest->starts[tree]));
    }
}

void sp_host_leaf_sums(int n_threads, const sp_host_rows *rows, const sp_host_forest *forest, const int32_t *leaves,
                       double *scratch, double *sums) {
    sum_job job = {rows, forest, leaves, scratch};
    sp_host_run_chunks(n_threads, rows->n_rows, chunk_sums, &job);
    int n_chunks = sp_host_count_chunks(rows->n_rows);
    for (int32_t node = 0; node < forest->starts[forest->n_trees]; node++, sums += SP_N_SUMS) {
        double *held = part_of(&job, 0, node), *bag = held + SP_HOST_SUMS;
        for (int chunk = 1; chunk < n_chunks; chunk++)
            for (int term = 0; term < 2 * SP_HOST_SUMS; term++) held[term] += part_of(&job, chunk, node)[term];
        sums[SP_COUNT] = bag[COUNT];
        sums[SP_GRADIENT] = bag[GRADIENT];
        sums[SP_HESSIAN] = bag[HESSIAN];
        sums[SP_SQUARES] = bag[SQUARES];
        sums[SP_OOB_GRADIENT] = held[GRADIENT];
        sums[SP_OOB_HESSIAN] = held[HESSIAN];
    }
}

/* ---- The new margins ---- */

typedef struct {
    const sp_host_forest *forest;
    const double *step;
    int64_t n_rows;
    const int32_t *leaves;
    double *margins;
} margin_job;

static void chunk_margins(void *context, sp_chunk chunk) {
    const margin_job *job = context;
    for (int tree = 0; tree < job->forest->n_trees; tree++) {
        const double *step = job->step + job->forest->starts[tree];
        const int32_t *leaves = job->leaves + tree * job->n_rows;
        double *margins = job->margins + sp_host_output(job->forest, tree) * job->n_rows;
        for (int64_t row = chunk.start; row < chunk.stop; row++) margins[row] += step[leaves[row]];
    }
}

void sp_host_add_steps(int n_threads, const sp_host_forest *forest, const double *step, int64_t n_rows,
                       const int32_t *leaves, double *margins) {
    sp_host_run_chunks(n_threads, n_rows, chunk_margins, &(margin_job){forest, step, n_rows, leaves, margins});
}
