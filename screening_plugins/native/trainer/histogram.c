/* Rows to cells, and cells to running sums. Most of a large fit is spent in `add_chunk`. */
#include "common/vector.h"
#include "trainer/grower.h"

/* A group's cells about fill the first cache, and its additions do not wait for each other. */
enum { GROUP = 8, SHORT_FEATURE = 4 };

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

static inline cell as_cell(rounded row) {
    return (cell){(uint64_t)row.gradient, (uint64_t)row.hessian << COUNT_BITS | 1};
}

static inline void add_group(workspace *space, int n_rows, cell (*cells)[CELL_STRIDE], const int32_t *features,
                             int n_features) {
    int64_t place[GROUP];
    for (int k = 0; k < n_features; k++) place[k] = (uint32_t)features[k] % TILE_WIDTH;
    for (int i = 0; i < n_rows; i++) {
        const uint8_t *bins = space->chunk_bins[i];
        const cell value = space->chunk_values[i];
        for (int k = 0; k < n_features; k++) cells[k][bins[place[k]]] += value;
    }
}

/* Each width of group gets a loop of its own, with the features unrolled. */
SP_VECTORIZED static void add_chunk(workspace *space, int n_rows, const feature_block *block) {
    for (int k = 0; k < block->n_features; k += GROUP) {
        cell(*cells)[CELL_STRIDE] = space->cells + k;
        const int32_t *features = block->features + k;
        switch (block->n_features - k) {
            case 1: add_group(space, n_rows, cells, features, 1); break;
            case 2: add_group(space, n_rows, cells, features, 2); break;
            case 3: add_group(space, n_rows, cells, features, 3); break;
            case 4: add_group(space, n_rows, cells, features, 4); break;
            case 5: add_group(space, n_rows, cells, features, 5); break;
            case 6: add_group(space, n_rows, cells, features, 6); break;
            case 7: add_group(space, n_rows, cells, features, 7); break;
            default: add_group(space, n_rows, cells, features, GROUP);
        }
    }
}

static void fill_dense(const grower *tree, workspace *space, const feature_block *block, tile part, row_runs runs) {
    const rounded *derivatives = tree->derivatives;
    int64_t n_gathered = 0;
    for (const int32_t *row, *last; next_run(&runs, &row, &last);)
        while (row < last) {
            for (const int32_t *stop = row + smaller(last - row, CHUNK_ROWS - n_gathered); row < stop; row++) {
                const uint8_t *bins = part.bins + (int64_t)*row * part.width;
                __builtin_prefetch(bins, 0, 2);
                space->chunk_values[n_gathered] = as_cell(derivatives[*row]);
                space->chunk_bins[n_gathered++] = bins;
            }
            if (n_gathered < CHUNK_ROWS) continue;
            add_chunk(space, CHUNK_ROWS, block);
            n_gathered = 0;
        }
    add_chunk(space, (int)n_gathered, block);
}

/* Every row counts as in each feature's commonest bin, and those that are not are moved out of it. */
static void fill_sparse(const grower *tree, workspace *space, const feature_block *block, tile part, row_runs runs) {
    cell *cells[TILE_WIDTH], *commonest[TILE_WIDTH], total = {0, 0};
    uint32_t wanted = 0;
    for (int k = 0; k < block->n_features; k++) {
        const int place = block->features[k] % TILE_WIDTH;
        cells[place] = space->cells[k];
        commonest[place] = cells[place] + tree->data->commonest_bins[block->features[k]];
        wanted |= 1u << place;
    }
    const int64_t n_rows = tree->job->n_rows;
    const uint8_t *columns = tree->job->binned + part.first_feature * n_rows;
    for (const int32_t *row, *last; next_run(&runs, &row, &last);)
        while (row < last) {
            int32_t found[CHUNK_ROWS];
            int n_found = 0;
            for (const int32_t *stop = row + smaller(last - row, CHUNK_ROWS); row < stop; row++) {
                total += as_cell(tree->derivatives[*row]);
                found[n_found] = *row;
                n_found += (part.uncommon[*row] & wanted) != 0;
            }
            for (int i = 0; i < n_found; i++) {
                const cell value = as_cell(tree->derivatives[found[i]]);
                for (uint32_t bits = part.uncommon[found[i]] & wanted; bits; bits &= bits - 1) {
                    const int place = __builtin_ctz(bits);
                    cells[place][columns[place * n_rows + found[i]]] += value;
                    *commonest[place] -= value;
                }
            }
        }
    for (int k = 0; k < block->n_features; k++) *commonest[block->features[k] % TILE_WIDTH] += total;
}

/* Adds rows `begin` to `end - 1` of a node to the cells, the block's k-th feature to cells[k]. */
void sp_fill_cells(const grower *tree, workspace *space, const feature_block *block, int32_t node, int32_t begin,
                   int32_t end) {
    const tile part = tree->data->tiles[block->features[0] / TILE_WIDTH];
    const row_runs runs = {tree->rows, span_of(tree, node, 0), begin, end};
    (part.bins ? fill_dense : fill_sparse)(tree, space, block, part, runs);
}

SP_VECTORIZED static void unpack(const grower *tree, int size, const uint64_t *restrict packed,
                                 double *restrict gradient, double *restrict hessian, double *restrict count) {
    const double gradient_zero = WHOLE_NUMBERS * tree->gradient_unit, hessian_zero = WHOLE_NUMBERS * tree->hessian_unit;
    for (int i = 0; i < size; i++) {
        gradient[i] = from_bits(bits_of(gradient_zero) + packed[2 * i]) - gradient_zero;
        hessian[i] = from_bits(bits_of(hessian_zero) + (packed[2 * i + 1] >> COUNT_BITS)) - hessian_zero;
        count[i] = from_bits(bits_of(WHOLE_NUMBERS) + packed[2 * i + 1] % (1 << COUNT_BITS)) - WHOLE_NUMBERS;
    }
}

/* Turns one feature's cells into running sums, and leaves them zero. */
void sp_drain_cells(const grower *tree, cell *cells, running_sums sums) {
    cell running = {0, 0};
    if (sums.size <= SHORT_FEATURE) { /* starting a vector loop would take longer */
        for (int bin = 0; bin < sums.size; bin++) {
            running += cells[bin];
            sums.gradient[bin] = (double)(int64_t)running[0] * tree->gradient_unit;
            sums.hessian[bin] = (double)(int64_t)(running[1] >> COUNT_BITS) * tree->hessian_unit;
            sums.count[bin] = (int32_t)(running[1] % (1 << COUNT_BITS));
        }
        memset(cells, 0, SHORT_FEATURE * sizeof *cells);
        return;
    }
#pragma GCC unroll 4
    for (int bin = 0; bin < sums.size; bin++) cells[bin] = running += cells[bin];
    unpack(tree, sums.size, (const uint64_t *)cells, sums.gradient, sums.hessian, sums.count);
    memset(cells, 0, (size_t)sums.size * sizeof *cells);
}

/* 64 flags of 0 or 1, as bits. The product moves each byte's low bit into the top byte. */
static uint64_t pack_flags(const uint8_t *flags) {
    uint64_t bits = 0;
    for (int word = 0; word < 8; word++, flags += 8) {
        uint64_t bytes = 0;
        for (int byte = 0; byte < 8; byte++) bytes |= (uint64_t)flags[byte] << 8 * byte;
        bits |= bytes * 0x0102040810204080u >> 56 << 8 * word;
    }
    return bits;
}

/* The same for few rows of a dense tile, still in the chunk: it visits only bin 0 and those with rows. */
running_sums sp_drain_filled_cells(const grower *tree, workspace *space, cell *cells, int32_t feature,
                                   int32_t n_rows, uint8_t *bins) {
    uint8_t filled[N_BINS] = {1};
    for (int32_t i = 0; i < n_rows; i++) filled[space->chunk_bins[i][feature % TILE_WIDTH]] = 1;
    cell packed[N_BINS], running = {0, 0};
    int size = 0;
    for (int first = 0; first < count_bins(tree->job->bins, feature); first += 64)
        for (uint64_t bits = pack_flags(filled + first); bits; bits &= bits - 1) {
            const int bin = first + __builtin_ctzll(bits);
            packed[size] = running += cells[bin];
            cells[bin] = (cell){0, 0};
            bins[size++] = (uint8_t)bin;
        }
    running_sums sums = sums_at(space->sums, size);
    unpack(tree, size, (const uint64_t *)packed, sums.gradient, sums.hessian, sums.count);
    sums.bin = bins;
    return sums;
}

/* Both come from `sums_at`, so their three arrays are one. */
SP_VECTORIZED void sp_add_sums(running_sums target, running_sums other, double sign) {
    double *restrict to = target.gradient;
    const double *restrict from = other.gradient;
    for (int i = 0; i < 3 * target.size; i++) to[i] += sign * from[i];
}
