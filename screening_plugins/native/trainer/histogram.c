/* Most of a fit is spent in `add_row`. */
#include "trainer/histogram.h"

#include "common/vector.h"

/* A group's cells about fill the first cache, and its additions do not wait for each other. */
enum { GROUP = 8 };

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
    cell(*by_feature)[CELL_STRIDE] = (cell(*)[CELL_STRIDE])cells;
    for (int k = 0; k < width; k++) {
        cell *target = *(by_feature + k) + bins[group.at[k]];
        *target = sp_plus(*target, value);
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

SP_VECTORIZED static void add_chunk(const grower *tree, workspace *space, const feature_block *block, int64_t n_rows) {
    for (int first = 0; first < block->n_features; first += GROUP) {
        const places group = places_of(tree, block, first);
        cell *cells = space->cells + first * CELL_STRIDE;
        BY_WIDTH(block->n_features - first, for (int64_t i = 0; i < n_rows; i++) add_row(
                                                cells, group, WIDTH, space->chunk_bins[i], space->chunk_values[i]))
    }
}

/* Several groups share the work of finding their rows, a chunk at a time. */
SP_VECTORIZED static void fill_groups(const grower *tree, workspace *space, const feature_block *block, row_runs runs) {
    const rounded *derivatives = tree->derivatives;
    const tile part = *block->part;
    int64_t n_gathered = 0;
    for (const int32_t *row, *last; next_run(&runs, &row, &last);)
        while (row < last) {
            for (const int32_t *stop = row + smaller(last - row, CHUNK_ROWS - n_gathered); row < stop; row++) {
                const uint8_t *bins = part.bins + (int64_t)*row * part.n_features;
                sp_prefetch(bins);
                space->chunk_values[n_gathered] = as_cell(derivatives + *row);
                space->chunk_bins[n_gathered++] = bins;
            }
            if (n_gathered < CHUNK_ROWS) continue;
            add_chunk(tree, space, block, CHUNK_ROWS);
            n_gathered = 0;
        }
    add_chunk(tree, space, block, n_gathered);
}

static void fill_dense(const grower *tree, workspace *space, const feature_block *block, row_runs runs) {
    for (int k = 0; k < block->n_features; k++) space->slots[layout_of(tree, block->features[k])->place] = (uint8_t)k;
    if (block->n_features > GROUP)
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
        SP_UNROLL(4)
        for (int64_t i = 0; i < n_entries; i++)
            space->cells[targets[i]] = sp_plus(space->cells[targets[i]], space->chunk_values[sources[i]]);
    }
    return total;
}

/* A feature's commonest bin holds whatever its others do not. */
static void fill_sparse(const grower *tree, workspace *space, const feature_block *block, row_runs runs) {
    cell total = {0, 0};
    for (const int32_t *row, *last; next_run(&runs, &row, &last);)
        total = sp_plus(total, add_entries(tree, space, *block->part, row, last));
    for (int32_t k = 0; k < block->n_features && block->part->kind == SPARSE; k++) {
        const feature_layout own = *layout_of(tree, block->features[k]);
        cell *cells = space->cells + own.cell, rest = total;
        SP_UNROLL(4)
        for (int bin = 0; bin < own.size; bin++) rest = sp_minus(rest, cells[bin]);
        cells[own.commonest] = rest;
    }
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

SP_VECTORIZED void sp_add_cells(const grower *tree, const feature_block *block, block_cells target, block_cells other,
                                int how) {
    if (block->part->kind != DENSE) add_lines(target.cells, other.cells, block->part->n_cells, how);
    for (int k = 0; k < block->n_features && block->part->kind == DENSE; k++) {
        const feature_layout *own = layout_of(tree, block->features[k]);
        add_lines(cells_of(target, own), cells_of(other, own), own->size, how);
    }
}

void sp_clear_cells(const grower *tree, const feature_block *block, block_cells scratch) {
    cell *cells = scratch.cells.planes[PACKED];
    if (block->part->kind != DENSE) memset(cells, 0, (size_t)block->part->n_cells * sizeof *cells);
    for (int k = 0; k < block->n_features && block->part->kind == DENSE; k++)
        memset(cells + k * CELL_STRIDE, 0, layout_of(tree, block->features[k])->size * sizeof *cells);
}
