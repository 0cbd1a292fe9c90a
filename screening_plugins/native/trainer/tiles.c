#include "trainer/tiles.h"

#include <stdlib.h>

#include "common/vector.h"
#include "trainer/grower.h"

enum { SAMPLE_ROWS = 1024, BLOCK_ROWS = 512, CACHE_LINE = 64, MIN_SPARSE_FEATURES = 12 };
static const double MAX_SPARSE_SHARE = 0.15;

static const uint8_t *column_of(const tiling *layout, int64_t feature) {
    return layout->job->binned + feature * layout->job->n_rows;
}

/* ---- Which features go where ---- */

SP_VECTORIZED static int32_t count_others(const uint8_t *column, int32_t n_rows, uint8_t bin) {
    int32_t n_others = 0;
    for (int32_t row = 0; row < n_rows; row++) n_others += column[row] != bin;
    return n_others;
}

/* A sample finds the commonest bin well enough, since only speed depends on it. */
static void describe_feature(void *context, int64_t feature, int thread) {
    const tiling *layout = context;
    const sp_training_job *job = layout->job;
    const uint8_t *column = column_of(layout, feature);
    const int64_t step = ceiling_ratio(job->n_rows, SAMPLE_ROWS);
    const int size = count_bins(job->bins, (int32_t)feature);
    int counts[N_BINS] = {0}, commonest = 0;
    for (int64_t row = 0; row < job->n_rows; row += step) counts[column[row]]++;
    for (int bin = 1; bin < size; bin++)
        if (counts[bin] > counts[commonest]) commonest = bin;
    feature_layout *own = layout->features + feature;
    *own = (feature_layout){.n_uncommon = (int32_t)larger(job->n_rows - counts[commonest] * step, 0),
                            .size = (uint16_t)size, .kind = DENSE, .commonest = (uint8_t)commonest,
                            .categorical = job->bins->categorical[feature]};
    if (own->n_uncommon > 2 * MAX_SPARSE_SHARE * job->n_rows || *layout->status) return;
    own->n_uncommon = count_others(column, job->n_rows, own->commonest);
    if (own->n_uncommon > MAX_SPARSE_SHARE * job->n_rows) return;
    const bool two_values = size == 3 && !own->categorical && !memchr(column, 0, (size_t)job->n_rows);
    own->kind = two_values && !job->settings.oblivious ? FLAGS : SPARSE;
}

/* A few sparse features are not worth a pass over the rows of their own. */
static void merge_rare_kind(tiling *layout, tile_kind kind, tile_kind instead) {
    feature_layout *first = layout->features, *end = first + layout->job->bins->n_features;
    int32_t count = 0;
    for (const feature_layout *own = first; own < end; own++) count += own->kind == kind;
    for (feature_layout *own = first; own < end && count < MIN_SPARSE_FEATURES; own++)
        if (own->kind == kind) own->kind = (uint8_t)instead;
}

static int32_t whole_lines(int32_t n_cells) { return (int32_t)ceiling_ratio(n_cells, LINE_CELLS) * LINE_CELLS; }

static bool has_room(const tile *part, const feature_layout *own, int32_t n_cells) {
    if (part->kind != own->kind) return false;
    if (part->kind == DENSE) return part->n_features < DENSE_WIDTH;
    return part->n_cells + n_cells <= TILE_CELLS && part->n_entries + own->n_uncommon <= INT32_MAX;
}

static void place_features(tiling *layout) {
    int32_t *next = layout->order;
    tile *part = NULL;
    for (tile_kind kind = DENSE; kind < N_TILE_KINDS; kind++)
        for (int32_t feature = 0; feature < layout->job->bins->n_features; feature++) {
            feature_layout *own = layout->features + feature;
            if (own->kind != kind) continue;
            const int32_t n_cells = kind == FLAGS ? 1 : kind == SPARSE ? own->size : whole_lines(own->size);
            if (!part || !has_room(part, own, n_cells))
                *(part = layout->tiles + layout->n_tiles++) = (tile){.kind = kind, .features = next};
            own->cell = (uint16_t)part->n_cells, own->place = (uint8_t)part->n_features++;
            part->n_cells += n_cells, part->n_entries += own->n_uncommon;
            *next++ = feature;
        }
    for (part = layout->tiles; part < layout->tiles + layout->n_tiles; part++) {
        part->first_cell = layout->n_cells;
        layout->n_cells += part->n_cells = whole_lines(part->n_cells);
    }
}

/* ---- Filling ---- */

static bool allocate_tile(tile *part, int64_t n_rows) {
    if (part->kind == DENSE) {
        part->bins = aligned_alloc(CACHE_LINE, (size_t)ceiling_ratio(n_rows * part->n_features, CACHE_LINE) * CACHE_LINE);
        return part->bins;
    }
    part->entries = calloc((size_t)part->n_entries + ENTRY_RUN, sizeof *part->entries);
    part->starts = calloc((size_t)n_rows + 1, sizeof *part->starts);
    return part->entries && part->starts;
}

SP_VECTORIZED static void count_entries(const uint8_t *restrict column, int64_t n_rows, uint8_t commonest,
                                        uint32_t *restrict counts) {
    for (int64_t row = 0; row < n_rows; row++) counts[row] += column[row] != commonest;
}

/* Fills the dense tiles, and leaves the length of row r of a sparse one in starts[r + 1]. */
static void start_rows(void *context, int64_t block, int thread) {
    const tiling *layout = context;
    const int64_t begin = block * BLOCK_ROWS, end = smaller(begin + BLOCK_ROWS, layout->job->n_rows);
    for (int32_t index = 0; index < layout->n_tiles && !*layout->status; index++) {
        const tile part = layout->tiles[index];
        for (int32_t k = 0; k < part.n_features; k++) {
            const uint8_t *restrict column = column_of(layout, part.features[k]);
            if (part.kind == DENSE)
                for (int64_t row = begin; row < end; row++) part.bins[row * part.n_features + k] = column[row];
            else
                count_entries(column + begin, end - begin, layout->features[part.features[k]].commonest, part.starts + begin + 1);
        }
    }
}

static void write_entries(void *context, int64_t block, int thread) {
    const tiling *layout = context;
    const int64_t begin = block * BLOCK_ROWS, n_rows = smaller(BLOCK_ROWS, layout->job->n_rows - begin);
    for (int32_t index = 0; index < layout->n_tiles && !*layout->status; index++) {
        const tile part = layout->tiles[index];
        if (part.kind == DENSE) continue;
        uint32_t next[BLOCK_ROWS];
        memcpy(next, part.starts + begin, (size_t)n_rows * sizeof *next);
        for (int32_t k = 0; k < part.n_features; k++) {
            const feature_layout own = layout->features[part.features[k]];
            const uint8_t *column = column_of(layout, part.features[k]) + begin;
            for (int64_t row = 0; row < n_rows; row++)
                if (column[row] != own.commonest)
                    part.entries[next[row]++] = (uint16_t)(own.cell + (part.kind == FLAGS ? 0 : column[row]));
        }
    }
}

bool sp_lay_tiles(tiling *layout, sp_pool *pool) {
    const int64_t n_rows = layout->job->n_rows, n_features = layout->job->bins->n_features;
    layout->features = calloc((size_t)n_features, sizeof *layout->features);
    layout->order = calloc((size_t)n_features, sizeof *layout->order);
    layout->tiles = calloc((size_t)n_features, sizeof *layout->tiles);
    if (!layout->features || !layout->order || !layout->tiles) return false;
    sp_pool_run(pool, describe_feature, layout, n_features);
    merge_rare_kind(layout, FLAGS, SPARSE);
    merge_rare_kind(layout, SPARSE, DENSE);
    place_features(layout);
    for (int32_t index = 0; index < layout->n_tiles; index++)
        if (!allocate_tile(layout->tiles + index, n_rows)) return false;
    sp_pool_run(pool, start_rows, layout, ceiling_ratio(n_rows, BLOCK_ROWS));
    for (const tile *part = layout->tiles; part < layout->tiles + layout->n_tiles; part++)
        for (int64_t row = 0; row < n_rows && part->kind != DENSE; row++) part->starts[row + 1] += part->starts[row];
    sp_pool_run(pool, write_entries, layout, ceiling_ratio(n_rows, BLOCK_ROWS));
    return true;
}

void sp_free_tiles(tiling *layout) {
    for (int32_t index = 0; index < layout->n_tiles; index++) {
        const tile part = layout->tiles[index];
        free(part.bins), free(part.entries), free(part.starts);
    }
    free(layout->tiles), free(layout->order), free(layout->features);
}
