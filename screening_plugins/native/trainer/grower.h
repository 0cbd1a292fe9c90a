/* What the stages of growing a tree share.
 *
 * Rows are cut into stripes of consecutive rows, and each stripe keeps its own rows sorted by node. So a
 * thread can partition, sum or update a stripe alone, within its cache. Bins are held twice: by feature for
 * partitioning, and by row, in tiles of TILE_WIDTH features, for histograms. */
#ifndef SP_GROWER_H
#define SP_GROWER_H
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "common/pool.h"
#include "trainer/api.h"

enum { LEAF = -1, N_BINS = 256, TILE_WIDTH = 32, CHUNK_ROWS = 1024, MIN_PIECE_ROWS = 2048, N_LOCKS = 16 };
enum { MISSING_RIGHT, MISSING_LEFT };
enum { IN_BAG, HELD };

/* A cell is (gradient, hessian << COUNT_BITS | count), so that one vector addition updates all three.
 * That leaves room for MAX_CELL_ROWS rows. */
enum { COUNT_BITS = 19, MAX_CELL_ROWS = 1 << (COUNT_BITS - 1), SQUARE_BITS = 26 };
typedef uint64_t cell __attribute__((vector_size(16)));

/* Features' cells lie a little over 4 KiB apart, or their low bins would compete for the same cache sets. */
enum { CELL_STRIDE = N_BINS + 4 };

typedef struct {
    int32_t gradient, hessian;
} rounded;

/* Running sums over one feature's bins, the missing bin first. They are exact, so they subtract exactly. */
typedef struct {
    int size;
    double *gradient, *hessian, *count;
    const uint8_t *bin; /* each position's, if bins were skipped or reordered; otherwise NULL */
} running_sums;

typedef struct {
    double gain, left_hessian;
    int32_t feature;
    uint8_t split_bin;
    bool missing_left;
    uint8_t set[N_BINS / 8];
} split;

/* Sums in units. The squares are split in two, as one integer could overflow. */
typedef struct {
    int64_t count, gradient, hessian, high_squares, low_squares, held_gradient, held_hessian;
} totals;

/* One node's rows within one stripe. */
typedef struct {
    int32_t begin[2], end[2]; /* by IN_BAG and HELD */
    totals sums;
} span;

typedef struct {
    int32_t n_rows;    /* in the bag */
    uint32_t place;    /* 1 at the root; the children of p are 2p and 2p + 1 */
    uint32_t key;      /* of its random choices */
    int32_t window;    /* the rank of its first feature */
    bool searched;     /* it is large enough to split */
    double hessian;    /* infinite in an oblivious tree, whose search does not find it */
    double *histogram; /* every feature's running sums, or NULL if they are not kept */
    split best;
} tree_node;

/* A histogram to build from rows. A sibling takes over its parent's, from which this one is subtracted. */
typedef struct {
    int32_t node, sibling;
    bool all_features, in_pieces;
} build;

/* Part of a large build: rows `begin` to `end - 1` of the node's. */
typedef struct {
    int32_t build, begin, end;
} piece;

/* Some of the tree's features, all in one tile, in ascending order. */
typedef struct {
    int n_features;
    int32_t features[TILE_WIDTH];
} feature_block;

/* One thread's scratch space. The cells are zero between uses. */
typedef struct {
    _Alignas(64) cell cells[TILE_WIDTH][CELL_STRIDE];
    cell chunk_values[CHUNK_ROWS];
    const uint8_t *chunk_bins[CHUNK_ROWS];
    double sums[3 * N_BINS];
    double level_gains[TILE_WIDTH][2][N_BINS];
    int32_t *spare_rows;
} workspace;

/* TILE_WIDTH features, row by row. If nearly all of its cells hold their feature's commonest bin, a tile keeps
 * only a bit for each of the others. */
typedef struct {
    int32_t first_feature, width;
    uint8_t *bins;      /* NULL in a sparse tile */
    uint32_t *uncommon; /* NULL in a dense tile */
} tile;

/* What is the same for all trees of a round. */
typedef struct {
    const sp_training_job *job;
    int32_t n_tiles;
    tile *tiles;
    uint8_t *commonest_bins;
    int32_t n_stripes, stripe_rows;
    uint8_t *in_bag;
    int32_t *bag_rows, *bag_sizes; /* by stripe: its rows, those in the bag first, and how many those are */
    atomic_int status;
} training_rows;

typedef struct {
    int32_t n_nodes, proposed, kept;
    int64_t n_passing, n_candidates;
    double evidence[SP_EVIDENCE_SIZE];
} tree_figures;

/* Grows one tree at a time, with the threads of its pool, or in the calling thread if it has none. */
typedef struct {
    training_rows *data;
    const sp_training_job *job;
    const sp_tree_settings *settings;
    sp_pool *pool;
    workspace *workspaces;
    pthread_mutex_t locks[N_LOCKS];

    int32_t output;
    uint32_t key;
    double gradient_unit, hessian_unit, min_hessian, dispersion, root[SP_N_SUMS];
    rounded *derivatives;
    int32_t *rows;

    uint64_t *feature_order;
    int32_t *feature_ranks, n_blocks;
    feature_block *blocks;
    double mean_bins;

    int32_t depth, level_begin, n_nodes, n_builds, n_pieces;
    tree_node *nodes;
    span *spans; /* node by node, and within a node by stripe */
    build *builds;
    piece *pieces;
    double *root_counts; /* running counts, from which an oblivious level takes its thresholds */
    _Atomic int64_t n_passing, n_candidates;

    double *free_histograms; /* each begins with a pointer to the next */
    int64_t n_histograms, max_histograms;

    int32_t *left, *right, *origin;
    double *gain, *value, *sums, *outputs, *rho, *rule_scratch;
    uint8_t *keep;
} grower;

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ceiling_ratio(int64_t a, int64_t b) { return (a + b - 1) / b; }

static inline int64_t bits_of(double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline double from_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Doubles near this are spaced 1 apart, so their low bits convert to and from integers, in any vector unit. */
#define WHOLE_NUMBERS 0x1.8p52

static inline int64_t first_bin(const sp_bins *bins, int32_t feature) { return bins->offsets[feature] + feature; }
static inline int count_bins(const sp_bins *bins, int32_t feature) {
    return (int)(first_bin(bins, feature + 1) - first_bin(bins, feature));
}

static inline running_sums sums_at(double *memory, int size) {
    return (running_sums){size, memory, memory + size, memory + 2 * size, NULL};
}

static inline int32_t stripe_begin(const training_rows *data, int64_t stripe) {
    return (int32_t)smaller(stripe * data->stripe_rows, data->job->n_rows);
}

static inline span *span_of(const grower *tree, int64_t node, int64_t stripe) {
    return tree->spans + node * tree->data->n_stripes + stripe;
}

/* tiles.c */
bool sp_allocate_tiles(training_rows *data);
void sp_fill_tiles(training_rows *data, sp_pool *pool);
void sp_free_tiles(training_rows *data);

/* histogram.c */
void sp_fill_cells(const grower *tree, workspace *space, const feature_block *block, int32_t node, int32_t begin,
                   int32_t end);
void sp_drain_cells(const grower *tree, cell *cells, running_sums sums);
running_sums sp_drain_filled_cells(const grower *tree, workspace *space, cell *cells, int32_t feature,
                                   int32_t n_rows, uint8_t *bins);
void sp_add_sums(running_sums target, running_sums other, double sign);

/* splitting.c */
void sp_search_feature(grower *tree, int32_t node, int32_t feature, running_sums sums, split *best);
void sp_add_level_gains(const grower *tree, int32_t feature, running_sums sums, double gains[2][N_BINS]);
void sp_search_level_gains(const grower *tree, int32_t feature, double gains[2][N_BINS], split *best);
double sp_level_gain(const grower *tree, const double *node, const double *left);

/* level.c */
void sp_search_level(grower *tree);
void sp_release_histogram(grower *tree, int32_t node);

/* rows.c */
void sp_round_derivatives(grower *tree);
void sp_partition_level(grower *tree, int32_t children_end);
void sp_sum_nodes(grower *tree);
void sp_update_margins(grower *tree);

/* grower.c */
bool sp_grower_init(grower *tree, training_rows *data, sp_pool *pool, workspace *workspaces, int n_growers);
void sp_grower_free(grower *tree);
void sp_grow_tree(grower *tree, const double largest[2], sp_tree_node *nodes, tree_figures *figures);

#endif
