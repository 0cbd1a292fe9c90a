#include "trainer/tiles.h"

#include <stdlib.h>

#include "common/memory.h"
#include "common/vector.h"
#include "core/numbers.h"

enum { SAMPLE_ROWS = 1024, BLOCK_ROWS = 512, SPARSE_BLOCK_ROWS = 1 << 14 };
enum { MIN_SPARSE_FEATURES = 12, MIN_ENTRIES_PER_CELL = 8 };
static const double MAX_SPARSE_SHARE = 0.15;

/* ---- Which features go where ---- */

SP_VECTORIZED static int32_t count_others(const uint8_t *bins, int32_t n_rows, uint8_t bin) {
    int32_t n_others = 0;
    for (int32_t row = 0; row < n_rows; row++) n_others += bins[row] != bin;
    return n_others;
}

static int32_t whole_lines(int32_t n_cells) { return (int32_t)ceiling_ratio(n_cells, LINE_CELLS) * LINE_CELLS; }

static int32_t count_cells(const feature_layout *own) {
    return own->kind == FLAGS ? 1 : own->kind == SPARSE ? own->size : whole_lines(own->size);
}

static uint8_t sparse_kind(const tiling *layout, const feature_layout *own) {
    if (own->n_uncommon < layout->job->settings.min_samples_leaf) return UNUSED;
    return own->size == 3 && !own->categorical && !own->has_missing && !layout->job->settings.oblivious ? FLAGS
                                                                                                        : SPARSE;
}

/* A sample finds the commonest bin well enough, since only speed depends on it. Peers need one layout: the dense. */
static void describe_dense(const tiling *layout, const uint8_t *bins, feature_layout *own) {
    const int32_t n_rows = layout->job->n_rows;
    const int64_t step = ceiling_ratio(n_rows, SAMPLE_ROWS);
    int counts[N_BINS] = {0};
    own->has_missing = memchr(bins, 0, (size_t)n_rows);
    for (int64_t row = 0; row < n_rows; row += step) counts[bins[row]]++;
    for (int bin = 1; bin < own->size; bin++)
        if (counts[bin] > counts[own->commonest]) own->commonest = (uint8_t)bin;
    own->n_uncommon = (int32_t)larger(n_rows - counts[own->commonest] * step, 0);
    if (own->n_uncommon > 2 * MAX_SPARSE_SHARE * n_rows || layout->job->peers || *layout->status) return;
    own->n_uncommon = count_others(bins, n_rows, own->commonest);
    if (own->n_uncommon <= MAX_SPARSE_SHARE * n_rows) own->kind = sparse_kind(layout, own);
}

/* Every node pays for each cell, and every row for each tile. Enough entries must make up for both. */
static void describe_sparse(const tiling *layout, column values, feature_layout *own) {
    own->n_uncommon = values.n_entries, own->commonest = values.zero_bin;
    own->has_missing = memchr(values.codes, values.zero_bin, (size_t)values.n_entries);
    own->kind = sparse_kind(layout, own);
    const int64_t entries_per_cell = larger(MIN_ENTRIES_PER_CELL, layout->job->n_rows / TILE_CELLS);
    if (own->kind != UNUSED && values.n_entries < count_cells(own) * entries_per_cell) own->kind = RARE;
}

static void describe_feature(void *context, int64_t feature, int thread) {
    const tiling *layout = context;
    const sp_bins *bins = layout->job->bins;
    const column values = column_of(layout->job->rows, feature);
    feature_layout *own = layout->features + feature;
    *own = (feature_layout){
        .size = (uint16_t)count_bins(bins, (int32_t)feature), .kind = DENSE, .categorical = bins->categorical[feature]};
    const int32_t n_thresholds = own->categorical ? 0 : layout->job->settings.n_thresholds;
    own->stride = (uint8_t)(n_thresholds ? larger((own->size - 1) / n_thresholds, 1) : 1);
    if (values.dense)
        describe_dense(layout, values.dense, own);
    else
        describe_sparse(layout, values, own);
}

/* A few sparse features are not worth a pass over the rows of their own. */
static void merge_small_kind(tiling *layout, tile_kind kind, tile_kind instead) {
    const int32_t n_features = layout->job->bins->n_features;
    int32_t count = 0;
    for (int32_t feature = 0; feature < n_features; feature++) count += layout->features[feature].kind == kind;
    for (int32_t feature = 0; feature < n_features && count < MIN_SPARSE_FEATURES; feature++)
        if (layout->features[feature].kind == kind)
            layout->features[feature].kind = (uint8_t)(column_of(layout->job->rows, feature).dense ? instead : RARE);
}

static bool has_room(const tile *part, const feature_layout *own, int32_t n_cells) {
    if (part->kind != own->kind) return false;
    if (part->kind == DENSE) return part->n_features < DENSE_WIDTH;
    return part->n_cells + n_cells <= TILE_CELLS && part->n_entries + own->n_uncommon <= INT32_MAX;
}

static void place_features(tiling *layout) {
    int32_t *next = layout->order;
    tile *part = NULL;
    for (tile_kind kind = DENSE; kind < RARE; kind++)
        for (int32_t feature = 0; feature < layout->job->bins->n_features; feature++) {
            feature_layout *own = layout->features + feature;
            if (own->kind != kind) continue;
            const int32_t n_cells = count_cells(own);
            if (!part || !has_room(part, own, n_cells))
                *(part = layout->tiles + layout->n_tiles++) =
                    (tile){.kind = kind, .n_cells = kind == SPARSE ? TOTAL_CELL + 1 : 0, .features = next};
            own->cell = (uint16_t)part->n_cells, own->place = (uint8_t)part->n_features++;
            part->n_cells += n_cells, part->n_entries += own->n_uncommon;
            *next++ = feature;
        }
    layout->rare = (tile){.kind = RARE, .features = next};
    for (int32_t feature = 0; feature < layout->job->bins->n_features; feature++) {
        if (layout->features[feature].kind != RARE) continue;
        next[layout->rare.n_features++] = feature;
        layout->most_rare_entries = (int32_t)larger(layout->most_rare_entries, layout->features[feature].n_uncommon);
    }
    for (part = layout->tiles; part < layout->tiles + layout->n_tiles; part++) {
        part->first_cell = layout->n_cells;
        layout->n_cells += part->n_cells = whole_lines(part->n_cells);
    }
}

/* ---- Filling ---- */

static bool allocate_tile(tile *part, int64_t n_rows) {
    if (part->kind == DENSE) {
        part->bins = sp_scattered_alloc((size_t)(n_rows * part->n_features + DENSE_WIDTH));
        return part->bins;
    }
    part->entries = calloc((size_t)part->n_entries + ENTRY_RUN, sizeof *part->entries);
    part->starts = calloc((size_t)n_rows + 1, sizeof *part->starts);
    return part->entries && part->starts;
}

SP_VECTORIZED static void count_entries(const uint8_t *restrict bins, int64_t n_rows, uint8_t commonest,
                                        uint32_t *restrict counts) {
    for (int64_t row = 0; row < n_rows; row++) counts[row] += bins[row] != commonest;
}

/* A task takes some consecutive rows. In a sparse table they are many, as each task visits every feature. */
static int64_t rows_per_task(const tiling *layout) {
    return layout->job->rows->binned.places ? SPARSE_BLOCK_ROWS : BLOCK_ROWS;
}

/* Fills the dense tiles, and leaves the length of row r of a sparse one in starts[r]. */
static void start_rows(void *context, int64_t task, int thread) {
    const tiling *layout = context;
    const int64_t begin = task * rows_per_task(layout),
                  end = smaller(begin + rows_per_task(layout), layout->job->n_rows);
    for (int32_t index = 0; index < layout->n_tiles && !*layout->status; index++) {
        const tile part = layout->tiles[index];
        for (int32_t k = 0; k < part.n_features; k++) {
            const column values = column_of(layout->job->rows, part.features[k]);
            const uint8_t *restrict bins = values.dense;
            if (part.kind == DENSE)
                for (int64_t row = begin; row < end; row++) part.bins[row * part.n_features + k] = bins[row];
            else if (bins)
                count_entries(bins + begin, end - begin, layout->features[part.features[k]].commonest,
                              part.starts + begin);
            int64_t entry = seek_row(values.rows, 0, values.n_entries, begin);
            for (; entry < values.n_entries && values.rows[entry] < end; entry++) part.starts[values.rows[entry]]++;
        }
    }
}

static void write_entry(const tile *part, feature_layout own, int64_t row, uint8_t bin) {
    part->entries[--part->starts[row]] = (uint16_t)(own.cell + (part->kind == FLAGS ? 0 : bin));
}

/* Rows are filled backwards, so each one's `starts` moves from its end to its start. */
static void write_entries(void *context, int64_t task, int thread) {
    const tiling *layout = context;
    const int64_t begin = task * rows_per_task(layout),
                  end = smaller(begin + rows_per_task(layout), layout->job->n_rows);
    for (int32_t index = 0; index < layout->n_tiles && !*layout->status; index++) {
        const tile part = layout->tiles[index];
        for (int32_t k = part.n_features; part.kind != DENSE && k--;) {
            const feature_layout own = layout->features[part.features[k]];
            const column values = column_of(layout->job->rows, part.features[k]);
            for (int64_t row = begin; values.dense && row < end; row++)
                if (values.dense[row] != own.commonest) write_entry(&part, own, row, values.dense[row]);
            int64_t entry = seek_row(values.rows, 0, values.n_entries, begin);
            for (; entry < values.n_entries && values.rows[entry] < end; entry++)
                write_entry(&part, own, values.rows[entry], entry_bin(&values, entry));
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
    merge_small_kind(layout, FLAGS, SPARSE);
    merge_small_kind(layout, SPARSE, DENSE);
    place_features(layout);
    if (!(layout->rare_columns = calloc((size_t)layout->rare.n_features + 1, sizeof(column)))) return false;
    for (int32_t k = 0; k < layout->rare.n_features; k++)
        layout->rare_columns[k] = column_of(layout->job->rows, layout->rare.features[k]);
    for (int32_t index = 0; index < layout->n_tiles; index++)
        if (!allocate_tile(layout->tiles + index, n_rows)) return false;
    sp_pool_run(pool, start_rows, layout, ceiling_ratio(n_rows, rows_per_task(layout)));
    for (const tile *part = layout->tiles; part < layout->tiles + layout->n_tiles; part++)
        for (int64_t row = 0; row < n_rows && part->kind != DENSE; row++) part->starts[row + 1] += part->starts[row];
    sp_pool_run(pool, write_entries, layout, ceiling_ratio(n_rows, rows_per_task(layout)));
    return true;
}

void sp_free_tiles(tiling *layout) {
    for (int32_t index = 0; index < layout->n_tiles; index++) {
        const tile part = layout->tiles[index];
        sp_aligned_free(part.bins), free(part.entries), free(part.starts);
    }
    free(layout->tiles), free(layout->order), free(layout->features), free(layout->rare_columns);
}
