/* Histogram cells: the exact sums of some rows' rounded derivatives. */
#ifndef SP_CELLS_H
#define SP_CELLS_H
#include "common/portable.h"

typedef struct {
    int32_t gradient, hessian;
} rounded;

/* A cell is (gradient, hessian << COUNT_BITS | count), so that one vector addition updates all three.
 * That leaves room for MAX_CELL_ROWS rows. */
enum { COUNT_BITS = 19, COUNT_MASK = (1 << COUNT_BITS) - 1, MAX_CELL_ROWS = 1 << (COUNT_BITS - 1) };
typedef sp_pair cell;

/* A larger node's cells wrap round, which still lets them be subtracted. It has a second, wide plane of
 * cells that hold (hessian, count). */
enum { PACKED, WIDE };

typedef struct {
    cell *planes[2]; /* the wide one is NULL in a node of at most MAX_CELL_ROWS rows */
} cell_array;

/* The sums of any number of rows. */
typedef struct {
    cell planes[2];
} full_cell;

static inline cell as_cell(const rounded *row) {
    return (cell){(uint64_t)row->gradient, (uint64_t)row->hessian << COUNT_BITS | 1};
}

static inline cell widened(cell packed) {
    return (cell){sp_second(packed) >> COUNT_BITS, sp_second(packed) & COUNT_MASK};
}

static inline full_cell cell_at(cell_array cells, int64_t index) {
    const cell packed = cells.planes[PACKED][index];
    return (full_cell){{packed, cells.planes[WIDE] ? cells.planes[WIDE][index] : widened(packed)}};
}

static inline cell_array cells_from(cell_array cells, int64_t first) {
    return (cell_array){{cells.planes[PACKED] + first, cells.planes[WIDE] ? cells.planes[WIDE] + first : 0}};
}

static inline int count_planes(cell_array cells) { return cells.planes[WIDE] ? 2 : 1; }

static inline cell sum_plane(const cell *cells, int64_t n_cells) {
    const uint64_t *words = (const uint64_t *)cells;
    uint64_t first = 0, second = 0;
    for (int64_t i = 0; i < n_cells; i++) first += words[2 * i], second += words[2 * i + 1];
    return (cell){first, second};
}

static inline full_cell full_cell_of(int64_t gradient, int64_t hessian, int64_t count) {
    const uint64_t rest = ((uint64_t)hessian << COUNT_BITS) + (uint64_t)count;
    return (full_cell){{{(uint64_t)gradient, rest}, {(uint64_t)hessian, (uint64_t)count}}};
}

static inline full_cell with(full_cell one, full_cell other) {
    return (full_cell){
        {sp_plus(one.planes[PACKED], other.planes[PACKED]), sp_plus(one.planes[WIDE], other.planes[WIDE])}};
}

static inline full_cell without(full_cell whole, full_cell part) {
    return (full_cell){
        {sp_minus(whole.planes[PACKED], part.planes[PACKED]), sp_minus(whole.planes[WIDE], part.planes[WIDE])}};
}

static inline int64_t gradient_of(full_cell sums) { return (int64_t)sp_first(sums.planes[PACKED]); }
static inline int64_t hessian_of(full_cell sums) { return (int64_t)sp_first(sums.planes[WIDE]); }
static inline int64_t count_of(full_cell sums) { return (int64_t)sp_second(sums.planes[WIDE]); }

#endif
