#ifndef SP_TRAINER_API_H
#define SP_TRAINER_API_H
#include <stdint.h>

#include "common/api.h"
#include "core/api.h"
#include "predict/api.h"

/* ---- Binning: the copy of data/_bins.py. `binned` holds one feature's rows after another's. ---- */

typedef struct {
    int32_t n_features;
    const double *edges;
    const int64_t *offsets;
    const uint8_t *categorical;
} sp_bins;

enum { SP_BIN_FLOAT32, SP_BIN_FLOAT64, SP_BIN_INT32 };

/* Consecutive features, from `first_feature`. Strides are in bytes. */
typedef struct {
    const char *data;
    int type;
    int32_t first_feature, n_features;
    int64_t n_rows, row_stride, feature_stride;
} sp_strided;

void sp_bin_dense(sp_pool *pool, const sp_bins *bins, const sp_strided *values, uint8_t *binned, int64_t stride);
void sp_bin_entries(const sp_bins *bins, int64_t n_entries, const int64_t *rows, const int64_t *features,
                    const double *values, uint8_t *binned, int64_t stride);

/* ---- Rows ---- */

/* The arrays of `Binned`, in boosting/engines/_c_bins.py. All but `dense` are NULL for a dense table. */
typedef struct {
    const uint8_t *dense;
    const int32_t *places;
    const uint8_t *zero_bins;
    const int64_t *starts;
    const int32_t *rows;
    const uint8_t *codes;
} sp_binned;

/* One loss over all outputs, or one for each. Part k has the targets from y + k * y_stride. */
typedef struct {
    int32_t n_parts; /* 0 if the loss has no copy that goes row by row */
    const sp_loss *parts;
    const double *shares, *y;
    int64_t y_stride;
    const double *weights;
} sp_objective;

typedef struct {
    int32_t n_rows, n_outputs;
    sp_binned binned;
    sp_objective objective;
    double *margins; /* n_outputs x n_rows */
} sp_rows;

enum { SP_EVALUATION_ROWS = 2048 };

/* Adds rounds `first` to `last - 1` to the margins. `sums` gets each block of SP_EVALUATION_ROWS rows' weighted
 * sum of losses after each round: n_blocks x (last - first). */
void sp_evaluate(sp_pool *pool, const sp_rows *rows, const sp_trees *trees, int64_t first, int64_t last, double *sums);

/* ---- Training: the copy of engines/_numpy_*.py. boosting/engines/_protocol.py explains the settings. ---- */

typedef struct {
    int32_t max_depth, oblivious, max_onehot, n_thresholds, columns_per_tree, columns_per_node, gradient_bits;
    uint32_t seed, first_round;
    double learning_rate, min_samples_leaf, min_hessian, l2, subsample;
    double min_category_rows, category_smoothing, category_penalty;
    double max_gradient, min_magnitude, parent_margin;
} sp_tree_settings;

/* Either pointer is NULL if there is no such constraint. */
typedef struct {
    const int8_t *directions;
    const uint64_t *groups; /* n_features x n_words: a bit for each group that the feature is in */
    int32_t n_words;
} sp_constraints;

enum { SP_ADD_INTEGERS, SP_ADD_DOUBLES, SP_LARGEST_INTEGERS };

/* The trainers on a cluster that share a job's rows, which are dense. `combine` returns 0 if it fails. */
typedef struct {
    int32_t n_rows;              /* of all of them */
    const uint32_t *row_numbers; /* the place of each of this one's rows among those */
    int (*combine)(void *values, int64_t n_values, int how);
} sp_peers;

/* With neither parts in the objective nor queries, the caller fills the derivatives before each round. */
typedef struct {
    sp_tree_settings settings;
    sp_constraints constraints;
    const sp_bins *bins;
    const sp_rule *rule;
    const sp_rows *rows;
    const sp_queries *queries;
    int32_t n_rows, n_outputs;
    int32_t max_nodes;            /* of one tree */
    double *gradients, *hessians; /* n_outputs x n_rows */
    const sp_peers *peers;        /* NULL on one machine */
} sp_training_job;

typedef struct {
    double value, gain, rho, hessian;
    int32_t left, feature, count;
    uint8_t split_bin, missing_left, categorical;
    uint8_t set[32];
} sp_tree_node;

typedef struct {
    double proposed, kept, accept_rate;
} sp_round_figures;

/* Room for the results of some rounds, and how much of it was used. */
typedef struct {
    int32_t max_rounds, n_rounds;
    int64_t max_nodes;
    sp_tree_node *nodes;
    int64_t *offsets; /* max_rounds x n_outputs + 1 */
    sp_round_figures *figures;
} sp_tree_batch;

enum { SP_TRAINER_OK, SP_TRAINER_NO_MEMORY, SP_TRAINER_DIVERGED, SP_TRAINER_CANCELLED };

typedef struct sp_trainer sp_trainer;

/* The job and the pool must outlive the trainer. Returns NULL if memory is short. */
sp_trainer *sp_trainer_create(const sp_training_job *job, sp_pool *pool);
void sp_trainer_destroy(sp_trainer *trainer);

/* Runs rounds until the batch is full or `seconds` have passed. Returns a status. */
int sp_trainer_run(sp_trainer *trainer, sp_tree_batch *batch, double seconds);

/* Makes a run in another thread return soon. The trainer can then only be destroyed. */
void sp_trainer_cancel(sp_trainer *trainer);

#endif
