/* Most of a fit is spent in `add_row`. */
#include "trainer/histogram.h"

#include "common/vector.h"

/* A group's cells about fill the first cache, and its additions do not wait for each other. */
enum { GROUP = 8 };
enum { CACHE_BYTES = 1 << 20 };

/* Part of a node's rows, a stripe's at a time. */
typedef struct {
    const int32_t *rows;
    const span *next;
    int64_t begin, end; /* counted from the next span's first row */
} row_runs;

static bool next_run(row_runs *runs, const int32_t **first, const int32_t **last) {
    if (runs->end <= 0) return false;
    const int32_t *rows = runs->rows + runs->next->begin[IN_BAG];
    const int64_t size = runs->next->end[IN_BAG] - runs->next->begin[IN_BAG];
    *first = rows + smaller(larger(runs->begin, 0), size);
    *last = rows + smaller(runs->end, size);
    *runs = (row_runs){runs->rows, runs->next + 1, runs->begin - size, runs->end - size};
    return true;
}

/* ---- Dense tiles ---- */

static bool is_cached(const grower *tree, const tile *part) {
    return tree->job->n_rows * (part->n_features + (int64_t)sizeof(rounded)) < CACHE_BYTES;
}

/* Each width of group gets a loop of its own, with the features unrolled. */
#define BY_WIDTH(width, call)       \
    switch (width) {                \
        case 1: {                   \
            enum { WIDTH = 1 };     \
            call;                   \
        } break;                    \
        case 2: {                   \
            enum { WIDTH = 2 };     \
            call;                   \
        } break;                    \
        case 3: {                   \
            enum { WIDTH = 3 };     \
            call;                   \
        } break;                    \
        case 4: {                   \
            enum { WIDTH = 4 };     \
            call;                   \
        } break;                    \
        case 5: {                   \
            enum { WIDTH = 5 };     \
            call;                   \
        } break;                    \
        case 6: {                   \
            enum { WIDTH = 6 };     \
            call;                   \
        } break;                    \
        case 7: {                   \
            enum { WIDTH = 7 };     \
            call;                   \
        } break;                    \
        default: {                  \
            enum { WIDTH = GROUP }; \
            call;                   \
        }                           \
    }

/* Where a group's bins lie in a row of its tile. */
typedef struct {
    uint8_t at[GROUP];
} places;

static inline void add_row(cell *cells, places group, int width, const uint8_t *bins, cell value) {
    for (int k = 0; k < width; k++) {
        /* In this order, the feature's offset becomes part of the instruction. */
        cell(*by_feature)[CELL_STRIDE] = (cell(*)[CELL_STRIDE])(cells + bins[group.at[k]]);
        by_feature[k][0] = sp_plus(by_feature[k][0], value);
    }
}

static places places_of(const grower *tree, const feature_block *block, int first) {
    places group = {0};
    for (int k = 0; k < GROUP && first + k < block->n_features; k++)
        group.at[k] = layout_of(tree, block->features[first + k])->place;
    return group;
}

SP_VECTORIZED static void add_rows(const grower *tree, workspace *space, const feature_block *block, const int32_t *row,
                                   const int32_t *last) {
    const places group = places_of(tree, block, 0);
    const rounded *derivatives = tree->derivatives;
    const uint8_t *bins = block->part->bins;
    const int64_t stride = block->part->n_features;
    BY_WIDTH(block->n_features, for (; row < last; row++) add_row(space->cells, group, WIDTH, bins + *row * stride,
                                                                  as_cell(derivatives + *row)))
}

/* Copies up to CHUNK_ROWS of the rows, and returns their number. */
static int64_t take_rows(row_runs *runs, const int32_t **first, const int32_t **last, int32_t *rows) {
    int64_t n_rows = 0;
    while (n_rows < CHUNK_ROWS && (*first < *last || next_run(runs, first, last))) {
        const int64_t n = smaller(*last - *first, CHUNK_ROWS - n_rows);
        memcpy(rows + n_rows, *first, (size_t)n * sizeof *rows);
        n_rows += n, *first += n;
    }
    return n_rows;
}

/* While a chunk's rows are added, those of the next are fetched from memory, a few at a time. */
SP_VECTORIZED static void add_chunk(const grower *tree, workspace *space, const feature_block *block, int64_t n_rows,
                                    int64_t n_next) {
    enum { STEP = 16 };
    const int64_t share = ceiling_ratio(STEP, ceiling_ratio(block->n_features, GROUP));
    const int64_t step = n_next ? STEP : n_rows;
    const int32_t *next = space->next_rows, *last = next + n_next;
    for (int first = 0; first < block->n_features; first += GROUP) {
        const places group = places_of(tree, block, first);
        cell *cells = space->cells + first * CELL_STRIDE;
        for (int64_t begin = 0; begin < n_rows; begin += step) {
            for (const int32_t *stop = next + smaller(share, last - next); next < stop; next++) {
                sp_prefetch(block->part->bins + (int64_t)*next * block->part->n_features);
                sp_prefetch(tree->derivatives + *next);
            }
            const int64_t end = smaller(begin + step, n_rows);
            BY_WIDTH(block->n_features - first, for (int64_t i = begin; i < end; i++) add_row(
                                                    cells, group, WIDTH, space->chunk_bins[i], space->chunk_values[i]))
        }
    }
}

/* Several groups share the work of finding their rows, a chunk at a time. */
SP_VECTORIZED static void fill_groups(const grower *tree, workspace *space, const feature_block *block, row_runs runs) {
    const rounded *derivatives = tree->derivatives;
    const tile part = *block->part;
    const int32_t *first = tree->rows, *last = first;
    for (int64_t n_rows = take_rows(&runs, &first, &last, space->next_rows), n_next; n_rows; n_rows = n_next) {
        for (int64_t i = 0; i < n_rows; i++) {
            const int64_t row = space->next_rows[i];
            memcpy(space->chunk_bins[i], part.bins + row * part.n_features, DENSE_WIDTH);
            space->chunk_values[i] = as_cell(derivatives + row);
        }
        n_next = take_rows(&runs, &first, &last, space->next_rows);
        add_chunk(tree, space, block, n_rows, is_cached(tree, &part) ? 0 : n_next);
    }
}

static void fill_dense(const grower *tree, workspace *space, const feature_block *block, row_runs runs) {
    for (int k = 0; k < block->n_features; k++) space->slots[layout_of(tree, block->features[k])->place] = (uint8_t)k;
    if (block->n_features > GROUP || !is_cached(tree, block->part))
        fill_groups(tree, space, block, runs);
    else
        for (const int32_t *row, *last; next_run(&runs, &row, &last);) add_rows(tree, space, block, row, last);
}

/* ---- Sparse tiles ---- */

/* Rows' entries are first laid end to end, as a loop over each row's would end at unpredictable times.
 * Returns the sum of the rows. */
SP_VECTORIZED static cell add_entries(const grower *tree, workspace *space, tile part, const int32_t *row,
                                      const int32_t *last) {
    const rounded *derivatives = tree->derivatives;
    uint16_t *targets = space->chunk_entries[0], *sources = space->chunk_entries[1];
    cell total = {0, 0};
    while (row < last) {
        int64_t n_entries = 0;
        for (int64_t i = 0; i < CHUNK_ROWS / 4 && n_entries < CHUNK_ROWS && row < last; i++, row++) {
            const uint16_t *entries = part.entries + part.starts[*row];
            const int64_t length = part.starts[*row + 1] - part.starts[*row];
            total = sp_plus(total, space->chunk_values[i] = as_cell(derivatives + *row));
            int64_t done = 0;
            do {
                memcpy(targets + n_entries + done, entries + done, ENTRY_RUN * sizeof *entries);
                for (int k = 0; k < ENTRY_RUN; k++) sources[n_entries + done + k] = (uint16_t)i;
            } while ((done += ENTRY_RUN) < length);
            n_entries += length;
        }
        space->n_entries += space->n_chunk_entries = n_entries;
        SP_UNROLL(4)
        for (int64_t i = 0; i < n_entries; i++)
            space->cells[targets[i]] = sp_plus(space->cells[targets[i]], space->chunk_values[sources[i]]);
    }
    return total;
}

static void fill_sparse(const grower *tree, workspace *space, const feature_block *block, row_runs runs) {
    cell total = {0, 0};
    space->n_entries = space->n_chunk_entries = 0;
    for (const int32_t *row, *last; next_run(&runs, &row, &last);)
        total = sp_plus(total, add_entries(tree, space, *block->part, row, last));
    if (block->part->kind == SPARSE) space->cells[TOTAL_CELL] = total;
}

/* A feature's commonest bin holds whatever its others do not. What its cell held before does not matter. */
SP_VECTORIZED static void complete_cells(const grower *tree, const feature_block *block, block_cells cells) {
    for (int32_t k = 0; k < block->n_features; k++) {
        const feature_layout own = *layout_of(tree, block->features[k]);
        for (int plane = 0; plane < count_planes(cells.cells); plane++) {
            cell *all = cells.cells.planes[plane], *commonest = all + own.cell + own.commonest;
            *commonest = sp_plus(*commonest, sp_minus(all[TOTAL_CELL], sum_plane(all + own.cell, own.size)));
        }
    }
}

void sp_complete_cells(const grower *tree, const feature_block *block, block_cells cells) {
    complete_cells(tree, block, cells);
}

block_cells sp_fill_cells(const grower *tree, workspace *space, const feature_block *block, int32_t node, int32_t begin,
                          int32_t end) {
    const row_runs runs = {tree->rows, span_of(tree, node, 0), begin, end};
    const bool dense = block->part->kind == DENSE;
    (dense ? fill_dense : fill_sparse)(tree, space, block, runs);
    return (block_cells){space, {{space->cells, NULL}}, dense ? space->slots : NULL};
}

/* ---- Whole blocks of cells ---- */

static inline void add_line(uint64_t *restrict to, const uint64_t *restrict from, int how) {
    enum { WORDS = 2 * LINE_CELLS };
    if (how == COPY) memcpy(to, from, WORDS * sizeof *to);
    for (int i = 0; i < WORDS && how == ADD; i++) to[i] += from[i];
    for (int i = 0; i < WORDS && how == SUBTRACT; i++) to[i] -= from[i];
}

static inline void add_lines(cell_array target, cell_array other, int32_t n_cells, int how) {
    for (int32_t first = 0; first < n_cells; first += LINE_CELLS)
        add_line((uint64_t *)(target.planes[PACKED] + first), (const uint64_t *)(other.planes[PACKED] + first), how);
    for (int32_t i = 0; target.planes[WIDE] && i < n_cells; i++) {
        const cell wide = cell_at(other, i).planes[WIDE];
        target.planes[WIDE][i] = (how == ADD ? sp_plus : sp_minus)(target.planes[WIDE][i], wide);
    }
}

SP_VECTORIZED static void add_cells(const grower *tree, const feature_block *block, block_cells target,
                                    block_cells other, int how) {
    if (block->part->kind != DENSE) add_lines(target.cells, other.cells, block->part->n_cells, how);
    for (int k = 0; k < block->n_features && block->part->kind == DENSE; k++) {
        const feature_layout *own = layout_of(tree, block->features[k]);
        add_lines(cells_of(target, own), cells_of(other, own), own->size, how);
    }
}

void sp_add_cells(const grower *tree, const feature_block *block, block_cells target, block_cells other, int how) {
    add_cells(tree, block, target, other, how);
}

/* ---- Clearing. Where few cells were written, it is quicker to find those again. ---- */

static void clear_sparse(const grower *tree, workspace *space, const feature_block *block) {
    const int32_t n_cells = block->part->n_cells;
    if (space->n_entries > space->n_chunk_entries || (space->n_entries + block->n_features) * LINE_CELLS > n_cells) {
        memset(space->cells, 0, (size_t)n_cells * sizeof(cell));
        return;
    }
    for (int64_t i = 0; i < space->n_entries; i++) space->cells[space->chunk_entries[0][i]] = (cell){0, 0};
    if (block->part->kind != SPARSE) return;
    space->cells[TOTAL_CELL] = (cell){0, 0};
    for (int32_t k = 0; k < block->n_features; k++) {
        const feature_layout *own = layout_of(tree, block->features[k]);
        space->cells[own->cell + own->commonest] = (cell){0, 0};
    }
}

static void clear_dense(const grower *tree, workspace *space, const feature_block *block, int32_t node) {
    const span *rows = span_of(tree, node, 0);
    const int32_t *first = tree->rows + rows->begin[IN_BAG], n_rows = tree->nodes[node].n_rows;
    const bool in_one_stripe = n_rows == rows->end[IN_BAG] - rows->begin[IN_BAG];
    const int64_t stride = block->part->n_features;
    for (int k = 0; k < block->n_features; k++) {
        const feature_layout *own = layout_of(tree, block->features[k]);
        const uint8_t *bins = block->part->bins + own->place;
        cell *cells = space->cells + k * CELL_STRIDE;
        if (in_one_stripe && n_rows < own->size / 8)
            for (int32_t i = 0; i < n_rows; i++) cells[bins[first[i] * stride]] = (cell){0, 0};
        else
            memset(cells, 0, own->size * sizeof *cells);
    }
}

void sp_clear_cells(const grower *tree, workspace *space, const feature_block *block, int32_t node) {
    if (block->part->kind == DENSE)
        clear_dense(tree, space, block, node);
    else
        clear_sparse(tree, space, block);
}
