/* The seam for a cluster. Every peer grows the same trees from sums over all of them, so each must make the same
 * calls here in the same order: nothing that leads to one may depend on its own rows or threads. */
#ifndef SP_PEERS_H
#define SP_PEERS_H
#include "trainer/state.h"

/* Replaces 64-bit values by their sums or maxima over all peers. A lone machine's stay as they are. */
void sp_combine(training_rows *data, void *values, int64_t n_values, int how);

/* Room for what is to be combined, until the next call. NULL if memory is short. */
void *sp_message(grower *tree, size_t n_bytes);

#endif
