/* Reading a set of rows. Its columns are either dense, or lists of the rows outside the bin of zero. */
#ifndef SP_BINNED_H
#define SP_BINNED_H
#include <stddef.h>

#include "trainer/api.h"

enum { N_BINS = 256 };

typedef struct {
    const uint8_t *dense; /* NULL if the column is a list of entries */
    const int32_t *rows;  /* ascending */
    const uint8_t *codes;
    int32_t n_entries;
    uint8_t zero_bin;
} column;

static inline column column_of(const sp_rows *table, int64_t feature) {
    const sp_binned *binned = &table->binned;
    const int64_t place = binned->places ? binned->places[feature] : feature;
    if (place >= 0) return (column){.dense = binned->dense + place * table->n_rows};
    const int64_t first = binned->starts[feature];
    return (column){NULL, binned->rows + first, binned->codes + first, (int32_t)(binned->starts[feature + 1] - first),
                    binned->zero_bins[feature]};
}

static inline uint8_t entry_bin(const column *values, int64_t entry) { return values->codes[entry] ^ values->zero_bin; }

/* The first place from `begin` on whose row is at least `row`, or else `end`. It is quick if that is near. */
static inline int64_t seek_row(const int32_t *rows, int64_t begin, int64_t end, int64_t row) {
    int64_t step = 1;
    for (; begin + step <= end && rows[begin + step - 1] < row; step *= 2) begin += step;
    while (step /= 2) begin += begin + step <= end && rows[begin + step - 1] < row ? step : 0;
    return begin;
}

static inline double sum_part_losses(const sp_rows *table, int64_t part, int64_t begin, int64_t n_rows) {
    const sp_objective *by = &table->objective;
    return sp_loss_sum(by->parts + part, n_rows, table->margins + part * table->n_rows + begin, table->n_rows,
                       by->y + part * by->y_stride + begin, by->weights ? by->weights + begin : NULL);
}

static inline int64_t first_bin(const sp_bins *bins, int32_t feature) { return bins->offsets[feature] + feature; }

static inline int count_bins(const sp_bins *bins, int32_t feature) {
    return (int)(first_bin(bins, feature + 1) - first_bin(bins, feature));
}

#endif
