/* The bins again, row by row, as histograms read them. */
#include <stdlib.h>

#include "trainer/grower.h"

enum { SAMPLE_ROWS = 1024, BLOCK_ROWS = 512, MIN_SPARSE_WIDTH = 8, CACHE_LINE = 64 };
static const double MAX_SPARSE_SHARE = 0.1;

/* Returns the share of rows in other bins. A sample will do, since only speed depends on it. */
static double find_commonest_bin(training_rows *data, int64_t feature) {
    const int64_t n_rows = data->job->n_rows, step = ceiling_ratio(n_rows, SAMPLE_ROWS);
    const uint8_t *column = data->job->binned + feature * n_rows;
    int counts[N_BINS] = {0}, commonest = 0;
    for (int64_t row = 0; row < n_rows; row += step) counts[column[row]]++;
    for (int bin = 1; bin < count_bins(data->job->bins, (int32_t)feature); bin++)
        if (counts[bin] > counts[commonest]) commonest = bin;
    data->commonest_bins[feature] = (uint8_t)commonest;
    return 1 - counts[commonest] / (double)ceiling_ratio(n_rows, step);
}

bool sp_allocate_tiles(training_rows *data) {
    const int64_t n_rows = data->job->n_rows, n_features = data->job->bins->n_features;
    data->tiles = calloc((size_t)ceiling_ratio(n_features, TILE_WIDTH), sizeof *data->tiles);
    data->commonest_bins = malloc((size_t)n_features);
    if (!data->tiles || !data->commonest_bins) return false;
    for (int64_t first = 0; first < n_features; first += TILE_WIDTH) {
        tile *part = data->tiles + data->n_tiles++;
        *part = (tile){(int32_t)first, (int32_t)smaller(n_features - first, TILE_WIDTH)};
        double n_uncommon = 0;
        for (int k = 0; k < part->width; k++) n_uncommon += find_commonest_bin(data, first + k);
        if (part->width >= MIN_SPARSE_WIDTH && n_uncommon <= MAX_SPARSE_SHARE * part->width)
            part->uncommon = calloc((size_t)n_rows, sizeof *part->uncommon);
        else
            part->bins = aligned_alloc(CACHE_LINE, (size_t)ceiling_ratio(n_rows * part->width, CACHE_LINE) * CACHE_LINE);
        if (!part->uncommon && !part->bins) return false;
    }
    return true;
}

void sp_free_tiles(training_rows *data) {
    for (int32_t index = 0; index < data->n_tiles; index++) {
        free(data->tiles[index].bins);
        free(data->tiles[index].uncommon);
    }
    free(data->tiles);
    free(data->commonest_bins);
}

static void fill_block(void *context, int64_t block, int thread) {
    const training_rows *data = context;
    const int64_t n_rows = data->job->n_rows, begin = block * BLOCK_ROWS, end = smaller(begin + BLOCK_ROWS, n_rows);
    for (int64_t feature = 0; feature < data->job->bins->n_features && !data->status; feature++) {
        const tile part = data->tiles[feature / TILE_WIDTH];
        const uint8_t *restrict column = data->job->binned + feature * n_rows;
        const int place = (int)(feature % TILE_WIDTH), commonest = data->commonest_bins[feature];
        if (part.bins)
            for (int64_t row = begin; row < end; row++) part.bins[row * part.width + place] = column[row];
        else
            for (int64_t row = begin; row < end; row++) part.uncommon[row] |= (uint32_t)(column[row] != commonest) << place;
    }
}

void sp_fill_tiles(training_rows *data, sp_pool *pool) {
    sp_pool_run(pool, fill_block, data, ceiling_ratio(data->job->n_rows, BLOCK_ROWS));
}
