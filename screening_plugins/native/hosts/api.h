#ifndef SP_HOSTS_API_H
#define SP_HOSTS_API_H
#include "common/api.h"
#include "core/api.h"

/* The work on every row that a screened round adds to the host's. Two-dimensional arrays have one row
 * for each output, and the rows of the table are cut into `n_chunks` tasks. */

typedef struct {
    int64_t n_rows;
    int n_outputs;
    const double *margins;
    const float *y, *weights; /* one row for each target; weights may be NULL */
    const int64_t *positions; /* each row's index in the bag's hash, or -1 at weight 0; may be NULL */
    int64_t first_position;   /* without positions, row i has this index plus i */
    float *gradients, *hessians;
    uint8_t *in_bag;
} sp_host_rows;

enum { SP_HOST_BLOCK = 256, SP_HOST_SUMS = 4 };

/* Fills gradients and hessians. If the loss has fewer outputs than the rows, it applies to each target
 * in turn. `scratch` holds 2 * SP_HOST_BLOCK * loss->n_outputs doubles a thread. */
void sp_host_gradients(sp_pool *pool, int n_chunks, const sp_host_rows *rows, const sp_loss *loss,
                       double *scratch);

/* Draws the bag, and writes what the host grows on: gradients times `scale`, and hessians, both zero
 * outside the bag. */
void sp_host_draw_bag(sp_pool *pool, int n_chunks, const sp_host_rows *rows, uint32_t key, uint64_t cutoff,
                      float scale, float *bag_gradients, float *bag_hessians);

/* Gives each row the node whose step is nearest to the row's change. The `n_leaves` nodes are sorted by
 * step; `bounds` holds the midpoints between their steps, then infinity. */
void sp_host_find_leaves(sp_pool *pool, int n_chunks, int64_t n_rows, const double *changes, int32_t n_leaves,
                         const double *bounds, const int32_t *nodes, int32_t *leaves);

/* Adds (count, g, h, g * g) of one output to sums[chunk][leaf][in_bag]. */
void sp_host_leaf_sums(sp_pool *pool, int n_chunks, const sp_host_rows *rows, int output, const int32_t *leaves,
                       int32_t n_nodes, double *sums);

void sp_host_add_outputs(sp_pool *pool, int n_chunks, int64_t n_rows, const int32_t *leaves,
                         const double *outputs, double *margins);

#endif
