/* Values to bins, by searches that run side by side and never branch. */
#include <string.h>

#include "common/pool.h"
#include "common/vector.h"
#include "core/numbers.h"
#include "trainer/api.h"

enum { LANES = 8, FEW_EDGES = 24, BLOCK_ROWS = 128, BLOCK_FEATURES = 16, TASK_ROWS = 16 * BLOCK_ROWS };

typedef struct {
    const sp_bins *bins;
    const sp_strided *values;
    uint8_t *binned;
    int64_t stride;
} binning;

static inline void find_bins(const sp_bins *bins, int64_t feature, int n_lanes, const double *values, uint8_t *out) {
    const double *edges = bins->edges + bins->offsets[feature];
    const int64_t n_edges = bins->offsets[feature + 1] - bins->offsets[feature];
    int64_t at[LANES] = {0};
    for (int64_t width = n_edges; width > 1; width -= width / 2) {
        const int64_t half = width / 2;
        for (int lane = 0; lane < n_lanes; lane++)
            at[lane] += half & -(int64_t)(edges[at[lane] + half - 1] < values[lane]);
    }
    if (bins->categorical[feature])
        for (int lane = 0; lane < n_lanes; lane++)
            out[lane] = n_edges && edges[at[lane]] == values[lane] ? (uint8_t)(at[lane] + 1) : 0;
    else
        for (int lane = 0; lane < n_lanes; lane++)
            out[lane] = (uint8_t)(at[lane] + (values[lane] == values[lane])); /* NaN stayed at 0 */
}

/* Counting the edges below each value beats a search if they are few, since it fills whole vectors. */
SP_VECTORIZED static void count_edges(const double *edges, int64_t n_edges, const double *values, uint8_t *out) {
    enum { RUN = 32 };
    for (int first = 0; first < BLOCK_ROWS; first += RUN) {
        int64_t bins[RUN];
        for (int i = 0; i < RUN; i++) bins[i] = values[first + i] == values[first + i];
        for (int64_t edge = 0; edge < n_edges - 1; edge++)
            for (int i = 0; i < RUN; i++) bins[i] += edges[edge] < values[first + i];
        for (int i = 0; i < RUN; i++) out[first + i] = (uint8_t)bins[i];
    }
}

static void bin_values(const sp_bins *bins, int64_t feature, int64_t n_rows, const double *values, uint8_t *out) {
    const int64_t n_edges = bins->offsets[feature + 1] - bins->offsets[feature];
    if (n_rows == BLOCK_ROWS && n_edges <= FEW_EDGES && !bins->categorical[feature]) {
        count_edges(bins->edges + bins->offsets[feature], n_edges, values, out);
        return;
    }
    int64_t row = 0;
    for (; row + LANES <= n_rows; row += LANES) find_bins(bins, feature, LANES, values + row, out + row);
    for (; row < n_rows; row++) find_bins(bins, feature, 1, values + row, out + row);
}

/* Reads a block, and asks for the same cells of the next rows. NumPy arrays need not be aligned, hence memcpy. */
#define READ_AS(type)                                                                        \
    for (int64_t row = 0; row < n_rows; row++, data += row_stride) {                         \
        sp_prefetch((const void *)((uintptr_t)data + (uintptr_t)(BLOCK_ROWS * row_stride))); \
        for (int64_t k = 0; k < n_features; k++) {                                           \
            type value;                                                                      \
            memcpy(&value, data + k * feature_stride, sizeof value);                         \
            out[k][row] = value;                                                             \
        }                                                                                    \
    }

static void read_block(const sp_strided *source, const char *data, int64_t n_rows, int64_t n_features,
                       double (*out)[BLOCK_ROWS + LANES]) {
    const int64_t row_stride = source->row_stride, feature_stride = source->feature_stride;
    if (source->type == SP_BIN_FLOAT32) READ_AS(float)
    if (source->type == SP_BIN_FLOAT64) READ_AS(double)
    if (source->type == SP_BIN_INT32) READ_AS(int32_t)
}

static void bin_rows(void *context, int64_t task, int thread) {
    const binning *job = context;
    const sp_strided *source = job->values;
    const int64_t end = smaller((task + 1) * TASK_ROWS, source->n_rows);
    double values[BLOCK_FEATURES][BLOCK_ROWS + LANES]; /* the padding spreads the features over cache sets */
    for (int64_t row = task * TASK_ROWS; row < end; row += BLOCK_ROWS)
        for (int64_t column = 0; column < source->n_features; column += BLOCK_FEATURES) {
            const int64_t n_rows = smaller(end - row, BLOCK_ROWS), first = source->first_feature + column;
            const int64_t n_features = smaller(source->n_features - column, BLOCK_FEATURES);
            const char *data = source->data + row * source->row_stride + column * source->feature_stride;
            read_block(source, data, n_rows, n_features, values);
            for (int64_t k = 0; k < n_features; k++)
                bin_values(job->bins, first + k, n_rows, values[k], job->binned + (first + k) * job->stride + row);
        }
}

void sp_bin_dense(sp_pool *pool, const sp_bins *bins, const sp_strided *values, uint8_t *binned, int64_t stride) {
    binning job = {bins, values, binned, stride};
    sp_pool_run(pool, bin_rows, &job, (values->n_rows + TASK_ROWS - 1) / TASK_ROWS);
}

void sp_bin_entries(const sp_bins *bins, int64_t n_entries, const int64_t *rows, const int64_t *features,
                    const double *values, uint8_t *binned, int64_t stride) {
    for (int64_t i = 0; i < n_entries; i++)
        find_bins(bins, features[i], 1, values + i, binned + features[i] * stride + rows[i]);
}
