/* A round's gradients and hessians. */
#ifndef SP_DERIVATIVES_H
#define SP_DERIVATIVES_H
#include "trainer/state.h"

typedef struct {
    training_rows *data;
    sp_pool *pool;
    sp_loss *parts; /* the objective's, with this round's scales */
    double total_weight;
    double *block_losses; /* by block of rows and part */
    double *rank_scratch; /* by thread */
    int64_t *largest;     /* by thread, output, and gradient or hessian: the bits of the largest magnitude */
} round_derivatives;

/* `own` starts as zeros, and must be freed whether or not this succeeds. */
bool sp_derivatives_init(round_derivatives *own, training_rows *data, sp_pool *pool);
void sp_derivatives_free(round_derivatives *own);

/* Fills the job's gradients and hessians from its margins. */
void sp_find_derivatives(round_derivatives *own);

/* Gives an output's largest gradient and hessian. Returns false if either is NaN or too large. */
bool sp_find_largest(const round_derivatives *own, int64_t output, double largest[2]);

#endif
