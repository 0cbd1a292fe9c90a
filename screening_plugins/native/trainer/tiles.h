/* The bins again, row by row, as histograms read them; and where each feature's cells lie in a histogram. */
#ifndef SP_TILES_H
#define SP_TILES_H
#include <stdatomic.h>
#include <stdbool.h>

#include "common/pool.h"
#include "trainer/binned.h"

/* A tile's cells fit a thread's scratch space. There, dense features lie a little over 4 KiB apart, or their low
 * bins would compete for the same cache sets. Four cells fill a cache line, and a tile whole lines. */
enum { DENSE_WIDTH = 32, LINE_CELLS = 4, CELL_STRIDE = N_BINS + LINE_CELLS };
enum { TILE_CELLS = DENSE_WIDTH * CELL_STRIDE };

/* A SPARSE tile sums all rows here, from which the cells of the commonest bins follow. */
enum { TOTAL_CELL = 0 };

typedef enum {
    DENSE,  /* a byte for each row and feature */
    SPARSE, /* each row lists its cells, except those of the features' commonest bins */
    FLAGS,  /* likewise, but the features have two values, and only the rarer one has a cell */
    RARE,   /* no tile: a sparse table's own entries are searched */
    UNUSED  /* too few rows lie outside the commonest bin for any split */
} tile_kind;

typedef struct {
    tile_kind kind;
    int32_t n_features, n_cells;
    const int32_t *features; /* ascending */
    int64_t first_cell, n_entries;
    uint8_t *bins;     /* a row is read as DENSE_WIDTH bytes, so that many more follow the last */
    uint16_t *entries; /* row r has those from starts[r] to starts[r + 1]; they count from the tile's first cell */
    uint32_t *starts;
} tile;

typedef struct {
    int32_t n_uncommon;  /* rows outside the commonest bin; estimated in a dense tile */
    uint16_t size, cell; /* its number of bins, and its first cell, counted from the tile's */
    uint8_t kind, commonest;
    uint8_t place;  /* among a dense tile's features */
    uint8_t stride; /* between the thresholds that a node tries */
    bool categorical, has_missing;
} feature_layout;

typedef struct {
    const sp_training_job *job;
    const atomic_int *status;
    int32_t n_tiles, *order;
    int64_t n_cells;
    tile *tiles;
    tile rare;                 /* it only lists its features */
    column *rare_columns;      /* side by side, as those of a wide table lie far apart */
    int32_t most_rare_entries; /* of one feature */
    feature_layout *features;
} tiling;

/* Entries are read this many at a time, and so are followed by as many more. */
enum { ENTRY_RUN = 16 };

/* `layout` starts as zeros but for its job and status, and must be freed whether or not this succeeds. */
bool sp_lay_tiles(tiling *layout, sp_pool *pool);
void sp_free_tiles(tiling *layout);

#endif
