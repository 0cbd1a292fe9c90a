#ifndef SP_PRUNING_API_H
#define SP_PRUNING_API_H
#include <stdint.h>

#include "predict/api.h"

/* For each node, the squared steps of all the splits from it down, weighed by their hessians. The nodes of an
   oblivious level all get their mean. */
void sp_subtree_worth(const sp_trees *trees, int64_t n_trees, const double *hessians, int oblivious, double *worth);

#endif
