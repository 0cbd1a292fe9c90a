#ifndef SP_TRAINER_API_H
#define SP_TRAINER_API_H
#include <stdint.h>

#include "common/api.h"
#include "core/api.h"

/* ---- Binning: the copy of tables/_bins.py. `binned` holds one feature's rows after another's. ---- */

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

/* ---- Training: the copy of trainer/_numpy_*.py. engines/_protocol.py explains the settings. ---- */

typedef struct {
    int32_t max_depth, oblivious, max_onehot, columns_per_tree, columns_per_node, gradient_bits;
    uint32_t seed;
    double learning_rate, min_samples_leaf, min_hessian, l2, bag_rate;
    double min_category_rows, category_smoothing, category_penalty;
    double max_gradient, min_magnitude, parent_margin;
} sp_tree_settings;

typedef struct {
    sp_tree_settings settings;
    const sp_bins *bins;
    const sp_rule *rule;
    const sp_loss *loss; /* NULL if the caller fills the gradients and hessians before each round */
    int32_t n_rows, n_outputs;
    int32_t max_nodes; /* of one tree */
    const uint8_t *binned;
    const double *y, *weights;
    double *margins, *gradients, *hessians; /* n_outputs x n_rows */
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
