/* Values to bins, by binary searches that run side by side and never branch. */
#include <string.h>

#include "common/pool.h"
#include "trainer/api.h"

enum { LANES = 8, BLOCK_ROWS = 128, TASK_ROWS = 16 * BLOCK_ROWS };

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
        for (int lane = 0; lane < n_lanes; lane++) at[lane] += edges[at[lane] + half - 1] < values[lane] ? half : 0;
    }
    if (bins->categorical[feature])
        for (int lane = 0; lane < n_lanes; lane++)
            out[lane] = n_edges && edges[at[lane]] == values[lane] ? (uint8_t)(at[lane] + 1) : 0;
    else
        for (int lane = 0; lane < n_lanes; lane++)
            out[lane] = (uint8_t)(at[lane] + (values[lane] == values[lane])); /* NaN stayed at 0 */
}

/* NumPy arrays need not be aligned, hence memcpy. */
#define READ_AS(type)                                     \
    for (int64_t row = 0; row < n_rows; row++) {          \
        type value;                                       \
        memcpy(&value, data + row * stride, sizeof value); \
        out[row] = value;                                 \
    }

static void read_values(int type, const char *data, int64_t stride, int64_t n_rows, double *out) {
    if (type == SP_BIN_FLOAT32) READ_AS(float)
    if (type == SP_BIN_FLOAT64) READ_AS(double)
    if (type == SP_BIN_INT32) READ_AS(int32_t)
}

/* A block of rows stays in the cache while all of its features are binned. */
static void bin_rows(void *context, int64_t task, int thread) {
    const binning *job = context;
    const sp_strided *source = job->values;
    const int64_t end = (task + 1) * TASK_ROWS < source->n_rows ? (task + 1) * TASK_ROWS : source->n_rows;
    for (int64_t first = task * TASK_ROWS; first < end; first += BLOCK_ROWS) {
        const int64_t n_rows = end - first < BLOCK_ROWS ? end - first : BLOCK_ROWS;
        for (int64_t column = 0; column < source->n_features; column++) {
            const int64_t feature = source->first_feature + column;
            const char *data = source->data + first * source->row_stride + column * source->feature_stride;
            uint8_t *out = job->binned + feature * job->stride + first;
            double values[BLOCK_ROWS];
            read_values(source->type, data, source->row_stride, n_rows, values);
            int64_t row = 0;
            for (; row + LANES <= n_rows; row += LANES) find_bins(job->bins, feature, LANES, values + row, out + row);
            for (; row < n_rows; row++) find_bins(job->bins, feature, 1, values + row, out + row);
        }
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
