/* Rows to cells, and cells to running sums. Most of a large fit is spent in `add_chunk`. */
#include "common/vector.h"
#include "trainer/grower.h"

/* So many features' cells fit in the first cache together. */
enum { GROUP = 4 };

static inline void add_group(workspace *space, int n_rows, cell (*cells)[CELL_STRIDE], const int32_t *features,
                             int n_features) {
    int64_t place[GROUP];
    for (int k = 0; k < n_features; k++) place[k] = features[k] % TILE_WIDTH;
    for (int i = 0; i < n_rows; i++) {
        const uint8_t *bins = space->chunk_bins[i];
        const cell value = space->chunk_values[i];
        for (int k = 0; k < n_features; k++) cells[k][bins[place[k]]] += value;
    }
}

SP_VECTORIZED static void add_chunk(workspace *space, int n_rows, const feature_block *block) {
    int k = 0;
    for (; k + GROUP <= block->n_features; k += GROUP)
        add_group(space, n_rows, space->cells + k, block->features + k, GROUP);
    if (block->n_features - k == 3) add_group(space, n_rows, space->cells + k, block->features + k, 3);
    if (block->n_features - k == 2) add_group(space, n_rows, space->cells + k, block->features + k, 2);
    if (block->n_features - k == 1) add_group(space, n_rows, space->cells + k, block->features + k, 1);
}

/* Adds rows `begin` to `end - 1` of a node to the cells, the block's k-th feature to cells[k]. */
void sp_fill_cells(const grower *tree, workspace *space, const feature_block *block, int32_t node, int32_t begin,
                   int32_t end) {
    const int64_t first_feature = block->features[0] / TILE_WIDTH * TILE_WIDTH;
    const int64_t width = smaller(tree->job->bins->n_features - first_feature, TILE_WIDTH);
    const uint8_t *tile = tree->data->tiles + first_feature * tree->job->n_rows;
    const rounded *derivatives = tree->derivatives;
    int n_gathered = 0;
    for (const span *part = span_of(tree, node, 0); end > 0; part++) {
        const int32_t *rows = tree->rows + part->begin[IN_BAG], size = part->end[IN_BAG] - part->begin[IN_BAG];
        for (int64_t next = larger(begin, 0), last = smaller(end, size); next < last;) {
            for (const int64_t stop = smaller(last, next + CHUNK_ROWS - n_gathered); next < stop; next++) {
                const rounded row = derivatives[rows[next]];
                const uint8_t *bins = tile + rows[next] * width;
                __builtin_prefetch(bins, 0, 2);
                space->chunk_bins[n_gathered] = bins;
                space->chunk_values[n_gathered++] = (cell){(uint64_t)row.gradient, (uint64_t)row.hessian << COUNT_BITS | 1};
            }
            if (n_gathered == CHUNK_ROWS) add_chunk(space, CHUNK_ROWS, block), n_gathered = 0;
        }
        begin -= size, end -= size;
    }
    add_chunk(space, n_gathered, block);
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

/* The same for a node of few rows, which are still in the chunk: it visits only bin 0 and those with rows. */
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
