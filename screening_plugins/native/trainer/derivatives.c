#include "trainer/derivatives.h"

#include <stdlib.h>

#include "common/vector.h"
#include "trainer/peers.h"

enum { BLOCK_ROWS = 512, SCALE_ROWS = 8192, TASK_QUERIES = 16 };

static int64_t rank_scratch_size(const sp_training_job *job) {
    return job->queries ? (int64_t)job->queries->most_rows * SP_RANK_SCRATCH_PER_ROW : 0;
}

bool sp_derivatives_init(round_derivatives *own, training_rows *data, sp_pool *pool) {
    const sp_training_job *job = data->job;
    const double *weights = job->rows->objective.weights;
    const size_t n_outputs = (size_t)job->n_outputs, n_threads = (size_t)sp_pool_size(pool);
    own->data = data, own->pool = pool, own->total_weight = weights ? 0 : job->n_rows;
    for (int64_t row = 0; weights && row < job->n_rows; row++) own->total_weight += weights[row];
    sp_combine(data, &own->total_weight, 1, SP_ADD_DOUBLES);
    own->parts = calloc(n_outputs, sizeof *own->parts);
    own->block_losses = calloc((size_t)ceiling_ratio(job->n_rows, SCALE_ROWS) * n_outputs, sizeof *own->block_losses);
    own->rank_scratch = calloc(n_threads * (size_t)rank_scratch_size(job) + 1, sizeof *own->rank_scratch);
    own->largest = calloc(n_threads * n_outputs * 2, sizeof *own->largest);
    if (!own->parts || !own->block_losses || !own->rank_scratch || !own->largest) return false;
    for (int32_t k = 0; k < job->rows->objective.n_parts; k++) own->parts[k] = job->rows->objective.parts[k];
    return true;
}

void sp_derivatives_free(round_derivatives *own) {
    free(own->parts), free(own->block_losses), free(own->rank_scratch), free(own->largest);
}

/* ---- Losses whose derivatives follow their mean ---- */

static void sum_block_losses(void *context, int64_t block, int thread) {
    const round_derivatives *own = context;
    const sp_rows *rows = own->data->job->rows;
    const int64_t begin = block * SCALE_ROWS, n_rows = smaller(SCALE_ROWS, rows->n_rows - begin);
    for (int32_t k = 0; k < rows->objective.n_parts; k++)
        own->block_losses[block * rows->objective.n_parts + k] = sum_part_losses(rows, k, begin, n_rows);
}

/* The blocks are fixed, so the number of threads does not change the sum. */
static void find_scales(round_derivatives *own) {
    const sp_rows *rows = own->data->job->rows;
    const int64_t n_blocks = ceiling_ratio(rows->n_rows, SCALE_ROWS), n_parts = rows->objective.n_parts;
    sp_pool_run(own->pool, sum_block_losses, own, n_blocks);
    for (int64_t k = 0; k < n_parts; k++) {
        double sum = 0;
        for (int64_t block = 0; block < n_blocks; block++) sum += own->block_losses[block * n_parts + k];
        sp_combine(own->data, &sum, 1, SP_ADD_DOUBLES);
        own->parts[k].scale = sp_loss_scale(own->parts + k, sum / own->total_weight);
    }
}

/* ---- Derivatives ---- */

static void rank_some(void *context, int64_t task, int thread) {
    const round_derivatives *own = context;
    const sp_training_job *job = own->data->job;
    const int64_t end = smaller((task + 1) * TASK_QUERIES, job->queries->n_queries);
    for (int64_t query = task * TASK_QUERIES; query < end && !own->data->status; query++)
        sp_rank_gradients(job->queries, query, job->rows->margins, job->gradients, job->hessians,
                          own->rank_scratch + thread * rank_scratch_size(job));
}

/* Magnitudes order as their bits do, and NaN comes last. */
SP_VECTORIZED static void track_largest(int64_t n_rows, const double *gradients, const double *hessians,
                                        int64_t *largest) {
    int64_t gradient = largest[0], hessian = largest[1];
    for (int64_t i = 0; i < n_rows; i++) {
        gradient = larger(gradient, bits_of(gradients[i]) & INT64_MAX);
        hessian = larger(hessian, bits_of(hessians[i] < 0 ? 0 : hessians[i]) & INT64_MAX);
    }
    if (gradient > largest[0]) largest[0] = gradient;
    if (hessian > largest[1]) largest[1] = hessian;
}

static int64_t rows_per_task(const round_derivatives *own) {
    return ceiling_ratio(own->data->job->n_rows, sp_pool_size(own->pool) * BLOCK_ROWS) * BLOCK_ROWS;
}

static void differentiate_rows(void *context, int64_t task, int thread) {
    const round_derivatives *own = context;
    const sp_training_job *job = own->data->job;
    const sp_objective *by = &job->rows->objective;
    const int64_t n_rows = job->n_rows, end = smaller((task + 1) * rows_per_task(own), n_rows);
    for (int64_t first = task * rows_per_task(own); first < end && !own->data->status; first += BLOCK_ROWS) {
        const int64_t n = smaller(BLOCK_ROWS, end - first);
        const double *margins = job->rows->margins + first, *weights = by->weights ? by->weights + first : NULL;
        double *gradients = job->gradients + first, *hessians = job->hessians + first;
        for (int64_t k = 0; k < by->n_parts; k++)
            sp_gradients(own->parts + k, n, margins + k * n_rows, n_rows, by->y + k * by->y_stride + first, weights,
                         gradients + k * n_rows, hessians + k * n_rows, n_rows);
        for (int64_t k = 0; k < job->n_outputs; k++)
            track_largest(n, gradients + k * n_rows, hessians + k * n_rows,
                          own->largest + (thread * job->n_outputs + k) * 2);
    }
}

void sp_find_derivatives(round_derivatives *own) {
    const sp_training_job *job = own->data->job;
    memset(own->largest, 0, (size_t)sp_pool_size(own->pool) * (size_t)job->n_outputs * 2 * sizeof *own->largest);
    if (job->queries) sp_pool_run(own->pool, rank_some, own, ceiling_ratio(job->queries->n_queries, TASK_QUERIES));
    if (own->parts->scale_factor) find_scales(own);
    sp_pool_run(own->pool, differentiate_rows, own, ceiling_ratio(job->n_rows, rows_per_task(own)));
}

bool sp_find_largest(const round_derivatives *own, int64_t output, double largest[2]) {
    const sp_training_job *job = own->data->job;
    for (int part = 0; part < 2; part++) {
        int64_t bits = 0;
        for (int64_t thread = 0; thread < sp_pool_size(own->pool); thread++)
            bits = larger(bits, own->largest[(thread * job->n_outputs + output) * 2 + part]);
        largest[part] = from_bits((uint64_t)bits);
    }
    sp_combine(own->data, largest, 2, SP_LARGEST_INTEGERS);
    return largest[0] <= job->settings.max_gradient && largest[1] <= job->settings.max_gradient;
}
