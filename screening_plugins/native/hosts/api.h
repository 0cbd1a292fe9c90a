#ifndef SP_HOSTS_API_H
#define SP_HOSTS_API_H
#include <stdbool.h>

#include "core/api.h"

/* What a screened round adds to the host's own work. Two-dimensional arrays have one row for each output,
 * but `leaves` has one for each tree: the node, counted from the tree's root, that each row fell in. */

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

/* A round's trees, end to end, those of one output side by side. */
typedef struct {
    int n_trees, n_outputs;
    const int32_t *starts;       /* each tree's root, then the number of nodes */
    const int32_t *left, *right; /* counted from the tree's root */
    const double *gain;
    const double *step; /* what a node would add to a margin as a leaf, learning rate included */
} sp_host_forest;

/* A host's running scores on both sides of a round. The strides count elements. */
typedef struct {
    int64_t n_rows, row_stride, output_stride;
    bool is_double; /* otherwise float */
    const void *before, *after;
} sp_host_scores;

enum { SP_HOST_BLOCK = 256, SP_HOST_SUMS = 4 };

/* The rows are cut into this many tasks at any thread count, so sums do not depend on it. */
int sp_host_count_chunks(int64_t n_rows);

/* Fills gradients and hessians. There is one loss for each target, and all have as many outputs. `scratch`
 * holds 2 * SP_HOST_BLOCK doubles for each of those outputs and each thread. */
void sp_host_gradients(int n_threads, const sp_host_rows *rows, const sp_loss *losses, double *scratch);

/* Draws the bag, and writes what the host grows on: gradients times `scale`, then hessians, both zero
 * outside the bag. */
void sp_host_draw_bag(int n_threads, const sp_host_rows *rows, uint32_t seed, uint32_t round, double rate, float scale,
                      float *derivatives);

/* Names each row's leaf by the change in its score, which is a leaf's step times `scale`. There must be one
 * tree an output. Returns false if rounding leaves any doubt. `scratch` holds 3 doubles a node. */
bool sp_host_find_leaves(int n_threads, const sp_host_forest *forest, const sp_host_scores *scores, double scale,
                         double *scratch, int32_t *leaves);

/* Fills the leaves' rows of a proposal's sums. `scratch` holds 2 * SP_HOST_SUMS zeros a node and chunk. */
void sp_host_leaf_sums(int n_threads, const sp_host_rows *rows, const sp_host_forest *forest, const int32_t *leaves,
                       double *scratch, double *sums);

/* Screens each tree. Unless the rule is the literal one, `sums` need only be filled at the leaves.
 * `penalties` adds to the L2 penalty of each node's refit. `directions` is 1 at a split whose right side must
 * not lie below its left, and -1 for the reverse. Both may be NULL. `scratch` holds SP_SCRATCH_PER_NODE + 2
 * doubles a node. */
void sp_host_screen(const sp_rule *rule, const sp_host_forest *forest, double *sums, double learning_rate,
                    const double *penalties, const int8_t *directions, double *scratch, uint8_t *keep, double *step);

/* Adds to each row's margins the `step` of its leaves. */
void sp_host_add_steps(int n_threads, const sp_host_forest *forest, const double *step, int64_t n_rows,
                       const int32_t *leaves, double *margins);

#endif
