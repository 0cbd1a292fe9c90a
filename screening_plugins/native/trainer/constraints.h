/* Monotone and interaction constraints: the copy of boosting/engines/_numpy_constraints.py. */
#ifndef SP_CONSTRAINTS_H
#define SP_CONSTRAINTS_H
#include "trainer/state.h"

/* Every group is live at the root. A child keeps those of its parent's that hold the parent's feature. */
void sp_start_groups(grower *tree);
void sp_narrow_groups(grower *tree, int32_t parent);

/* Makes the screened tree's outputs monotone. */
void sp_clamp_outputs(grower *tree);

#endif
